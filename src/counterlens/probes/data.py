"""The rows that probes are fitted on, and the work that every probe of the same rows can share."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from counterlens.exceptions import InputError
from counterlens.probes.whitening import Whitening, chunk_rows, chunks, whiten

# Rows count as copies when four random whitened coordinates agree to one part in this many.
COPY_PRECISION = 2**13
COPY_SAMPLE_ROWS = 8192
# Merging has a cost of its own, so it needs fewer than this share of the sample to be distinct.
COPY_WORTHWHILE = 0.6
# With fewer rows than this to a direction, any probe may overfit.
SCARCE_ROWS = 50

Outcome = TypeVar("Outcome")


@dataclass(frozen=True, eq=False)
class ProbeData:
    """Activations, with a column of labels for each probe. The rows may come in any order."""

    inputs: Float[Tensor, "row feature"]
    labels: Shaped[Tensor, "row column"]
    _shared: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.inputs.ndim != 2 or self.labels.ndim != 2 or len(self.inputs) != len(self.labels):
            raise InputError(
                f"inputs of shape {tuple(self.inputs.shape)} and labels of shape "
                f"{tuple(self.labels.shape)} are not [row, feature] and [row, column]"
            )
        object.__setattr__(self, "inputs", self.inputs.detach().float())

    def __len__(self) -> int:
        return len(self.inputs)

    def with_labels(self, labels: Shaped[Tensor, "row column"]) -> "ProbeData":
        """The same activations, and the work already done on them, under other labels."""
        return ProbeData(self.inputs, labels, self._shared)

    def remembered(self, key: Hashable, work: Callable[[], Outcome]) -> Outcome:
        """`work()`, done once for these activations under all of their labels."""
        if key not in self._shared:
            self._shared[key] = work()
        return self._shared[key]

    @property
    def whitening(self) -> Whitening:
        return self.remembered("whitening", lambda: whiten(self.inputs))

    @property
    def scarce(self) -> bool:
        return len(self) < SCARCE_ROWS * self.whitening.rank

    @property
    def originals(self) -> Int[Tensor, " row"] | None:
        """For each row, the first row with the same activations; None if few rows repeat."""
        return self.remembered("originals", lambda: _originals(self.inputs, self.whitening))

    def centred(self, rows: Int[Tensor, " chosen"]) -> Float[Tensor, "chosen feature"]:
        return self.inputs.index_select(0, rows).sub_(self.whitening.mean)

    def centred_chunks(self) -> Iterator[tuple[slice, Float[Tensor, "chunk feature"]]]:
        """All rows in float64, a slice at a time, for sums that whitening will magnify."""
        size = chunk_rows(self.inputs.shape[1], self.inputs.device)
        mean = self.whitening.mean.double()
        for first in range(0, len(self), size):
            rows = slice(first, first + size)
            yield rows, self.inputs[rows].double().sub_(mean)


def _originals(
    inputs: Float[Tensor, "row feature"], whitening: Whitening
) -> Int[Tensor, " row"] | None:
    generator = torch.Generator().manual_seed(0)
    mixing = torch.randn(whitening.rank, 4, generator=generator, dtype=torch.float64)
    mixing *= COPY_PRECISION / whitening.rank**0.5
    projection = (whitening.matrix @ mixing.to(inputs.device)).float().T
    multipliers = torch.randint(2**62, (4, 1), generator=generator).to(inputs.device)

    def fingerprints(rows: Tensor) -> Tensor:
        coordinates = [projection @ (chunk - whitening.mean).T for chunk in chunks(rows)]
        return (torch.cat(coordinates, 1).round_().long() * multipliers).sum(0)

    distinct, group = fingerprints(inputs[:COPY_SAMPLE_ROWS]).unique(return_inverse=True)
    if len(distinct) > COPY_WORTHWHILE * len(group):
        return None
    if len(group) < len(inputs):
        distinct, group = fingerprints(inputs).unique(return_inverse=True)
    rows = torch.arange(len(inputs), device=inputs.device)
    first = torch.empty_like(distinct).scatter_reduce_(0, group, rows, "amin", include_self=False)
    return first[group]
