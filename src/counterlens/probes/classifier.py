"""The linear classifier: how much shrinkage it gets, and where its descent starts.

The method is spread over four modules. `discriminant` gives coordinates and a first guess,
`logistic` the objective and its descent, `curvature` the Hessian, and `growing` the rows.
"""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Int
from torch import Tensor

from counterlens.probes.data import ProbeData
from counterlens.probes.discriminant import USUAL_SHRINKAGE, ClassMeans, Discriminant, Point
from counterlens.probes.growing import minimise_growing, minimise_thinned, pilot_of
from counterlens.probes.logistic import RIDGE, TOLERANCE, Objective
from counterlens.probes.probe import Layer, Probe
from counterlens.probes.weighted_rows import WeightedRows

# The values of `discriminant`'s ρ that validation chooses among.
SHRINKAGES = (0.0, 0.05, USUAL_SHRINKAGE, 10.0, 100.0, 1e3, 1e4)
# A validation error this small is not worth another fit.
NEGLIGIBLE_ERROR = 0.002
# Where a fit is right on its own rows, a validation error above this is worth more shrinkage.
OVERFITTED_ERROR = 0.1
SMALL_ERROR = 0.05
VALIDATION_ROWS = 8192  # enough to choose by
# A class that a warm start never saw begins this many nats behind the one that it is taken for.
NEWCOMER_HANDICAP = 2.0


@dataclass(frozen=True)
class _Candidate:
    shrinkage: float
    layer: Layer
    error: float  # on the validation rows
    loss: float
    ridge: float


@torch.inference_mode()
def fit_classifier(
    fit: ProbeData,
    validation: ProbeData,
    classes: Int[Tensor, " label"],
    ordered: bool,
    start: Probe | None,
    seed: int,
) -> Layer:
    """Logistic regression of the one column of `fit`, whose distinct values are `classes`.

    Validation picks the shrinkage. Each fit costs a descent, so another than the usual one is
    fitted only where something cheap says that it may do better.
    """
    problem = _Problem(fit, validation, classes, ordered, seed)
    warm = None if start is None else problem.layer_like(start)
    # An exact counter needs no shrinkage, and discriminant analysis alone reads it.
    if problem.guess_error(0.0) <= NEGLIGIBLE_ERROR:
        return problem.solve(0.0, warm).layer

    best = problem.solve(USUAL_SHRINKAGE, warm)
    # Where discriminant analysis alone matches that at either extreme, a descent from it may win.
    # A small error is often halved by the descent, so there it need only come near.
    to_match = best.error * (2 if NEGLIGIBLE_ERROR < best.error < SMALL_ERROR else 1)
    for extreme in (0.0, max(SHRINKAGES)) if fit.scarce else (0.0,):
        if problem.guess_error(extreme) < to_match:
            best = min(best, problem.solve(extreme, None), key=lambda found: found.error)

    for shrinkage in _worth_trying(best, fit):
        before = best
        best = min(best, problem.solve(shrinkage, best.layer), key=lambda found: found.error)
        if before.error - best.error < NEGLIGIBLE_ERROR:
            break
    return best.layer


def _worth_trying(candidate: _Candidate, fit: ProbeData) -> list[float]:
    """The shrinkages on the side of the candidate's that could do better, nearest first."""
    more = [value for value in SHRINKAGES if value > candidate.shrinkage]
    less = [value for value in reversed(SHRINKAGES) if value < candidate.shrinkage]
    if candidate.ridge > candidate.loss:
        # Its own rows are separated, so any errors come of overfitting.
        return more if candidate.error > OVERFITTED_ERROR else []
    # Less shrinkage helps if the ridge is a real part of the objective. It may also if some
    # direction is shrunk to nothing, since that has no weight and so adds nothing to the ridge.
    stiffest = RIDGE * candidate.shrinkage * float(fit.whitening.raw_penalty.max())
    held_back = candidate.ridge > 0.1 * candidate.loss or stiffest > 0.01 * len(fit)
    return less if held_back and candidate.error > NEGLIGIBLE_ERROR else []


class _Problem:
    """One column of labels, and what its fits at different shrinkages share."""

    def __init__(
        self, fit: ProbeData, validation: ProbeData, classes: Tensor, ordered: bool, seed: int
    ) -> None:
        self._fit, self._classes, self._ordered, self._seed = fit, classes, ordered, seed
        labels = torch.searchsorted(classes, fit.labels[:, 0].contiguous())
        self._means = ClassMeans.of(fit, labels)
        self._rows = WeightedRows.merged(fit, labels, len(classes))
        self._pilot = pilot_of(self._rows, seed)
        self._guesses: dict[float, tuple[Objective, float, Point]] = {}

        # Every candidate is wrong on a class that was never fitted, so those rows are left out.
        usable = torch.isin(validation.labels[:, 0], classes).nonzero()[:, 0]
        checked, usable = (validation, usable) if len(usable) else (fit, self._rows.rows)
        usable = usable[:: math.ceil(len(usable) / VALIDATION_ROWS)]
        self._checked = checked.inputs.index_select(0, usable).sub_(fit.whitening.mean)
        self._answers = torch.searchsorted(classes, checked.labels[usable, 0])

    def layer_like(self, start: Probe) -> Layer:
        """An earlier classifier, for these classes and this mean."""
        assert start.classes is not None
        whitening = self._fit.whitening
        matches = self._classes[:, None] == start.classes.to(self._classes.device)
        known = matches.any(1)
        centres = self._means.whitened @ whitening.inverse.T + whitening.mean
        sources = torch.where(known, matches.int().argmax(1), start.outputs(centres).argmax(1))
        bias = start.outputs(whitening.mean)[sources] - NEWCOMER_HANDICAP * ~known
        return start.weights[0].to(bias.device)[sources], bias

    def guess_error(self, shrinkage: float) -> float:
        """The validation error of discriminant analysis, which takes no descent."""
        objective, _, point = self._guess(shrinkage)
        return self._error(objective.discriminant.layer(point))

    def solve(self, shrinkage: float, warm: Layer | None) -> _Candidate:
        objective, cold_value, point = self._guess(shrinkage)
        axes, is_warm = objective.discriminant, False
        if warm is not None and cold_value > TOLERANCE * len(self._fit):
            value, offered = objective.best_multiple(self._pilot, axes.point_of(warm) - axes.prior)
            if is_warm := value < cold_value:
                point = offered
        descend = minimise_thinned if is_warm else minimise_growing
        point, loss = descend(objective, self._rows, point, self._seed)
        layer = axes.layer(point)
        return _Candidate(shrinkage, layer, self._error(layer), loss, objective.ridge(point))

    def _guess(self, shrinkage: float) -> tuple[Objective, float, Point]:
        if shrinkage not in self._guesses:
            objective = Objective(Discriminant(self._fit, self._means, shrinkage), self._ordered)
            start = objective.best_multiple(self._pilot, objective.discriminant.guess)
            self._guesses[shrinkage] = objective, *start
        return self._guesses[shrinkage]

    def _error(self, layer: Layer) -> float:
        logits = torch.addmm(layer[1][:, None], layer[0], self._checked.T)
        return float((logits.gather(0, self._answers[None])[0] < logits.amax(0)).float().mean())
