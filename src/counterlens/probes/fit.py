"""Fit one probe to each column of labels."""

import torch
from jaxtyping import Shaped
from torch import Tensor

from counterlens.exceptions import InputError
from counterlens.options import Kind, Recipe
from counterlens.probes.logistic import fit_logistic
from counterlens.probes.mlp import fit_mlp
from counterlens.probes.paper import fit_as_paper
from counterlens.probes.probe import Probe
from counterlens.probes.regression import fit_least_squares
from counterlens.probes.rows import Rows
from counterlens.probes.whitening import require_finite

__all__ = ["Rows", "fit_probes"]

HIDDEN_WIDTH = 128


@torch.no_grad()
def fit_probes(
    fit: Rows, validation: Rows, kind: Kind, layers: int, recipe: Recipe, seed: int
) -> list[Probe]:
    """A probe for each column, which is the same whatever other columns come with it."""
    if not len(fit):
        raise InputError("there are no rows to fit a probe on")
    require_finite(validation.inputs, "activations")
    require_finite(fit.labels, "labels")
    require_finite(validation.labels, "labels")
    device = fit.inputs.device
    columns = zip(fit.labels.to(device).T, validation.labels.to(device).T, strict=True)
    return [
        _fit_column(fit, labels, validation.inputs.to(device), held, kind, layers, recipe, seed)
        for labels, held in columns
    ]


def _fit_column(
    fit: Rows,
    labels: Shaped[Tensor, " row"],
    held_inputs: Tensor,
    held_labels: Shaped[Tensor, " held"],
    kind: Kind,
    depth: int,
    recipe: Recipe,
    seed: int,
) -> Probe:
    mean = fit.whitening.mean
    if kind == "classify":
        classes, targets = labels.unique(return_inverse=True)
        held = torch.searchsorted(classes, held_labels.contiguous()).clamp_(max=len(classes) - 1)
        outputs = len(classes)
    else:
        classes, outputs = None, 1
        centre, spread = labels.float().mean(), labels.float().std(correction=0).clamp(min=1e-30)
        targets, held = (labels.float() - centre) / spread, (held_labels.float() - centre) / spread
    widths = [len(mean), *[HIDDEN_WIDTH] * (depth - 1), outputs]
    if recipe == "paper":
        layers, mean = fit_as_paper(fit.inputs, targets, widths, seed), torch.zeros_like(mean)
    elif depth > 1:
        layers = fit_mlp(fit, targets, Rows(held_inputs, held[:, None]), widths, seed)
    elif kind == "classify":
        layers = [fit_logistic(fit, targets, outputs)]
    else:
        layers = [fit_least_squares(fit, targets)]
    if kind == "regress":
        layers[-1] = layers[-1][0] * spread, layers[-1][1] * spread + centre
    return Probe(mean, layers, classes)
