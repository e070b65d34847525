"""The change of basis that gives activations unit variance and drops what is only rounding."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from counterlens.exceptions import InputError

# A direction is rounding error if it varies less than this share of its coordinates' size.
RESOLUTION = 3e-6
SAMPLE_ROWS = 8192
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
    require_finite(inputs, "activations")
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
    rows = [torch.arange(size, device=inputs.device)]
    low, high = inputs[:size].amin(0), inputs[:size].amax(0)
    audible = 100 * RESOLUTION * (high - low).max()
    quiet = high - low <= audible
    if quiet.any():
        chunks = inputs.split(chunk_rows(inputs.shape[1], inputs.device))
        reaches = torch.stack([(chunk - low).abs_().amax(0) for chunk in chunks])
        reach, where = reaches.max(0)
        for column in (quiet & (reach > 2 * audible)).nonzero()[:, 0].tolist():
            index = int(where[column])
            offsets = (chunks[index][:, column] - low[column]).abs()
            rows.append(offsets.argmax()[None] + index * len(chunks[0]))
    return torch.cat(rows)


def require_finite(values: Tensor, what: str) -> None:
    # A sum is the cheapest pass, and only one that overflows needs a second look.
    if not values.sum().isfinite() and not values.isfinite().all():
        raise InputError(f"the {what} contain NaN or infinity, so no probe can be fitted to them")
