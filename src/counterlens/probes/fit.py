"""Fit one probe to each column of labels."""

from collections.abc import Iterator, Sequence

import torch
from jaxtyping import Float, Shaped
from torch import Tensor

from counterlens.exceptions import InputError
from counterlens.options import Kind, Recipe
from counterlens.probes.data import ProbeData
from counterlens.probes.logistic import fit_logistic
from counterlens.probes.mlp import fit_mlp
from counterlens.probes.paper import fit_as_paper
from counterlens.probes.probe import Layer, Probe, predict
from counterlens.probes.regression import fit_least_squares
from counterlens.probes.whitening import require_finite

__all__ = ["ProbeData", "fit_probes"]

HIDDEN_WIDTH = 128
# With fewer rows than this to a direction, a linear probe also tries each of RIDGES.
SCARCE_ROWS = 50
RIDGES = (1e3, 1e2, 1e1, 1e0, 1e-1)


@torch.no_grad()
def fit_probes(
    fit: ProbeData,
    validation: ProbeData,
    kind: Kind,
    layers: int,
    recipe: Recipe,
    seed: int,
    *,
    ordered: bool = True,
    starts: Sequence[Probe | None] | None = None,
) -> list[Probe]:
    """A probe for each column, the same to rounding whatever other columns come with it.

    With `ordered=False` no penalty assumes that the classes have an order. `starts` offers an
    earlier linear classifier for each column, which can change only how long a fit takes.
    """
    if starts is not None and len(starts) != fit.labels.shape[1]:
        raise InputError(f"there are {len(starts)} starts for {fit.labels.shape[1]} columns")
    if not len(fit):
        raise InputError("there are no rows to fit a probe on")
    require_finite(fit.labels, "labels")
    require_finite(validation.labels, "labels")
    device = fit.inputs.device
    columns, held_inputs = fit.labels.to(device).T.contiguous(), validation.inputs.to(device)
    # Where a probe may overfit, there are several candidates to choose from.
    if kind == "classify":
        candidates = [
            _classifiers(fit, labels, layers, recipe, seed, ordered) for labels in columns
        ]
    else:
        candidates = _regressors(fit, columns.float(), layers, recipe, seed)
    return [
        _best(own, ProbeData(held_inputs, held[:, None]))
        for own, held in zip(candidates, validation.labels.to(device).T, strict=True)
    ]


def _classifiers(
    fit: ProbeData,
    labels: Shaped[Tensor, " row"],
    depth: int,
    recipe: Recipe,
    seed: int,
    ordered: bool,
) -> list[Probe]:
    classes, targets = labels.long().unique(return_inverse=True)
    if len(classes) == 1 or not fit.whitening.rank:
        fits = [_constant(fit, (targets.bincount() / len(fit)).log())]
    elif depth == 1 and recipe == "fast":
        fits = [
            [layer]
            for layer in fit_logistic(fit, targets, len(classes), _ridges(fit), seed, ordered)
        ]
    else:
        fits = _by_descent(fit, targets, len(classes), depth, recipe, seed)
    return [Probe(_origin(fit, recipe), layers, classes) for layers in fits]


def _regressors(
    fit: ProbeData, columns: Float[Tensor, "column row"], depth: int, recipe: Recipe, seed: int
) -> list[list[Probe]]:
    centres = columns.mean(1)
    targets = columns - centres[:, None]
    spreads = torch.linalg.vector_norm(targets, dim=1) / len(fit) ** 0.5
    targets /= spreads.clamp(min=1e-30)[:, None]
    linear = depth == 1 and recipe == "fast" and fit.whitening.rank
    solved = list(fit_least_squares(fit, targets, _ridges(fit))) if linear else []

    def candidates(index: int) -> Iterator[Probe]:
        centre, spread = centres[index], spreads[index]
        if spread == 0 or not fit.whitening.rank:
            fits = [_constant(fit, centres.new_zeros(1))]
        elif linear:
            fits = [[(weight[index, None], bias[index, None])] for weight, bias in solved]
        else:
            fits = _by_descent(fit, targets[index], 1, depth, recipe, seed)
        for *rest, (weight, bias) in fits:
            yield Probe(_origin(fit, recipe), [*rest, (weight * spread, bias * spread + centre)])

    return [list(candidates(index)) for index in range(len(columns))]


def _by_descent(
    fit: ProbeData,
    targets: Shaped[Tensor, " row"],
    outputs: int,
    depth: int,
    recipe: Recipe,
    seed: int,
) -> list[list[Layer]]:
    widths = [fit.inputs.shape[1], *[HIDDEN_WIDTH] * (depth - 1), outputs]
    if recipe == "paper":
        return [fit_as_paper(fit.inputs, targets, widths, seed)]
    return list(fit_mlp(fit, targets, widths, _scarce(fit), seed))


def _constant(fit: ProbeData, outputs: Float[Tensor, " output"]) -> list[Layer]:
    return [(outputs.new_zeros(len(outputs), fit.inputs.shape[1]), outputs)]


def _origin(fit: ProbeData, recipe: Recipe) -> Float[Tensor, " feature"]:
    """The paper does not centre the activations."""
    return torch.zeros_like(fit.whitening.mean) if recipe == "paper" else fit.whitening.mean


def _scarce(fit: ProbeData) -> bool:
    return len(fit) < SCARCE_ROWS * fit.whitening.rank


def _ridges(fit: ProbeData) -> tuple[float, ...]:
    return RIDGES if _scarce(fit) else ()


def _best(candidates: list[Probe], validation: ProbeData) -> Probe:
    """The first of the probes that score highest."""
    if len(candidates) == 1 or not len(validation):
        return candidates[0]
    answers = predict(candidates, validation.inputs)
    if answers.is_floating_point():
        return candidates[int((answers - validation.labels).square().sum(0).argmin())]
    return candidates[int((answers == validation.labels).sum(0).argmax())]
