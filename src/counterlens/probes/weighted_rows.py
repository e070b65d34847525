"""Labelled rows that stand for more rows than they are: merged copies, or a sample."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float, Int
from torch import Tensor

from counterlens.probes.data import ProbeData
from counterlens.probes.probe import Layer
from counterlens.probes.whitening import chunk_rows

# A sample keeps at least about this many rows of each class.
ROWS_PER_CLASS = 24
# Logits further below the best are raised to this, since subnormal numbers are slow.
LOWEST_LOGIT = -20.0


@dataclass(frozen=True, eq=False)
class WeightedRows:
    """Some rows of `data`, each with its class index and the number of rows that it stands for."""

    data: ProbeData
    classes: int
    rows: Int[Tensor, " row"]
    labels: Int[Tensor, " row"]
    weights: Float[Tensor, " row"]

    @classmethod
    def of_each(
        cls, data: ProbeData, labels: Int[Tensor, " data_row"], classes: int
    ) -> "WeightedRows":
        """Every row, standing for itself."""
        rows = torch.arange(len(data), device=labels.device)
        return cls(data, classes, rows, labels, data.inputs.new_ones(len(data)))

    @classmethod
    def merged(
        cls, data: ProbeData, labels: Int[Tensor, " data_row"], classes: int
    ) -> "WeightedRows":
        """Every row, with copies that share a label merged into one."""
        if data.originals is None:
            return cls.of_each(data, labels, classes)
        pairs, copies = (data.originals * classes + labels).unique(return_counts=True)
        return cls(data, classes, pairs // classes, pairs % classes, copies.float())

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def centred(self) -> Float[Tensor, "row feature"]:
        return self.data.centred(self.rows)

    def thinned(self, chances: Float[Tensor, " row"], seed: int) -> "WeightedRows":
        """Each row kept with its chance, and reweighted so that sums over rows stay unbiased.

        With one seed, higher chances keep every row that lower ones kept.
        """
        generator = torch.Generator().manual_seed(seed)
        tickets = torch.rand(len(self), generator=generator, dtype=torch.float32)
        kept = (tickets.to(chances.device) < chances).nonzero()[:, 0]
        weights = self.weights[kept] / chances[kept].clamp(max=1)
        return WeightedRows(self.data, self.classes, self.rows[kept], self.labels[kept], weights)

    def about(self, size: int, seed: int) -> "WeightedRows":
        """Roughly `size` rows, with some of every class."""
        if len(self) <= 1.5 * size:
            return self
        rare = (ROWS_PER_CLASS / self.labels.bincount().float()).take(self.labels)
        return self.thinned(rare.maximum(self.weights * (size / len(self.data))), seed)

    def losses(self, layer: Layer) -> Float[Tensor, " row"]:
        """Each row's cross-entropy, without ever holding the logits of all rows."""
        weight, bias = layer
        size = chunk_rows(max(weight.shape), weight.device)
        return torch.cat(
            [
                softmax_losses(torch.addmm(bias[:, None], weight, self.data.centred(rows).T), y)[1]
                for rows, y in zip(self.rows.split(size), self.labels.split(size), strict=True)
            ]
        )


def softmax_losses(
    logits: Float[Tensor, "label row"], labels: Int[Tensor, " row"]
) -> tuple[Float[Tensor, "label row"], Float[Tensor, " row"]]:
    """The probabilities, written over `logits`, and each row's cross-entropy.

    Classes run down and rows across, so that every reduction adds whole vectors.
    """
    logits -= logits.amax(0)
    own = logits.gather(0, labels[None])[0]
    # On a CPU, exp2 is four times as fast as exp.
    probabilities = logits.clamp_(min=LOWEST_LOGIT).mul_(1 / math.log(2)).exp2_()
    totals = probabilities.sum(0)
    return probabilities.div_(totals), totals.log_().sub_(own)


def evenly_drawn(
    chances: Float[Tensor, " item"], count: int, offset: float = 0.5
) -> Int[Tensor, " count"]:
    """`count` indices in order, each as nearly its share of times as can be.

    The chances are laid end to end, and marked at even spaces from `offset` of a space in.
    """
    ends = chances.cumsum(0, dtype=torch.float64)
    marks = torch.arange(count, device=ends.device, dtype=torch.float64).add_(offset)
    return torch.searchsorted(ends, marks.mul_(ends[-1] / count)).clamp_(max=len(ends) - 1)
