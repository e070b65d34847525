"""Counting and drawing a machine's members of given lengths, by interleaving its factors."""

import numpy as np
from jaxtyping import Float, Int

from counterlens.languages.corpus import Corpus
from counterlens.languages.factors import factors
from counterlens.languages.spec import MachineSpec
from counterlens.languages.walks import walks


class Members:
    def __init__(self, spec: MachineSpec, max_len: int, tilt: float = 0.0) -> None:
        self._alphabet = spec.alphabet
        self._factors = factors(spec)
        self._walks = [walks(factor.spec, max_len, tilt) for factor in self._factors]
        # Dividing by n! turns counting interleavings into a plain convolution.
        lengths = np.arange(max_len + 1)
        log_factorial = np.cumsum(np.log(np.maximum(lengths, 1)))
        rest = lengths[:, None] - lengths[None, :]
        so_far = self._walks[0].log_weights - log_factorial
        self._shares = []  # [total length, this factor's part]: cumulative probabilities
        for factor_walks in self._walks[1:]:
            joint = np.where(rest >= 0, so_far[rest], -np.inf)
            joint += factor_walks.log_weights - log_factorial
            cumulative = np.logaddexp.accumulate(joint, axis=1)
            so_far = cumulative[:, -1]
            self._shares.append(np.exp(cumulative - np.nan_to_num(so_far)[:, None]))
        self._log_counts = so_far + log_factorial

    @property
    def counts(self) -> Float[np.ndarray, " length"]:
        """Members of each length: exact up to a billion, and capped far above any request."""
        return np.rint(np.exp(np.minimum(self._log_counts, 200.0)))

    def draw(self, lengths: Int[np.ndarray, " string"], rng: np.random.Generator) -> Corpus:
        """Independent draws, so some may repeat. `lengths` must be sorted."""
        parts = np.empty((len(lengths), len(self._factors)), dtype=np.int64)
        left = lengths.copy()
        for factor in range(len(self._shares), 0, -1):
            parts[:, factor] = draw_from_rows(self._shares[factor - 1], left, rng)
            left -= parts[:, factor]
        parts[:, 0] = left
        owners = np.repeat(np.tile(np.arange(parts.shape[1]), len(lengths)), parts.ravel())
        if self._shares:
            _shuffle_within_strings(owners, lengths, rng)
        symbols = np.empty(len(owners), dtype=np.int16)
        for index, factor in enumerate(self._factors):
            drawn = self._walks[index].draw(parts[:, index], rng)
            rows = np.flatnonzero(owners == index)
            symbols[rows] = np.array(factor.symbols, dtype=np.int16).take(drawn)
        return Corpus(self._alphabet, symbols, lengths)


def draw_from_rows(
    cumulative: Float[np.ndarray, "case option"],
    cases: Int[np.ndarray, " draw"],
    rng: np.random.Generator,
) -> Int[np.ndarray, " draw"]:
    """An option for each draw, by the cumulative probabilities of its case."""
    stacked = (cumulative + np.arange(len(cumulative))[:, None]).ravel()
    # Single precision keeps case + chance below the next case's row.
    chance = rng.random(len(cases), dtype=np.float32)
    return np.searchsorted(stacked, cases + chance, side="right") - cases * cumulative.shape[1]


def _shuffle_within_strings(
    values: Int[np.ndarray, " row"], lengths: Int[np.ndarray, " string"], rng: np.random.Generator
) -> None:
    start = 0
    for length, count in zip(*np.unique(lengths, return_counts=True), strict=True):
        block = values[start : start + length * count].reshape(count, length)
        rng.permuted(block, axis=1, out=block)
        start += length * count
