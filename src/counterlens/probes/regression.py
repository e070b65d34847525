"""Least squares: a closed form on the whitening's sample, corrected on every row.

Reading the activations is most of the cost, so all columns share each pass over them.
"""

from collections.abc import Iterator, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.probes.data import ProbeData
from counterlens.probes.probe import Layer
from counterlens.probes.whitening import chunk_rows

# A column's conjugate gradients end with a step that promised less R² than this,
TOLERANCE = 1e-5
# or less than this, if its length shows that the sample's covariance is near that of all rows.
TRUSTED_TOLERANCE = 4e-3
TRUSTED_ERROR = 0.05
MAX_PASSES = 30

Targets = Float[Tensor, "column row"]
Weights = Float[Tensor, "column axis"]  # the bias, then the whitened axes


def fit_least_squares(fit: ProbeData, targets: Targets, ridges: Sequence[float]) -> Iterator[Layer]:
    """For standardised targets: plain least squares, then a solution for each of `ridges`."""
    whitening = fit.whitening
    sampled = targets[:, whitening.sample]
    centre = sampled.mean(1, keepdim=True)
    # The sample's covariance is the identity, so its correlations are its solution.
    size = chunk_rows(len(whitening.mean), targets.device)
    chunks = zip((sampled - centre).split(size, 1), whitening.sample.split(size), strict=True)
    moments = torch.stack([values @ fit.centred(rows) for values, rows in chunks]).sum(0)
    start = torch.cat([centre, moments @ whitening.matrix / len(whitening.sample)], 1)
    for ridge in (0, *ridges):
        penalty = torch.nn.functional.pad(whitening.raw_penalty, (1, 0)) * ridge / len(fit)
        weights = _correct(fit, targets, start / (1 + penalty), penalty)
        yield weights[:, 1:] @ whitening.matrix.T, weights[:, 0]


def _correct(
    fit: ProbeData, targets: Targets, weights: Weights, penalty: Float[Tensor, " axis"]
) -> Weights:
    direction, promised = torch.zeros_like(weights), torch.ones_like(weights[:, :1])
    unfinished = promised > 0
    for _ in range(MAX_PASSES):
        gradient = _gradient(fit, weights, targets) + penalty * weights
        before, promised = promised, _dots(gradient, gradient / (1 + penalty))
        direction = promised / before.clamp(min=1e-30) * direction - gradient / (1 + penalty)
        direction *= unfinished
        curvature = _mean_squares(fit, direction) + _dots(direction, penalty * direction)
        step = -_dots(gradient, direction) / curvature.clamp(min=1e-30)
        weights = weights + step * direction
        trusted = (step - 1).abs() < TRUSTED_ERROR
        unfinished &= promised >= torch.where(trusted, TRUSTED_TOLERANCE, TOLERANCE)
        if not unfinished.any():
            break
    return weights


def _dots(left: Weights, right: Weights) -> Float[Tensor, "column 1"]:
    return (left * right).sum(1, keepdim=True)


def _outputs(
    fit: ProbeData, weights: Weights
) -> Iterator[tuple[slice, Float[Tensor, "column chunk"]]]:
    """Chunks of rows, and the answers there. The mean is folded in, which saves a copy."""
    slopes = weights[:, 1:] @ fit.whitening.matrix.T
    offsets = weights[:, :1] - slopes @ fit.whitening.mean[:, None]
    size = chunk_rows(slopes.shape[1], slopes.device)
    for first in range(0, len(fit), size):
        rows = slice(first, first + size)
        yield rows, torch.addmm(offsets, slopes, fit.inputs[rows].T)


def _mean_squares(fit: ProbeData, weights: Weights) -> Float[Tensor, "column 1"]:
    squares = [_dots(outputs, outputs) for _, outputs in _outputs(fit, weights)]
    return torch.stack(squares).sum(0) / len(fit)


def _gradient(fit: ProbeData, weights: Weights, targets: Targets) -> Weights:
    biases, moments = [], []
    for rows, outputs in _outputs(fit, weights):
        errors = outputs.sub_(targets[:, rows])
        biases.append(errors.sum(1, keepdim=True))
        moments.append(errors @ fit.inputs[rows])
    bias, moment = (torch.stack(parts).sum(0) / len(fit) for parts in (biases, moments))
    return torch.cat([bias, (moment - bias * fit.whitening.mean) @ fit.whitening.matrix], 1)
