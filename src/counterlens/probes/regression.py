"""Linear regression: solved on the whitening's sample, then corrected on every row."""

import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.probes.probe import Layer
from counterlens.probes.rows import Rows
from counterlens.probes.whitening import chunk_rows

# Conjugate gradients stop once a step promises less R² than this.
TOLERANCE = 1e-5
MAX_PASSES = 30


def fit_least_squares(fit: Rows, targets: Float[Tensor, " row"]) -> Layer:
    """`targets` have zero mean and unit variance."""
    whitening = fit.whitening
    sample = whitening.sample
    weights = -_gradient(fit, fit.inputs[sample], None, targets[sample])
    if len(sample) < len(fit):
        residual = -_gradient(fit, fit.inputs, weights, targets)
        direction = residual
        for _ in range(MAX_PASSES):
            size = residual @ residual
            if size < TOLERANCE:
                break
            curved = _gradient(fit, fit.inputs, direction, torch.zeros_like(targets))
            step = size / (direction @ curved)
            weights = weights + step * direction
            residual = residual - step * curved
            direction = residual + (residual @ residual) / size * direction
    return (whitening.matrix @ weights[1:])[None], weights[:1]


def _gradient(fit: Rows, inputs: Tensor, weights: Tensor | None, targets: Tensor) -> Tensor:
    whitening = fit.whitening
    size = chunk_rows(inputs.shape[1], inputs.device)
    total, bias = torch.zeros_like(whitening.mean), inputs.new_zeros(1)
    for chunk, wanted in zip(inputs.split(size), targets.split(size), strict=True):
        centred = chunk - whitening.mean
        errors = -wanted
        if weights is not None:
            errors = errors + centred @ (whitening.matrix @ weights[1:]) + weights[0]
        total += errors @ centred
        bias += errors.sum()
    return torch.cat([bias, total @ whitening.matrix]) / len(inputs)
