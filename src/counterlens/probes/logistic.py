"""Multinomial logistic regression with a ridge: the objective, and the descent to its minimum.

With weights w_k and a bias for each class k, in a `Discriminant`'s axes, the objective is

    Σ over rows of the cross-entropy  +  RIDGE/2 · Σ over j < k of ties[j, k] · |w_j − w_k|².

Ordered classes are tied to their neighbours, so that a depth with few rows follows the depths
beside it. Unordered classes are all tied alike, which is the usual ridge. Either way the objective
is convex, and its gradient for class k is Σ over rows of (p_k − [the label is k]) · x, plus RIDGE
times row k of L(ties) · w, where L is the Laplacian.

It is minimised by L-BFGS, with `Curvature` for its first guess at the Hessian.
"""

from collections import deque
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.probes.curvature import Curvature, Edges, laplacian
from counterlens.probes.discriminant import Discriminant, Point
from counterlens.probes.weighted_rows import WeightedRows, softmax_losses

RIDGE = 0.01  # just enough to keep separable classes finite
# The descent ends when the last few steps together gained less than this many nats a row,
# plus the second share of the objective.
TOLERANCE = 1e-3
RELATIVE_TOLERANCE = 0.005
# Where classes are separable the whole objective is tiny, and the margins still matter. There the
# first term is at most this share of the objective.
SEPARATED_TOLERANCE = 0.1
PATIENCE = 3
MAX_STEPS = 500
MEMORY = 6
REFRESH_EVERY = 6
# How many weights each Hessian in turn covers. A slow descent gets a dearer, better one.
HESSIAN_SIZES = (800, 800, 800, 800, 800, 1200, 1200, 1600)
# On fewer rows than this a step costs less than a Hessian, and those of half the size pay better.
FEW_ROWS = 8192
DAMPING = 0.05
# A line search ends where the slope is less than this share of what it was at the start.
FLAT_ENOUGH = 0.5
MAX_TRIALS = 30

Logits = Float[Tensor, "label row"]


