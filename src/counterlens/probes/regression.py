"""Linear regression: solved on the whitening's sample, then corrected on every row."""

from collections.abc import Iterator, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.probes.probe import Layer
from counterlens.probes.rows import Rows
from counterlens.probes.whitening import chunk_rows

# Conjugate gradients end with a step that promised less R² than this,
TOLERANCE = 1e-5
# or less than this, if its length shows that the sample's covariance is near that of all rows.
TRUSTED_TOLERANCE = 4e-3
TRUSTED_ERROR = 0.05
MAX_PASSES = 30

Weights = Float[Tensor, " axis"]  # the bias, then the whitened axes


def fit_least_squares(
    fit: Rows, targets: Float[Tensor, " row"], ridges: Sequence[float]
) -> Iterator[Layer]:
    """The least-squares fit to standardised `targets`, then one for each of `ridges`."""
    whitening = fit.whitening
    sampled = targets[whitening.sample]
    # The sample's covariance is the identity, so its correlations are its solution.
    size = chunk_rows(len(whitening.mean), targets.device)
    chunks = zip((sampled - sampled.mean()).split(size), whitening.sample.split(size), strict=True)
    moments = torch.stack([values @ fit.centred(rows) for values, rows in chunks]).sum(0)
    start = torch.cat([sampled.mean()[None], moments @ whitening.matrix / len(sampled)])
    for ridge in (0, *ridges):
        penalty = torch.nn.functional.pad(whitening.raw_penalty, (1, 0)) * ridge / len(fit)
        weights = _correct(fit, targets, start / (1 + penalty), penalty)
        yield (whitening.matrix @ weights[1:])[None], weights[:1]


def _correct(
    fit: Rows, targets: Float[Tensor, " row"], weights: Weights, penalty: Weights
) -> Weights:
    direction, promised = torch.zeros_like(weights), 1.0
    for _ in range(MAX_PASSES):
        gradient = _gradient(fit, weights, targets) + penalty * weights
        before, promised = promised, float(gradient @ (gradient / (1 + penalty)))
        direction = promised / before * direction - gradient / (1 + penalty)
        slopes, bias = _folded(fit, direction)
        change = (fit.inputs @ slopes).add_(bias)
        curvature = change @ change / len(fit) + penalty @ direction.square()
        step = -float(gradient @ direction / curvature.clamp(min=1e-30))
        weights = weights + step * direction
        if promised < (TRUSTED_TOLERANCE if abs(step - 1) < TRUSTED_ERROR else TOLERANCE):
            break
    return weights


def _folded(fit: Rows, weights: Weights) -> tuple[Float[Tensor, " feature"], Float[Tensor, ""]]:
    """The same function of uncentred activations, which need no copy."""
    slopes = fit.whitening.matrix @ weights[1:]
    return slopes, weights[0] - fit.whitening.mean @ slopes


def _gradient(fit: Rows, weights: Weights, targets: Float[Tensor, " row"]) -> Weights:
    slopes, offset = _folded(fit, weights)
    errors = offset - targets
    size = chunk_rows(2 * len(slopes), slopes.device)
    chunks = zip(errors.split(size), fit.inputs.split(size), strict=True)
    moments = torch.stack([own.addmv_(chunk, slopes) @ chunk for own, chunk in chunks]).sum(0)
    moments /= len(fit)
    bias = errors.mean()
    return torch.cat([bias[None], (moments - bias * fit.whitening.mean) @ fit.whitening.matrix])
