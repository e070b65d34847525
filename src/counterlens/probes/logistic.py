"""Multinomial logistic regression by damped quasi-Newton steps on growing samples."""

from collections import deque
from collections.abc import Iterator, Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from counterlens.probes.curvature import Curvature
from counterlens.probes.data import ProbeData
from counterlens.probes.discriminant import Start, discriminant_start
from counterlens.probes.probe import Layer
from counterlens.probes.softmax_loss import PILOT_ROWS, Sample, pilot_size

GROWTH = 4
CURVATURE_ROWS = 16_384
# Just enough to keep separable classes finite. Like every ridge here, it is divided by the rows.
RIDGE = 0.01
# A stage ends when a step gains less than this many nats,
TOLERANCE = 1e-3
# or, on a sample, less than this share of what fitting its noise would gain.
NOISE_SHARE = 0.05
# A row is kept with this multiple of the doubt about it, and at least with the second chance.
DOUBT_FACTOR = 10
SURE_CHANCE = 0.05
MAX_STEPS = 30
REFRESH_EVERY = 3
MEMORY = 10
DAMPING = 0.1
MAX_BACKTRACKS = 8

Point = Float[Tensor, "label axis"]


def fit_logistic(
    fit: ProbeData,
    labels: Int[Tensor, " row"],
    classes: int,
    ridges: Sequence[float],
    seed: int,
    ordered: bool,
) -> Iterator[Layer]:
    """The maximum-likelihood classifier, then one for each of the falling `ridges`."""
    whitening = fit.whitening
    ties = torch.ones(classes, classes, device=labels.device).fill_diagonal_(0)
    ties = ties.triu(-1).tril(1) if ordered else ties / classes
    whole = Sample.of_all(fit, labels, classes)
    size = pilot_size(fit)
    sample = whole.about(size, seed)
    descent = _Descent(discriminant_start(sample), ties, seed)
    while sample is not whole:
        noise = whitening.rank * classes / size / 2
        descent.run(sample, size, RIDGE, max(TOLERANCE, NOISE_SHARE * noise))
        size *= GROWTH
        sample = whole.about(size, seed)
    descent.run(whole, len(fit), RIDGE, TOLERANCE)
    yield descent.start.layer(descent.point)

    penalty = torch.nn.functional.pad(whitening.raw_penalty, (1, 0), value=1e-4)
    descent = _Descent(
        Start(whitening.matrix, penalty, torch.zeros_like(descent.point)), ties, seed
    )
    for ridge in ridges:
        descent.run(whole, len(fit), ridge, TOLERANCE)
        yield descent.start.layer(descent.point)


class _Descent:
    """L-BFGS around a sampled Hessian.

    The ridge is on the differences between neighbouring classes, so that a depth with few rows
    follows the depths beside it.
    """

    def __init__(self, start: Start, ties: Tensor, seed: int) -> None:
        self.ties, self.laplacian = ties, ties.sum(1).diag() - ties
        self.start, self.point, self.seed = start, start.point, seed
        self.damping = DAMPING

    def run(self, sample: Sample, size: int, ridge: float, tolerance: float) -> None:
        """Converge on `sample`, which stands for `size` rows."""
        if self.point is not self.start.point:
            sample = self._doubtful(sample, size)
        few = sample.about(CURVATURE_ROWS, self.seed + 1)
        ridge /= size
        loss, gradient = self._objective(sample, ridge, self.point)
        history: deque[tuple[Point, Point, float]] = deque(maxlen=MEMORY)
        gained = 0.0
        for index in range(MAX_STEPS):
            if index % REFRESH_EVERY == 0:
                # Damping by the gradient's size keeps rare classes from exploding far from the
                # optimum, and vanishes at it.
                pull = float(
                    (gradient * (self.laplacian.pinverse(1e-5) @ gradient) / self.start.penalty)
                    .sum()
                    .sqrt()
                )
                rivalries = few.rivalries(self.start.layer(self.point))
                curvature = Curvature(
                    few, rivalries, self.start, self.ties * (ridge + self.damping * pull)
                )
            step = _direction(gradient, history, curvature)
            promised = -_dot(gradient, step)
            if max(promised / 2, gained / 4) < tolerance and index:
                return
            for _ in range(MAX_BACKTRACKS):
                new_loss, new_gradient = self._objective(sample, ridge, self.point + step)
                if new_loss < loss:
                    break
                # To the minimum of the parabola through both losses and the first slope.
                shrink = max(0.1, promised / (2 * (new_loss - loss + promised) + 1e-30))
                step, promised = step * shrink, promised * shrink
                self.damping = min(4 * self.damping, 1)
            else:
                return  # what is left to gain is below the rounding of the loss
            self.damping /= 1.5
            change = new_gradient - gradient
            if (bend := _dot(step, change)) > 0:
                history.append((step, change, bend))
            self.point, gained = self.point + step, loss - new_loss
            loss, gradient = new_loss, new_gradient
            if max(promised / 2, gained) < tolerance:
                return

    def _doubtful(self, sample: Sample, size: int) -> Sample:
        """Rows far on the right side of every boundary say little, so most can be left out."""
        layer = self.start.layer(self.point)

        def chances(rows: Sample) -> Float[Tensor, " row"]:
            return (DOUBT_FACTOR * rows.doubts(layer) + SURE_CHANCE * size * rows.weights).clamp(
                max=1
            )

        if len(sample) < PILOT_ROWS or chances(sample.about(1024, self.seed + 2)).mean() > 0.7:
            return sample
        return sample.thinned(chances(sample), self.seed + size)

    def _objective(self, sample: Sample, ridge: float, point: Point) -> tuple[float, Point]:
        loss, (weight, bias) = sample.loss(self.start.layer(point))
        gradient = torch.cat([bias[:, None], weight @ self.start.basis], 1)
        pull = ridge * self.start.penalty * (self.laplacian.double() @ point.double())
        return loss + _dot(pull, point.double()) / 2, gradient + pull.float()


def _direction(
    gradient: Point, history: deque[tuple[Point, Point, float]], curvature: Curvature
) -> Point:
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
