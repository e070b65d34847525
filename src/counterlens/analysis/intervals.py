"""95% intervals, by resampling strings."""

import numpy as np
from jaxtyping import Float

_RESAMPLES = 1000


def resample_weights(n_strings: int, seed: int) -> Float[np.ndarray, "resample string"]:
    """How often each string is drawn in each resample."""
    rng = np.random.default_rng(seed)
    weights = np.empty((_RESAMPLES, n_strings), dtype=np.float32)
    for resample in weights:
        resample[:] = np.bincount(rng.integers(n_strings, size=n_strings), minlength=n_strings)
    return weights


def interval(draws: Float[np.ndarray, " resample"]) -> tuple[float, float]:
    """Resamples in which the statistic is undefined are left out."""
    defined = np.asarray(draws)[np.isfinite(np.asarray(draws))]
    if not len(defined):
        return np.nan, np.nan
    low, high = np.quantile(defined, [0.025, 0.975])
    return float(low), float(high)
