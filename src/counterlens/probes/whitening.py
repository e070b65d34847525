"""The change of basis that gives activations unit variance and drops what is only rounding."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from counterlens.exceptions import InputError

# A direction is rounding error if it varies less than this share of its coordinates' size.
RESOLUTION = 3e-6
SAMPLE_ROWS = 16_384
SAMPLE_ROWS_PER_FEATURE = 16


def chunk_rows(width: int, device: torch.device) -> int:
    """How many rows to handle at once: enough to hide a call's overhead, few enough for a cache."""
    return max(512, (2**19 if device.type == "cpu" else 2**24) // width)


@dataclass(frozen=True)
class Whitening:
    mean: Float[Tensor, " feature"]
    matrix: Float[Tensor, "feature rank"]
    """Columns run from the direction of most variance to that of least."""
    sample: Int[Tensor, " sampled"]
    """The rows that it was estimated on."""

    @property
    def rank(self) -> int:
        return self.matrix.shape[1]

    @property
    def raw_penalty(self) -> Float[Tensor, " rank"]:
        """What a ridge on the unwhitened weights charges each axis, relative to the median."""
        sizes = self.matrix.square().sum(0)
        return sizes / sizes.median()


def whiten(inputs: Float[Tensor, "row feature"]) -> Whitening:
    """Estimated on the first rows, so a preconditioner: the solvers go on to use every row."""
    sample = _sample(inputs)
    chunks = sample.split(chunk_rows(inputs.shape[1], inputs.device))
    total = torch.stack([inputs.index_select(0, rows).double().sum(0) for rows in chunks]).sum(0)
    mean = total / len(sample)
    covariance = mean.new_zeros(len(mean), len(mean))
    for rows in chunks:
        centred = inputs.index_select(0, rows).double().sub_(mean)
        covariance.addmm_(centred.T, centred, alpha=1 / len(sample))

    # A coordinate carries its own rounding, and what leaks in from the largest of the others.
    variance = covariance.diagonal()
    noise = RESOLUTION * (variance.max() + mean**2 / 16).sqrt()
    live = (variance > noise**2).nonzero()[:, 0]
    values, vectors = torch.linalg.eigh(covariance[live][:, live] / noise[live].outer(noise[live]))
    kept = values > 1
    matrix = mean.new_zeros(len(mean), int(kept.sum()))
    matrix[live] = (vectors[:, kept] / values[kept].sqrt() / noise[live, None]).flip(1)
    return Whitening(mean.float(), matrix.float(), sample)


def _sample(inputs: Float[Tensor, "row feature"]) -> Int[Tensor, " sampled"]:
    """The first rows, and a row for each coordinate that is quiet in them but not later."""
    size = min(len(inputs), max(SAMPLE_ROWS, SAMPLE_ROWS_PER_FEATURE * inputs.shape[1]))
    low, high = _extremes(inputs[:size])
    first = torch.arange(size, device=inputs.device)
    if size == len(inputs):
        return first
    later_low, later_high = _extremes(inputs[size:])
    reach = torch.maximum(later_high - high, low - later_low)
    missed = (reach > 10 * (high - low)) & (reach > 100 * RESOLUTION * (high - low).max())
    rare = [(inputs[:, j] - low[j]).abs().argmax()[None] for j in missed.nonzero()[:, 0].tolist()]
    return torch.cat([first, *rare])


def _extremes(
    inputs: Float[Tensor, "row feature"],
) -> tuple[Float[Tensor, " feature"], Float[Tensor, " feature"]]:
    chunks = inputs.split(chunk_rows(inputs.shape[1], inputs.device))
    lows, highs = zip(*((chunk.amin(0), chunk.amax(0)) for chunk in chunks), strict=True)
    low, high = torch.stack(lows).amin(0), torch.stack(highs).amax(0)
    require_finite(torch.stack([low, high]), "activations")
    return low, high


def require_finite(values: Tensor, what: str) -> None:
    if values.numel() and not torch.stack(values.aminmax()).isfinite().all():
        raise InputError(f"the {what} contain NaN or infinity, so no probe can be fitted to them")