@dataclass(frozen=True, eq=False)
class Objective:
    discriminant: Discriminant
    ordered: bool

    @cached_property
    def ties(self) -> Edges:
        classes = len(self.discriminant.prior)
        others = self.discriminant.prior.new_ones(classes, classes).fill_diagonal_(0)
        return others.triu(-1).tril(1) if self.ordered else others / classes

    @cached_property
    def _springs(self) -> Edges:
        return RIDGE * laplacian(self.ties)

    def pull(self, point: Point) -> Point:
        """The ridge's gradient. Its value is half the product of this with the point."""
        pull = self._springs @ point
        pull[:, 0] = 0
        return pull

    def ridge(self, point: Point) -> float:
        return _dot(self.pull(point), point) / 2

    def logits(self, rows: WeightedRows, point: Point) -> Logits:
        weight, bias = self.discriminant.layer(point)
        return torch.addmm(bias[:, None], weight, rows.centred.T)

    def best_multiple(self, rows: WeightedRows, point: Point) -> tuple[float, Point]:
        """Of the prior plus 1, 1/3, 1/9... times `point`: the least objective, and where it is.

        The ridge counts here too. Where classes are far apart, the loss alone would take weights
        in the millions, and a descent would have to walk all the way back.
        """
        logits, ridge = self.logits(rows, point), self.ridge(point)
        offsets = self.discriminant.prior[:, :1].float()
        best, scale = float("inf"), 1.0
        for _ in range(MAX_TRIALS):
            losses = softmax_losses(offsets.add(logits, alpha=scale), rows.labels)[1]
            value = float(losses @ rows.weights) + ridge * scale**2
            if value > 0.999 * best:
                break
            best, scale = value, scale / 3
        return best, self.discriminant.prior + 3 * scale * point

    def minimise(
        self, rows: WeightedRows, point: Point, tolerance: float = TOLERANCE
    ) -> tuple[Point, float]:
        """The minimum, and the summed cross-entropy there."""
        enough = tolerance * len(rows.data)
        untie = torch.linalg.inv(laplacian(self.ties) + self.ties.mean())
        # The logits are computed once and then moved by each step. Their rounding error is then
        # in proportion to the step, and cannot hide what a small step gains beside large weights.
        logits = self.logits(rows, point)
        probabilities, losses = softmax_losses(logits.clone(), rows.labels)
        history: deque[tuple[Point, Point, float]] = deque(maxlen=MEMORY)
        gains: deque[float] = deque(maxlen=PATIENCE)
        gradient = self._gradient(rows, point, probabilities)
        value = float(losses @ rows.weights) + self.ridge(point)
        # The objective is never negative, so one that is already this low has nothing to gain.
        for index in range(MAX_STEPS if value > enough else 0):
            if index % REFRESH_EVERY == 0:
                # Damping is a stronger ridge in the Hessian alone. In proportion to the gradient,
                # it keeps rare classes from leaping far from the minimum, and vanishes near it.
                damping = DAMPING * max(_dot(gradient, untie @ gradient), 0) ** 0.5
                ties = (RIDGE + damping) * self.ties
                size = HESSIAN_SIZES[min(index // REFRESH_EVERY, len(HESSIAN_SIZES) - 1)]
                size = size // 2 if len(rows.data) < FEW_ROWS else size
                curvature = Curvature(rows, probabilities, self.discriminant, ties, size)
            direction = _direction(gradient, history, curvature)
            slope = _dot(gradient, direction)
            found = self._search(rows, point, direction, slope, logits, losses)
            if found is None:
                break  # nothing is left to gain but rounding
            length, gain, probabilities, losses = found
            step = length * direction
            point = point + step
            gains.append(gain)
            value -= gain
            little = min(enough, SEPARATED_TOLERANCE * value) + RELATIVE_TOLERANCE * value
            if sum(gains) * PATIENCE / len(gains) < little:
                break
            before, gradient = gradient, self._gradient(rows, point, probabilities)
            change = gradient - before
            if (bend := _dot(step, change)) > 0:
                history.append((step, change, bend))
        return point, float(losses @ rows.weights)

    def _gradient(self, rows: WeightedRows, point: Point, probabilities: Logits) -> Point:
        errors = (probabilities * rows.weights).scatter_add_(
            0, rows.labels[None], -rows.weights[None]
        )
        weights = (errors @ rows.centred).double() @ self.discriminant.basis
        gradient = torch.cat([errors.sum(1, keepdim=True), weights], 1)
        # The classes' gradients sum to 0 but for rounding, which the Hessian would magnify.
        return gradient - gradient.mean(0) + self.pull(point)

    def _search(
        self,
        rows: WeightedRows,
        point: Point,
        direction: Point,
        first_slope: float,
        logits: Logits,
        losses: Float[Tensor, " row"],
    ) -> tuple[float, float, Logits, Float[Tensor, " row"]] | None:
        """Move `logits` along `direction` to near the lowest objective on that line.

        Returns the length of the step, what it gained, and the probabilities and losses there.
        """
        moves = self.logits(rows, direction)
        moves -= moves.gather(0, rows.labels[None])  # now a row's slope is Σ p · move
        pull = self.pull(direction)
        ridge_slope, ridge_bend = _dot(pull, point), _dot(pull, direction)
        length, short, long = 1.0, (0.0, first_slope), None
        for _ in range(MAX_TRIALS):
            probabilities, new = softmax_losses(logits.add(moves, alpha=length), rows.labels)
            gain = float((losses - new) @ rows.weights)
            gain -= length * (ridge_slope + length * ridge_bend / 2)
            slope = float((probabilities * moves).sum(0) @ rows.weights)
            slope += ridge_slope + length * ridge_bend
            if gain > 0 and abs(slope) < FLAT_ENOUGH * -first_slope:
                logits.add_(moves, alpha=length)
                return length, gain, probabilities, new
            # The minimum lies between a step that still slopes down and one that slopes up.
            short, long = ((length, slope), long) if slope < 0 else (short, (length, slope))
            if long is None:
                length *= 2
            else:
                crossing = short[1] / (short[1] - long[1] - 1e-30)
                length = short[0] + (long[0] - short[0]) * min(max(crossing, 0.2), 0.9)
        return None


def _direction(
    gradient: Point, history: deque[tuple[Point, Point, float]], curvature: Curvature
) -> Point:
    """The Newton step, corrected by how the gradient changed over the last few steps."""
    direction, shares = -gradient, []
    for step, change, bend in reversed(history):
        shares.append(_dot(step, direction) / bend)
        direction.sub_(change, alpha=shares[-1])
    direction = curvature.solve(direction)
    for (step, change, bend), share in zip(history, reversed(shares), strict=True):
        direction.add_(step, alpha=share - _dot(change, direction) / bend)
    return direction


def _dot(left: Point, right: Point) -> float:
    return float(left.flatten() @ right.flatten())
