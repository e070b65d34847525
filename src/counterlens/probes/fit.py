"""Fit one probe to each column of labels."""

import math
from collections.abc import Sequence

import torch
from jaxtyping import Float, Shaped
from torch import Tensor

from counterlens.exceptions import InputError
from counterlens.options import Kind, Recipe
from counterlens.probes.classifier import VALIDATION_ROWS, fit_classifier
from counterlens.probes.data import ProbeData
from counterlens.probes.mlp import fit_mlp
from counterlens.probes.paper import fit_as_paper
from counterlens.probes.probe import HIDDEN_WIDTH, Layer, Probe, predict
from counterlens.probes.regression import fit_least_squares
from counterlens.probes.whitening import chunks, require_finite

__all__ = ["ProbeData", "fit_probes"]

# Where rows are scarce, a linear regression tries each of these.
RIDGES = (0.0, 1e-3, 1e-2, 1e-1, 1e0, 1e1, 1e2, 1e3)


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
    """A probe for each column of labels, the same to rounding whatever columns come with it.

    Args:
        fit: The rows to fit on.
        validation: Other rows, with the same columns. Where a probe may overfit, they choose how
            much to hold it back. They may be empty.
        kind: "classify" takes each distinct label for a class, and "regress" for a number.
        layers: 1 is linear. More have ReLU between them.
        recipe: "fast", or "paper" for the paper's own loop.
        seed: Fixes the initial weights and every sample of rows.
        ordered: Whether neighbouring labels are alike, as depths are. If not, nothing in the fit
            depends on how the classes are numbered.
        starts: For each column, an earlier probe or None. A linear classifier begins from it if it
            is one too, has the same width, and is better than beginning afresh. That changes how
            long the fit takes, and not what it converges to.
    """
    columns = fit.labels.shape[1]
    starts = [None] * columns if starts is None else starts
    _check(fit, validation, starts)
    device, dtype = fit.inputs.device, torch.int64 if kind == "classify" else torch.float32
    fit = fit.with_labels(fit.labels.to(device, dtype))
    validation = ProbeData(validation.inputs.to(device), validation.labels.to(device, dtype))
    if kind == "regress" and layers == 1 and recipe == "fast":
        return _linear_regressors(fit, validation)

    probes = []
    for column, start in enumerate(starts):
        own, held = (data.with_labels(data.labels[:, column, None]) for data in (fit, validation))
        if kind == "classify":
            probes.append(_classifier(own, held, layers, recipe, seed, ordered, start))
        else:
            probes.append(_regressor(own, held, layers, recipe, seed))
    return probes


def _check(fit: ProbeData, validation: ProbeData, starts: Sequence[Probe | None]) -> None:
    if not len(fit):
        raise InputError("there are no rows to fit a probe on")
    shapes = [(data.inputs.shape[1], data.labels.shape[1]) for data in (fit, validation)]
    if shapes[0] != shapes[1]:
        raise InputError(
            f"the rows to fit on have (features, columns) {shapes[0]}, and the validation rows "
            f"{shapes[1]}; they must be the same"
        )
    if len(starts) != fit.labels.shape[1]:
        raise InputError(
            f"there are {len(starts)} starts for {fit.labels.shape[1]} columns of labels; "
            "give a probe or None for each column"
        )
    require_finite(fit.labels, "labels")
    require_finite(validation.labels, "labels")
    require_finite(validation.inputs, "activations")


def _classifier(
    fit: ProbeData,
    validation: ProbeData,
    depth: int,
    recipe: Recipe,
    seed: int,
    ordered: bool,
    start: Probe | None,
) -> Probe:
    classes, targets = fit.labels[:, 0].unique(return_inverse=True)
    if len(classes) == 1 or not fit.whitening.rank:
        fits = [_constant(fit, (targets.bincount().float() / len(fit)).log())]
    elif depth == 1 and recipe == "fast":
        if start is not None and not _is_linear_classifier(start, fit.inputs.shape[1]):
            start = None
        fits = [[fit_classifier(fit, validation, classes, ordered, start, seed)]]
    else:
        fits = _by_descent(fit, targets, len(classes), depth, recipe, seed)
    return _best([Probe(_origin(fit, recipe), layers, classes) for layers in fits], validation)


def _is_linear_classifier(probe: Probe, width: int) -> bool:
    return probe.classes is not None and len(probe.weights) == 1 and len(probe.mean) == width


def _linear_regressors(fit: ProbeData, validation: ProbeData) -> list[Probe]:
    mean, centres = fit.whitening.mean, fit.labels.mean(0)
    ridges = RIDGES if fit.scarce and len(validation) else (0.0,)
    weights = torch.stack(list(fit_least_squares(fit, (fit.labels - centres).T, ridges)))
    chosen = weights[0]
    if len(ridges) > 1:
        answers = [(chunk - mean) @ weights.flatten(0, 1).T for chunk in chunks(validation.inputs)]
        residuals = torch.cat(answers).unflatten(1, weights.shape[:2])
        residuals -= (validation.labels - centres)[:, None]
        chosen = weights.take_along_dim(residuals.square_().sum(0).argmin(0)[None, :, None], 0)[0]
    return [
        Probe(mean, [(weight[None], centre[None])])
        for weight, centre in zip(chosen, centres, strict=True)
    ]


def _regressor(
    fit: ProbeData, validation: ProbeData, depth: int, recipe: Recipe, seed: int
) -> Probe:
    centre, spread = fit.labels.mean(), fit.labels.std(correction=0)
    if spread == 0 or not fit.whitening.rank:
        fits = [_constant(fit, centre.new_zeros(1))]
    else:
        fits = _by_descent(fit, (fit.labels[:, 0] - centre) / spread, 1, depth, recipe, seed)
    candidates = [
        Probe(_origin(fit, recipe), [*hidden, (weight * spread, bias * spread + centre)])
        for *hidden, (weight, bias) in fits
    ]
    return _best(candidates, validation)


def _by_descent(
    fit: ProbeData,
    targets: Shaped[Tensor, " row"],
    outputs: int,
    depth: int,
    recipe: Recipe,
    seed: int,
) -> list[list[Layer]]:
    if recipe == "paper":
        widths = [fit.inputs.shape[1], *[HIDDEN_WIDTH] * (depth - 1), outputs]
        return [fit_as_paper(fit.inputs, targets, widths, seed)]
    return fit_mlp(fit, targets, depth, seed)


def _constant(fit: ProbeData, outputs: Float[Tensor, " output"]) -> list[Layer]:
    return [(outputs.new_zeros(len(outputs), fit.inputs.shape[1]), outputs)]


def _origin(fit: ProbeData, recipe: Recipe) -> Float[Tensor, " feature"]:
    """The paper does not centre the activations."""
    return torch.zeros_like(fit.whitening.mean) if recipe == "paper" else fit.whitening.mean


def _best(candidates: list[Probe], validation: ProbeData) -> Probe:
    """The first of the probes that score highest."""
    if len(candidates) == 1 or not len(validation):
        return candidates[0]
    rows = slice(None, None, math.ceil(len(validation) / VALIDATION_ROWS))
    answers, labels = predict(candidates, validation.inputs[rows]), validation.labels[rows]
    if answers.is_floating_point():
        return candidates[int((answers - labels).square().sum(0).argmin())]
    return candidates[int((answers == labels).sum(0).argmax())]
