"""The batches that a layered probe trains on: whitened, and richest in the rows that need it."""

from collections.abc import Iterator

import torch
from jaxtyping import Float, Shaped
from torch import Tensor

from counterlens.probes.data import ProbeData
from counterlens.probes.discriminant import USUAL_SHRINKAGE, ClassMeans, Discriminant
from counterlens.probes.growing import SAMPLE_TOLERANCE, pilot_of
from counterlens.probes.logistic import Objective
from counterlens.probes.weighted_rows import WeightedRows, evenly_drawn
from counterlens.probes.whitening import chunk_rows, chunks

BATCH, MIN_BATCH = 640, 128
# A row is drawn in proportion to this plus the root of a linear classifier's doubt about it.
SURE_CHANCE = 0.025
# Its weight undoes that chance to this power. Undoing it wholly makes rare draws too loud.
REWEIGHTING = 0.8

Batch = tuple[Float[Tensor, "row input"], Shaped[Tensor, " row"], Float[Tensor, " row"]]


class Batches:
    """Integer `targets` are class indices, and others are standardised values."""

    def __init__(self, fit: ProbeData, targets: Shaped[Tensor, " row"], seed: int) -> None:
        self.size = min(BATCH, max(MIN_BATCH, len(fit) // 16))
        # Whitening makes a faint direction as easy to memorise as a strong one, so where rows are
        # scarce the faint ones are left faint.
        scales = (1 + fit.scarce * USUAL_SHRINKAGE * fit.whitening.raw_penalty).rsqrt()
        self.basis = (fit.whitening.matrix * scales / scales.square().mean().sqrt()).float()
        if targets.is_floating_point():
            # Whitening throws a rare row far out, where one that is never drawn gets a wild answer.
            reach = [
                ((c - fit.whitening.mean) @ self.basis).square_().mean(1)
                for c in chunks(fit.inputs)
            ]
            self.prior, self._needs = targets.new_zeros(1), torch.cat(reach).clamp_(min=1)
        else:
            self.prior = (targets.bincount().float() / len(fit)).log()
            self._needs = _doubts(fit, targets, seed).sqrt_().add_(SURE_CHANCE)

    def draw(
        self, fit: ProbeData, targets: Tensor, steps: int, generator: torch.Generator
    ) -> Iterator[Batch]:
        """Inputs whose first column is 1, their targets, and their weights in the loss."""
        offset = float(torch.rand(1, generator=generator, dtype=torch.float32))
        picks = evenly_drawn(self._needs, steps * self.size, offset)
        drawn, places = picks.unique_consecutive(return_inverse=True)
        inputs = self.basis.new_ones(len(drawn), self.basis.shape[1] + 1)
        chunk = chunk_rows(len(self.basis), drawn.device)
        for rows, part in zip(drawn.split(chunk), inputs.split(chunk), strict=True):
            part[:, 1:] = fit.centred(rows) @ self.basis
        targets, weights = targets.take(drawn), self._needs.take(drawn) ** -REWEIGHTING
        order = torch.randperm(len(places), generator=generator).to(places.device)
        for rows in places.take(order).split(self.size):
            yield inputs.index_select(0, rows), targets.take(rows), weights.take(rows)


def _doubts(fit: ProbeData, labels: Tensor, seed: int) -> Float[Tensor, " row"]:
    """The probability that a roughly fitted linear classifier gives to each row's wrong classes."""
    means = ClassMeans.of(fit, labels)
    rows = WeightedRows.of_each(fit, labels, len(means.counts))
    axes, pilot = Discriminant(fit, means, USUAL_SHRINKAGE), pilot_of(rows, seed)
    objective = Objective(axes, ordered=False)
    _, point = objective.best_multiple(pilot, axes.guess)
    point, _ = objective.minimise(pilot, point, SAMPLE_TOLERANCE)
    return (1 - rows.losses(axes.layer(point)).neg_().exp_()).clamp_(min=0)
