"""Weighted, labelled rows, and the cross-entropy of a linear classifier on them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float, Int
from torch import Tensor

from counterlens.probes.data import ProbeData
from counterlens.probes.probe import Layer
from counterlens.probes.whitening import chunk_rows

PILOT_ROWS = 4096
PILOT_ROWS_PER_AXIS = 40
ROWS_PER_CLASS = 24
# A sample of up to this many numbers is gathered once; a larger one, a chunk at a time.
GATHERED_SIZE = 2**23
# Logits are in bits, as exp2 is several times faster than exp.
LOG_2 = math.log(2)
# Logits further below the best are raised to this, since subnormal numbers are slow.
LOWEST_LOGIT = -30.0


def pilot_size(fit: ProbeData) -> int:
    return max(PILOT_ROWS, PILOT_ROWS_PER_AXIS * fit.whitening.rank)


@dataclass(frozen=True, eq=False)
class Sample:
    """Some of the rows of `fit`, in order, weighted to stand for all of them."""

    fit: ProbeData
    classes: int
    rows: Int[Tensor, " row"]
    labels: Int[Tensor, " row"]
    weights: Float[Tensor, " row"]

    @classmethod
    def of_all(cls, fit: ProbeData, labels: Int[Tensor, " fit_row"], classes: int) -> "Sample":
        """Every row, with copies that share a label merged into one."""
        if fit.originals is None:
            rows = torch.arange(len(fit), device=labels.device)
            return cls(fit, classes, rows, labels, fit.inputs.new_full((len(fit),), 1 / len(fit)))
        pairs, copies = (fit.originals * classes + labels).unique(return_counts=True)
        return cls(fit, classes, pairs // classes, pairs % classes, copies / len(fit))

    def __len__(self) -> int:
        return len(self.rows)

    def thinned(self, chances: Float[Tensor, " row"], seed: int) -> "Sample":
        """Each row kept with its chance, and reweighted so that the loss stays unbiased."""
        tickets = torch.rand(len(self), generator=torch.Generator().manual_seed(seed))
        kept = (tickets.to(chances.device) < chances).nonzero()[:, 0]
        weights = self.weights[kept] / chances[kept].clamp(max=1)
        return Sample(self.fit, self.classes, self.rows[kept], self.labels[kept], weights)

    def about(self, size: int, seed: int) -> "Sample":
        """Roughly `size` rows, with some of every class. One seed gives nested samples."""
        if len(self) <= 1.5 * size:
            return self
        rare = (ROWS_PER_CLASS / self.labels.bincount())[self.labels]
        return self.thinned(rare.maximum(self.weights * size), seed)

    def loss(self, layer: Layer) -> tuple[float, Layer]:
        """The mean cross-entropy and its gradient."""
        loss = self.weights.new_zeros(())
        weight, bias = map(torch.zeros_like, layer)
        for centred, row_weights, surprise, errors in self._run(layer):
            loss += surprise @ row_weights
            weight.addmm_(errors, centred)
            bias += errors.sum(1)
        return float(loss) * LOG_2, (weight, bias)

    def doubts(self, layer: Layer) -> Float[Tensor, " row"]:
        """The probability that each row gives to wrong classes."""
        return 1 - torch.cat([surprise for _, _, surprise, _ in self._run(layer)]).neg_().exp2_()

    def rivalries(self, layer: Layer) -> Float[Tensor, "label row"]:
        """The curvature of each row's loss between its own class and each other one.

        It is half the rival's weighted probability. Unlike the true curvature, that stays large
        where a row is confidently wrong, so no step is unbounded. It falls only as one over the
        margin, as in Jaakkola and Jordan's bound.
        """
        parts = [
            errors.clamp_(min=0).div_(surprise.mul_(LOG_2).clamp_(min=2))
            for _, _, surprise, errors in self._run(layer)
        ]
        return torch.cat(parts, 1)

    def _run(self, layer: Layer) -> Iterator[tuple[Tensor, Tensor, Tensor, Tensor]]:
        weight, bias = layer[0] / LOG_2, layer[1][:, None] / LOG_2
        labels, weights = self.labels[None].split(self._chunk, 1), self.weights.split(self._chunk)
        for centred, wanted, row_weights in zip(self._centred(), labels, weights, strict=True):
            # Classes run down and rows across, so every reduction is over whole vectors.
            logits = torch.addmm(bias, weight, centred.T)
            logits -= logits.amax(0)
            own = logits.gather(0, wanted)[0]
            errors = logits.clamp_(min=LOWEST_LOGIT).exp2_()
            totals = errors.sum(0)
            errors.mul_(row_weights / totals).scatter_add_(0, wanted, -row_weights[None])
            yield centred, row_weights, totals.log2_() - own, errors

    @property
    def _chunk(self) -> int:
        return chunk_rows(max(self.fit.inputs.shape[1], 3 * self.classes), self.rows.device)

    def _centred(self) -> Iterator[Float[Tensor, "row feature"]]:
        small = len(self) * self.fit.inputs.shape[1] <= GATHERED_SIZE
        return iter(self._gathered) if small else self._gather()

    @cached_property
    def _gathered(self) -> list[Float[Tensor, "row feature"]]:
        return list(self._gather())

    def _gather(self) -> Iterator[Float[Tensor, "row feature"]]:
        return map(self.fit.centred, self.rows.split(self._chunk))
