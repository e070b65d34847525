"""A measured effect, with an interval from the strings that it was measured on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.analysis.split import Indices

BLOCKS = 20  # of strings; leaving each out in turn gives the standard error
_STUDENT = 2.093  # the 97.5% point for BLOCKS - 1 degrees of freedom


class Effect(NamedTuple):
    effect: float = np.nan
    low: float = np.nan
    high: float = np.nan
    placebo: float = np.nan
    spill: float = np.nan


def by_block(
    strings: Indices, values: Float[Tensor, "row ..."], groups: Indices | None = None
) -> Tensor:
    """Sums as [block, ...], or as [block, group, ...]."""
    count = 1 if groups is None else int(groups.max()) + 1
    places = torch.from_numpy(strings % BLOCKS * count + (0 if groups is None else groups))
    sums = values.new_zeros(BLOCKS * count, *values.shape[1:]).index_add_(0, places, values)
    return sums if groups is None else sums.unflatten(0, (BLOCKS, count))


def jackknife(
    statistic: Callable[..., Float[Tensor, " sample"]], *sums: Float[Tensor, "block ..."]
) -> tuple[float, float, float]:
    """A share, and its 95% interval. `statistic` gets totals with a first axis of samples."""
    totals = (torch.cat([s.sum(0, keepdim=True), s.sum(0) - s]).double() for s in sums)
    values = statistic(*totals).numpy()
    reach = _STUDENT * np.sqrt((BLOCKS - 1) * values[1:].var())
    value, low, high = np.clip(values[0] + np.array([0, -reach, reach]), 0, 1).tolist()
    return value, low, high
