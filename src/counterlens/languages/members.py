"""Counting and drawing a machine's members of given lengths, by interleaving its factors."""

import numpy as np
from jaxtyping import Float, Int

from counterlens.languages.corpus import Corpus
from counterlens.languages.factors import Factor
from counterlens.languages.walks import Walks, walks

Lengths = Int[np.ndarray, " string"]
Parts = Int[np.ndarray, "string factor"]


class Members:
    """Draws under which all members of one length are equally likely."""

    def __init__(self, alphabet: tuple[str, ...], factors: list[Factor], max_len: int) -> None:
        self._alphabet, self._factors = alphabet, factors
        self._walks = [walks(factor.spec, max_len) for factor in factors]
        # Dividing by n! turns counting interleavings into a plain convolution.
        lengths = np.arange(max_len + 1)
        log_factorial = np.cumsum(np.log(np.maximum(lengths, 1)))
        rest = lengths[:, None] - lengths[None, :]
        so_far = self._walks[0].log_weights - log_factorial
        self._shares = []  # [total length, this factor's part]: cumulative probabilities
        self._possible = np.eye(max_len + 1, dtype=bool)  # the same axes, for the last factor
        for factor_walks in self._walks[1:]:
            joint = np.where(rest >= 0, so_far[rest], -np.inf)
            joint += factor_walks.log_weights - log_factorial
            cumulative = np.logaddexp.accumulate(joint, axis=1)
            so_far = cumulative[:, -1]
            self._shares.append(np.exp(cumulative - np.nan_to_num(so_far)[:, None]))
            self._possible = np.isfinite(joint)
        self._log_counts = so_far + log_factorial

    @property
    def counts(self) -> Float[np.ndarray, " length"]:
        return counts_from_logs(self._log_counts)

    def draw(self, lengths: Lengths, rng: np.random.Generator) -> Corpus:
        """Independent draws, so some may repeat. `lengths` must be sorted."""
        return self._interleave(_divide(lengths, self._shares, rng), self._walks, rng)

    def draw_deep(self, lengths: Lengths, tilt: float, rng: np.random.Generator) -> Corpus:
        """Draws that lean to depth in the last factor, or in one like it.

        That factor takes any possible part of a string equally often. Were the parts tilted too,
        it would take either a fair part or everything, and middling depths would be missing.
        """
        possible = self._possible.cumsum(axis=1)
        even = [possible / np.maximum(possible[:, -1:], 1)] if self._shares else []
        parts = _divide(lengths, self._shares[:-1] + even, rng)
        alike = [i for i, f in enumerate(self._factors) if f.spec == self._factors[-1].spec]
        parts[:, alike] = rng.permuted(parts[:, alike], axis=1)
        tilted = [walks(factor.spec, len(possible) - 1, tilt) for factor in self._factors]
        return self._interleave(parts, tilted, rng)

    def _interleave(self, parts: Parts, by: list[Walks], rng: np.random.Generator) -> Corpus:
        lengths = parts.sum(axis=1)
        owners = np.repeat(np.tile(np.arange(parts.shape[1]), len(lengths)), parts.ravel())
        if self._shares:
            _shuffle_within_strings(owners, lengths, rng)
        symbols = np.empty(len(owners), dtype=np.int16)
        for index, factor in enumerate(self._factors):
            drawn = by[index].draw(parts[:, index], rng)
            rows = np.flatnonzero(owners == index)
            symbols[rows] = np.array(factor.symbols, dtype=np.int16).take(drawn)
        return Corpus(self._alphabet, symbols, lengths)


def counts_from_logs(log_counts: Float[np.ndarray, " length"]) -> Float[np.ndarray, " length"]:
    """Members of each length: exact up to a billion, and capped far above any request."""
    return np.rint(np.exp(np.minimum(log_counts, 200.0)))


def _divide(lengths: Lengths, shares: list[np.ndarray], rng: np.random.Generator) -> Parts:
    """How many tokens of each string each factor gets. The first gets what the others leave."""
    parts = np.empty((len(lengths), len(shares) + 1), dtype=np.int64)
    parts[:, 0] = lengths
    for index in range(len(shares), 0, -1):
        parts[:, index] = draw_from_rows(shares[index - 1], parts[:, 0], rng)
        parts[:, 0] -= parts[:, index]
    return parts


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
