"""A picture of the counter itself: the mean activation at each depth and position."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.analysis.examinee import Examinee
from counterlens.analysis.split import Indices
from counterlens.results.tables import stack

_MOST_ROWS = 24_000
_MOST_COUNTERS = 8
_MOST_POSITIONS = 25  # more are taken in stretches
_MIN_ROWS = 4  # behind a point


def geometry_of(
    found: Examinee, hooks: Sequence[str], counters: Sequence[int] | None
) -> pd.DataFrame:
    fold, corpus = found.folds[0], found.trace.corpus
    rows = corpus.rows_of(np.concatenate([fold.validation, fold.fit]))[:_MOST_ROWS]
    positions = corpus.positions[rows]
    cells = pd.factorize(positions * len(corpus.alphabet) + corpus.symbols[rows])[0]
    stretch = -(-(positions.max() + 1) // _MOST_POSITIONS)

    def frames() -> Iterator[pd.DataFrame]:
        for hook, values in found.recording.at(rows, hooks):
            centred = values.cpu() - _means(values.cpu(), cells)[cells]
            if centred.abs().max() <= 1e-5 * values.abs().max():
                continue  # token and position fix it, and what is left is rounding
            for counter in found.counters(counters)[:_MOST_COUNTERS]:
                points = _points(
                    centred, found.trace.counters[rows, counter], positions // stretch, cells
                )
                points["position"] = (points["position"] + 1) * stretch
                yield points.assign(hook=hook, counter=counter, **found.names)

    return stack("geometry", frames())


def _points(
    centred: Float[Tensor, "row feature"], depths: Indices, places: Indices, cells: Indices
) -> pd.DataFrame:
    """What depth adds to the activations at each position, in its first two principal components.

    Token and position have been taken away, and with them each cell's mean depth. That part is put
    back along the position's own slope, so that depth 0 lies at the origin everywhere. A true
    counter then gives one line for all positions, and depth ÷ position a fan.
    """
    depth = torch.from_numpy(depths).float()[:, None]
    usual = _means(depth, cells)[cells]
    spread = _means((depth - usual).square(), places)
    slopes = _means(centred * (depth - usual), places) / spread.clamp(min=1e-6)
    groups, keys = pd.factorize(depths * _MOST_POSITIONS + places, sort=True)
    points = pd.DataFrame(
        {
            "depth": keys // _MOST_POSITIONS,
            "position": keys % _MOST_POSITIONS,
            "rows": np.bincount(groups),
        }
    )
    at = points["position"].to_numpy(copy=True)
    means = _means(centred, groups) + _means(usual, groups) * slopes[at]
    kept = torch.from_numpy(points["rows"].to_numpy() >= _MIN_ROWS) & (spread[at, 0] > 0.1)
    points, means = points[kept.numpy()].copy(), means[kept]
    if min(means.shape) < 1:
        return points
    # A slope only estimates where depth 0 lies. Where it occurs, measure from there.
    at, is_zero = points["position"].to_numpy(copy=True), points["depth"].to_numpy() == 0
    origins = torch.zeros_like(slopes)
    origins[at[is_zero]] = means[torch.from_numpy(is_zero)]
    means = means - origins[at]
    weights = torch.tensor(points["rows"].to_numpy()).sqrt()[:, None]
    _, sizes, axes = torch.linalg.svd(means * weights, full_matrices=False)
    for index, name in enumerate(("pc1", "pc2")[: len(sizes)]):
        component = (means @ axes[index]).double().numpy()
        points[name] = component * (-1 if component @ points["depth"] < 0 else 1)
        points[f"{name}_share"] = float(sizes[index] ** 2 / sizes.square().sum())
    return points


def _means(values: Float[Tensor, "row feature"], groups: Indices) -> Float[Tensor, "group feature"]:
    index = torch.from_numpy(groups)
    sums = values.new_zeros(int(groups.max()) + 1, values.shape[1]).index_add_(0, index, values)
    return sums / index.bincount().clamp(min=1)[:, None]
