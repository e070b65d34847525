"""Reach the classifier's minimum on many rows, while most steps look at few of them."""

from jaxtyping import Float
from torch import Tensor

from counterlens.probes.discriminant import Point
from counterlens.probes.logistic import TOLERANCE, Objective
from counterlens.probes.weighted_rows import WeightedRows

PILOT_ROWS = 4096
PILOT_ROWS_PER_AXIS = 20
GROWTH = 4
SAMPLE_TOLERANCE = 10 * TOLERANCE  # a sample's own minimum is no nearer than this to the true one
# Where classes explain less than this share of every axis's variance, as random labels do,
# discriminant analysis on all rows is nearer the minimum than a fit on a sample.
WEAK_SEPARATION = 0.25
# A row is kept with this multiple of the root of its loss, and at least with the second chance.
DOUBT_FACTOR = 3
SURE_CHANCE = 0.05
THINNING_PAYS = 0.6  # where it keeps less than this share of the rows
# The minimum on a sample is worse by half a nat for each weight, shared among its rows. At this
# many rows to a weight, more rows would gain about the tolerance.
ROWS_PER_WEIGHT = 250
ENOUGH_ROWS = 2**17
MAX_LOGITS = 2**24  # rows times classes, which bounds the memory


def pilot_of(rows: WeightedRows, seed: int) -> WeightedRows:
    """The smallest sample worth fitting."""
    return rows.about(_pilot_size(rows), seed)


def minimise_growing(
    objective: Objective, rows: WeightedRows, point: Point, seed: int
) -> tuple[Point, float]:
    """From a distant point: the first steps are taken on samples that grow to all rows."""
    size = _pilot_size(rows)
    if objective.discriminant.separation > WEAK_SEPARATION:
        while size < _most_rows(rows) / 2 and (sample := rows.about(size, seed)) is not rows:
            point, _ = objective.minimise(sample, point, SAMPLE_TOLERANCE)
            size *= GROWTH
    return minimise_thinned(objective, rows, point, seed)


def minimise_thinned(
    objective: Objective, rows: WeightedRows, point: Point, seed: int
) -> tuple[Point, float]:
    """From a point nearby: rows far on the right side of every boundary are mostly left out.

    Afterwards every row is scored again. If those left out have come into doubt, they join in and
    the descent goes on, so the answer is never one that only the sample agrees with.
    """
    least = max(SURE_CHANCE, _pilot_size(rows) / 2 / len(rows.data))

    def chances_for(losses: Float[Tensor, " row"], weights: Tensor | int) -> Float[Tensor, " row"]:
        return (DOUBT_FACTOR * losses.clamp(min=0).sqrt() + least * weights).clamp(max=1)

    if len(rows) < 2 * _pilot_size(rows):
        return objective.minimise(rows, point)
    layer = objective.discriminant.layer(point)
    if chances_for(rows.about(1024, seed).losses(layer), 1).mean() > THINNING_PAYS:
        return objective.minimise(rows.about(_most_rows(rows), seed), point)

    chances = chances_for(rows.losses(layer), rows.weights)
    share = min(_most_rows(rows) / float(chances.sum()), 1)
    while True:  # chances only rise, and at 1 nothing is overlooked
        point, _ = objective.minimise(rows.thinned(share * chances, seed + 1), point)
        losses = rows.losses(objective.discriminant.layer(point))
        before, chances = chances, chances.maximum(chances_for(losses, rows.weights))
        overlooked = float((losses * (1 - before / chances)) @ rows.weights)
        if not overlooked > TOLERANCE * len(rows.data):
            return point, float(losses @ rows.weights)


def _most_rows(rows: WeightedRows) -> int:
    useful = max(ENOUGH_ROWS, ROWS_PER_WEIGHT * rows.classes * rows.data.whitening.rank)
    return min(useful, MAX_LOGITS // rows.classes)


def _pilot_size(rows: WeightedRows) -> int:
    return max(PILOT_ROWS, PILOT_ROWS_PER_AXIS * rows.data.whitening.rank)
