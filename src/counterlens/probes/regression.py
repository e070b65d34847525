"""Linear regression: solved on the whitening's sample, then corrected on every row."""

from collections.abc import Iterator, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.probes.probe import Layer
from counterlens.probes.rows import Rows
from counterlens.probes.whitening import chunk_rows

# Conjugate gradients stop once a step promises less R² than this.
TOLERANCE = 1e-5
MAX_PASSES = 30

Weights = Float[Tensor, " axis"]  # the bias, then the whitened axes


def fit_least_squares(
    fit: Rows, targets: Float[Tensor, " row"], ridges: Sequence[float]
) -> Iterator[Layer]:
    """The least-squares fit to standardised `targets`, then one for each of `ridges`."""
    whitening = fit.whitening
    sampled = targets[whitening.sample]
    # The sample's covariance is the identity, so its correlations are its solution.
    moments = sum(
        (values - sampled.mean()) @ fit.centred(rows)
        for values, rows in zip(sampled.split(4096), whitening.sample.split(4096), strict=True)
    )
    start = torch.cat([sampled.mean()[None], moments @ whitening.matrix / len(sampled)])
    for ridge in (0, *ridges):
        penalty = torch.nn.functional.pad(whitening.raw_penalty, (1, 0)) * ridge / len(fit)
        weights = _correct(fit, targets, start / (1 + penalty), penalty)
        yield (whitening.matrix @ weights[1:])[None], weights[:1]


def _correct(
    fit: Rows, targets: Float[Tensor, " row"], weights: Weights, penalty: Weights
) -> Weights:
    residual = -_gradient(fit, weights, targets) - penalty * weights
    direction = residual / (1 + penalty)
    promised = residual @ direction
    for _ in range(MAX_PASSES):
        if promised < TOLERANCE:
            break
        curved = _gradient(fit, direction, torch.zeros_like(targets)) + penalty * direction
        step = promised / (direction @ curved)
        weights, residual = weights + step * direction, residual - step * curved
        before, promised = promised, residual @ (residual / (1 + penalty))
        direction = residual / (1 + penalty) + promised / before * direction
    return weights


def _gradient(fit: Rows, weights: Weights, targets: Float[Tensor, " row"]) -> Weights:
    mean, matrix = fit.whitening.mean, fit.whitening.matrix
    size = chunk_rows(4 * len(mean), mean.device)  # small, as each chunk is read three times
    slopes, errors = matrix @ weights[1:], weights[0] - targets
    total = torch.zeros_like(mean)
    for chunk, own in zip(fit.inputs.split(size), errors.split(size), strict=True):
        centred = chunk - mean
        total.addmv_(centred.T, own.addmv_(centred, slopes))
    return torch.cat([errors.sum()[None], total @ matrix]) / len(fit)
