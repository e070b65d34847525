"""Scores on held-out rows, their intervals, and whether one beats another."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int

from counterlens.options import Kind

_RESAMPLES = 1000


@dataclass(frozen=True, eq=False)
class Score:
    value: float
    draws: Float[np.ndarray, " resample"]  # the same resamples for every score of one Scorer


def interval(draws: Float[np.ndarray, " resample"]) -> tuple[float, float]:
    """95% of the resamples in which the score is defined."""
    defined = draws[np.isfinite(draws)]
    low, high = np.quantile(defined, [0.025, 0.975]) if len(defined) else (np.nan, np.nan)
    return float(low), float(high)


def measure(kind: Kind, truth: np.ndarray, answers: np.ndarray) -> float:
    """Accuracy or R². It is NaN on no rows, and R² is NaN for a constant target."""
    if not len(truth):
        return np.nan
    return float(_from_sums(kind, [term.sum() for term in _terms(kind, truth, answers)]))


class Scorer:
    """Resamples whole strings, since the rows of one string are not independent."""

    def __init__(self, strings: Int[np.ndarray, " row"], seed: int) -> None:
        self._strings = np.unique(strings, return_inverse=True)[1]
        count = int(self._strings.max()) + 1
        drawn = torch.randint(
            count, (_RESAMPLES, count), generator=torch.Generator().manual_seed(seed)
        )
        self._weights = torch.zeros(drawn.shape).scatter_add_(1, drawn, torch.ones(drawn.shape))

    def __call__(
        self, kind: Kind, truth: np.ndarray, answers: np.ndarray, counted: Bool[np.ndarray, " row"]
    ) -> Score:
        if not counted.any():
            return Score(np.nan, np.full(_RESAMPLES, np.nan))
        strings, count = self._strings[counted], self._weights.shape[1]
        terms = _terms(kind, truth[counted], answers[counted])
        by_string = np.stack([np.bincount(strings, term, count) for term in terms])
        # Through torch, whose threads are awake anyway.
        resampled = (torch.from_numpy(by_string).float() @ self._weights.T).double().numpy()
        value = float(_from_sums(kind, list(by_string.sum(axis=1))))
        return Score(value, _from_sums(kind, list(resampled)))


def _terms(kind: Kind, truth: np.ndarray, answers: np.ndarray) -> list[np.ndarray]:
    ones = np.ones(len(truth))
    if kind == "classify":
        return [ones, truth == answers]
    truth = truth.astype(np.float64)
    centred = truth - truth.mean()
    return [ones, (truth - answers) ** 2, centred, centred**2]


def _from_sums(kind: Kind, sums: list[np.ndarray]) -> np.ndarray:
    rows = np.where(sums[0] > 0, sums[0], np.nan)
    if kind == "classify":
        return sums[1] / rows
    squared_error, total, total_of_squares = sums[1:]
    spread = total_of_squares - total**2 / rows
    return 1 - squared_error / np.where(spread > 0, spread, np.nan)
