"""The rows that probes are fitted on, and what every probe of the same rows can share."""

from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from counterlens.exceptions import InputError
from counterlens.probes.whitening import Whitening, chunk_rows, whiten

# Rows count as copies when four random whitened coordinates agree to one part in this many.
COPY_PRECISION = 2**13
COPY_SAMPLE_ROWS = 32_768
# Merging has a cost of its own, so it needs fewer than this share of the sample to be distinct.
COPY_WORTHWHILE = 0.6


@dataclass(frozen=True, eq=False)
class ProbeData:
    """Activations with one column of labels for each probe."""

    inputs: Float[Tensor, "row feature"]
    labels: Shaped[Tensor, "row column"]
    _shared: dict[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.inputs.ndim != 2 or self.labels.ndim != 2 or len(self.inputs) != len(self.labels):
            raise InputError(
                f"inputs of shape {tuple(self.inputs.shape)} and labels of shape "
                f"{tuple(self.labels.shape)} are not [row, feature] and [row, column]"
            )

    def __len__(self) -> int:
        return len(self.inputs)

    def with_labels(self, labels: Shaped[Tensor, "row column"]) -> "ProbeData":
        """The same activations, and the work already done on them, under other labels."""
        return ProbeData(self.inputs, labels, self._shared)

    def centred(self, rows: Int[Tensor, " chosen"]) -> Float[Tensor, "chosen feature"]:
        return self.inputs.index_select(0, rows).sub_(self.whitening.mean)

    def project(
        self, rows: Int[Tensor, " chosen"], basis: Float[Tensor, "feature axis"]
    ) -> Float[Tensor, "chosen axis"]:
        chunks = rows.split(chunk_rows(len(basis), rows.device))
        return torch.cat([self.centred(chunk) @ basis for chunk in chunks])

    @property
    def whitening(self) -> Whitening:
        if "whitening" not in self._shared:
            self._shared["whitening"] = whiten(self.inputs)
        return self._shared["whitening"]

    @property
    def originals(self) -> Int[Tensor, " row"] | None:
        """For each row, the first row with the same activations; None if few rows repeat."""
        if "originals" not in self._shared:
            self._shared["originals"] = _originals(self.inputs, self.whitening)
        return self._shared["originals"]


def _originals(
    inputs: Float[Tensor, "row feature"], whitening: Whitening
) -> Int[Tensor, " row"] | None:
    sample = _fingerprints(inputs[:COPY_SAMPLE_ROWS], whitening)
    if len(sample.unique()) > COPY_WORTHWHILE * len(sample):
        return None
    distinct, group = _fingerprints(inputs, whitening).unique(return_inverse=True)
    rows = torch.arange(len(inputs), device=inputs.device)
    first = torch.empty_like(distinct).scatter_reduce_(0, group, rows, "amin", include_self=False)
    return first[group]


def _fingerprints(
    inputs: Float[Tensor, "row feature"], whitening: Whitening
) -> Int[Tensor, " row"]:
    generator = torch.Generator().manual_seed(0)
    mixing = torch.randn(whitening.rank, 4, generator=generator).to(inputs.device)
    projection = whitening.matrix @ (mixing * COPY_PRECISION / max(whitening.rank, 1) ** 0.5)
    multipliers = torch.randint(2**62, (4, 1), generator=generator).to(inputs.device)
    return torch.cat(
        [
            ((projection.T @ (chunk - whitening.mean).T).round_().long() * multipliers).sum(0)
            for chunk in inputs.split(chunk_rows(inputs.shape[1], inputs.device))
        ]
    )
