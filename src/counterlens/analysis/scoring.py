"""Scores on held-out rows, their intervals, and whether one beats another."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from counterlens.analysis.intervals import interval, resample_weights
from counterlens.options import Kind
from counterlens.results.tables import MARGIN


@dataclass(frozen=True, eq=False)
class Score:
    value: float
    draws: Float[np.ndarray, " resample"]  # the same resamples for every score of one Scorer

    def beats(self, other: "Score") -> bool:
        return interval(self.draws - other.draws)[0] > MARGIN


def measure(kind: Kind, truth: np.ndarray, predicted: np.ndarray) -> float:
    """Accuracy or R². It is NaN on no rows, and R² is NaN for a constant target."""
    if not len(truth):
        return np.nan
    return float(_from_sums(kind, [term.sum() for term in _terms(kind, truth, predicted)]))


class Scorer:
    def __init__(self, strings: Int[np.ndarray, " row"], seed: int) -> None:
        self._strings = strings
        self._weights = resample_weights(int(strings.max()) + 1, seed)

    def __call__(self, kind: Kind, truth: np.ndarray, predicted: np.ndarray) -> Score:
        terms = _terms(kind, truth, predicted)
        by_string = np.stack([np.bincount(self._strings, term) for term in terms])
        # einsum keeps numpy's BLAS threads from waking and competing with torch's.
        resampled = np.einsum("ts,rs->tr", by_string.astype(np.float32), self._weights)
        draws = _from_sums(kind, list(resampled.astype(np.float64)))
        return Score(float(_from_sums(kind, list(by_string.sum(axis=1)))), draws)


def _terms(kind: Kind, truth: np.ndarray, predicted: np.ndarray) -> list[np.ndarray]:
    ones = np.ones(len(truth))
    if kind == "classify":
        return [ones, truth == predicted]
    truth = truth.astype(np.float64)
    centred = truth - truth.mean()
    return [ones, (truth - predicted) ** 2, centred, centred**2]


def _from_sums(kind: Kind, sums: list[np.ndarray]) -> np.ndarray:
    if kind == "classify":
        return sums[1] / sums[0]
    rows, squared_error, total, total_of_squares = sums
    spread = total_of_squares - total**2 / rows
    return 1 - squared_error / np.where(spread > 0, spread, np.nan)
