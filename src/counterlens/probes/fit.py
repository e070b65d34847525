"""Fit one probe to each column of labels."""

from collections.abc import Iterable

import torch
from jaxtyping import Shaped
from torch import Tensor

from counterlens.exceptions import InputError
from counterlens.options import Kind, Recipe
from counterlens.probes.logistic import fit_logistic
from counterlens.probes.mlp import fit_mlp
from counterlens.probes.paper import fit_as_paper
from counterlens.probes.probe import Layer, Probe, predict
from counterlens.probes.regression import fit_least_squares
from counterlens.probes.rows import Rows
from counterlens.probes.whitening import require_finite

__all__ = ["Rows", "fit_probes"]

HIDDEN_WIDTH = 128
# With fewer rows than this to a direction, a linear probe also tries each of RIDGES.
SCARCE_ROWS = 50
RIDGES = (1e3, 1e2, 1e1, 1e0, 1e-1)


@torch.no_grad()
def fit_probes(
    fit: Rows, validation: Rows, kind: Kind, layers: int, recipe: Recipe, seed: int
) -> list[Probe]:
    """A probe for each column, which is the same whatever other columns come with it."""
    if not len(fit):
        raise InputError("there are no rows to fit a probe on")
    require_finite(fit.labels, "labels")
    require_finite(validation.labels, "labels")
    device = fit.inputs.device
    held_inputs = validation.inputs.to(device)
    probes = []
    for labels, held in zip(fit.labels.to(device).T, validation.labels.to(device).T, strict=True):
        candidates = _candidates(fit, labels.contiguous(), kind, layers, recipe, seed)
        probes.append(_best(candidates, Rows(held_inputs, held[:, None])))
    return probes


def _candidates(
    fit: Rows, labels: Shaped[Tensor, " row"], kind: Kind, depth: int, recipe: Recipe, seed: int
) -> list[Probe]:
    """One probe, or where it may overfit, several to choose from."""
    mean, rank = fit.whitening.mean, fit.whitening.rank
    if kind == "classify":
        classes, targets = labels.long().unique(return_inverse=True)
        outputs, constant = len(classes), len(classes) == 1
    else:
        centre = labels.float().mean()
        targets = labels.float() - centre
        spread = targets.square().mean().sqrt()
        targets /= spread
        classes, outputs, constant = None, 1, bool(spread == 0)
    widths = [len(mean), *[HIDDEN_WIDTH] * (depth - 1), outputs]
    scarce = len(fit) < SCARCE_ROWS * rank
    ridges = RIDGES if scarce else ()

    fits: Iterable[list[Layer]]
    if constant or not rank:
        bias = mean.new_zeros(1) if classes is None else (targets.bincount() / len(fit)).log()
        fits = [[(mean.new_zeros(outputs, len(mean)), bias)]]
    elif recipe == "paper":
        fits, mean = [fit_as_paper(fit.inputs, targets, widths, seed)], torch.zeros_like(mean)
    elif depth > 1:
        fits = fit_mlp(fit, targets, widths, scarce, seed)
    elif kind == "classify":
        fits = ([layer] for layer in fit_logistic(fit, targets, outputs, ridges, seed))
    else:
        fits = ([layer] for layer in fit_least_squares(fit, targets, ridges))
    if kind == "regress":
        fits = ([*rest, (w * spread, b * spread + centre)] for *rest, (w, b) in fits)
    return [Probe(mean, layers, classes) for layers in fits]


def _best(candidates: list[Probe], validation: Rows) -> Probe:
    """The first of the probes that score highest."""
    if len(candidates) == 1 or not len(validation):
        return candidates[0]
    answers = predict(candidates, validation.inputs)
    if answers.is_floating_point():
        return candidates[int((answers - validation.labels).square().sum(0).argmin())]
    return candidates[int((answers == validation.labels).sum(0).argmax())]
