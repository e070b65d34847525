"""The change of basis that gives activations unit variance and drops what is only rounding."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.exceptions import InputError

# A direction is rounding error if it varies less than this share of its coordinates' size.
RESOLUTION = 3e-6
COVARIANCE_BLOCK = 96
# Whatever a model's width, about this many axes carry most of what it knows of a string.
REFERENCE_AXIS = 16


@dataclass(frozen=True)
class Whitening:
    """`(inputs - mean) @ matrix` has the identity for its covariance."""

    mean: Float[Tensor, " feature"]
    matrix: Float[Tensor, "feature rank"]
    """In float64. Its columns are the principal axes, from the most variance to the least."""
    inverse: Float[Tensor, "feature rank"]
    """Takes weights on the activations to weights on the whitened axes."""
    raw_penalty: Float[Tensor, " rank"]
    """What a ridge on the unwhitened weights charges each axis: one over its variance, scaled so
    that axis `REFERENCE_AXIS` costs 1, or the median axis if there are few."""

    @property
    def rank(self) -> int:
        return self.matrix.shape[1]


def whiten(inputs: Float[Tensor, "row feature"]) -> Whitening:
    """Computed in float64, since a counter may lie along a direction 100,000 times fainter than
    the strongest, and a covariance squares that ratio."""
    require_finite(inputs, "activations")
    # Many of a compiled model's coordinates are constant, and leaving them out saves most work.
    moves = torch.stack([(chunk - inputs[0]).abs_().sum(0) for chunk in chunks(inputs)])
    varying = moves.any(0).nonzero()[:, 0]
    mean = inputs[0].to(torch.float64, copy=True)
    mean[varying], covariance = _mean_and_covariance(inputs, varying)

    matrix = inverse = mean.new_zeros(len(mean), 0)
    if len(varying):
        # A coordinate carries its own rounding, and what leaks in from the largest of the others.
        noise = RESOLUTION * (covariance.diagonal().max() + mean[varying] ** 2 / 16).sqrt()
        variances, axes = torch.linalg.eigh(covariance / noise.outer(noise))
        kept = variances > 1
        axes, spreads = axes[:, kept].flip(1), variances[kept].flip(0).sqrt() * noise[:, None]
        matrix, inverse = mean.new_zeros(2, len(mean), axes.shape[1])
        matrix[varying], inverse[varying] = axes / spreads, axes * spreads
    sizes = matrix.square().sum(0)
    return Whitening(mean.float(), matrix, inverse, sizes / sizes[: 2 * REFERENCE_AXIS].median())


def _mean_and_covariance(inputs: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Only the covariance's lower triangle is filled, which is all that `eigh` reads."""
    width = len(columns)
    origin = inputs[0, columns].double()  # near the mean, so that little cancels below
    total, products = origin.new_zeros(width), origin.new_zeros(width, width)
    for chunk in chunks(inputs):
        shifted = chunk if width == chunk.shape[1] else chunk.index_select(1, columns)
        shifted = shifted.to(torch.float64, copy=True).sub_(origin)
        total += shifted.sum(0)
        for first in range(0, width, COVARIANCE_BLOCK):
            block = slice(first, first + COVARIANCE_BLOCK)
            products[first:, block].addmm_(shifted[:, first:].T, shifted[:, block])
    offset = total / len(inputs)
    return origin + offset, products / len(inputs) - offset.outer(offset)


def chunk_rows(width: int, device: torch.device) -> int:
    """How many rows to handle at once: enough to hide a call's overhead, few enough for a cache."""
    return max(512, (2**17 if device.type == "cpu" else 2**24) // max(width, 1))


def chunks(inputs: Float[Tensor, "row feature"]) -> Iterator[Float[Tensor, "chunk feature"]]:
    return iter(inputs.split(chunk_rows(inputs.shape[1], inputs.device)))


def require_finite(values: Tensor, what: str) -> None:
    # A sum is the cheapest pass, and only one that overflows needs a second look.
    if not values.sum().isfinite() and not values.isfinite().all():
        raise InputError(f"the {what} contain NaN or infinity, so no probe can be fitted to them")
