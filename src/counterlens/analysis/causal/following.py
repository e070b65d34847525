"""Does the output follow an edit as it follows the counter itself?

For each group of pairs, N is the mean natural change in the outputs and E the mean change that the
edit makes. The effect is 1 − Σ‖E − N‖² ÷ Σ‖N‖² over the groups: 1 where the edit does just what a
real change does, and 0 where it does nothing. Groups with N = 0 count too, since they must stay.
"""

from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.analysis.causal.editor import PLACEBOS
from counterlens.analysis.causal.effect import Effect, by_block, jackknife
from counterlens.analysis.causal.pairs import Pairs
from counterlens.analysis.causal.sample import EditSample

_LEAST_CHANGE = 0.02  # in a probability, for it to count as a change at all


class Following:
    def __init__(self, pairs: Pairs, sample: EditSample) -> None:
        self.pairs, task = pairs, sample.model.task
        self._numeric = task is not None and task.numeric
        self._strings = strings = sample.tried.corpus.owners[pairs.rows]
        self._counts = by_block(strings, torch.ones(len(strings), 1), pairs.groups)
        self._natural_sums = by_block(strings, pairs.natural, pairs.groups)
        self._natural = self._natural_sums.sum(0) / self._counts.sum(0)
        # Within a group, pairs take the placebo directions in turn.
        self.turns = (
            np.arange(len(strings)) - np.searchsorted(pairs.groups, pairs.groups)
        ) % PLACEBOS

    @cached_property
    def natural_change(self) -> float:
        """How far the output depends on the counter, where the language says that it should.

        It is the largest share of itself by which a probability moves: 1 for one that falls to
        nothing. For a number, it is the share of the true change.
        """
        pairs, size = self.pairs, self._natural.abs()
        if self._numeric:
            steps = torch.from_numpy(np.abs(pairs.after - pairs.before)).float()[:, None]
            scale = self._mean(steps)
        else:
            before = self._mean(pairs.clean)
            scale, size = before.maximum(before + self._natural), size * (size >= _LEAST_CHANGE)
        shares = (size / scale.clamp(min=1e-12))[torch.from_numpy(pairs.matters.copy())]
        return min(float(shares.max()), 1.0) if shares.numel() else np.nan

    def effect(
        self, edited: Float[Tensor, "pair output"], placebo: Float[Tensor, "pair output"]
    ) -> Effect:
        changes, random = self._changes(edited), self._changes(placebo)
        sums = by_block(self._strings, changes, self.pairs.groups)
        measured = jackknife(
            lambda e, n, count: _followed(e / count.clamp(min=1), n / count.clamp(min=1)),
            sums,
            self._natural_sums,
            self._counts,
        )
        # Each direction is scored alone: together, ten that each move some rows would look like one
        # that moves all of them part of the way.
        by_turn = by_block(self.turns, random, self.pairs.groups)[:PLACEBOS]
        counts = by_block(self.turns, torch.ones(len(random), 1), self.pairs.groups)[:PLACEBOS]
        placebos = _followed(by_turn / counts.clamp(min=1), self._natural[None]).clamp(0, 1)
        strayed = (self._mean(changes) - self._natural).norm(dim=1)[
            torch.from_numpy(~self.pairs.matters)
        ]
        spill = float(strayed.max() / self._natural.norm(dim=1).max()) if len(strayed) else 0.0
        return Effect(*measured, float(placebos.mean()), min(spill, 1.0))

    def _changes(self, outputs: Tensor) -> Tensor:
        merging = self.pairs.merging
        return (outputs if merging is None else outputs @ merging) - self.pairs.clean

    def _mean(self, values: Float[Tensor, "pair output"]) -> Float[Tensor, "group output"]:
        return by_block(self._strings, values, self.pairs.groups).sum(0) / self._counts.sum(0)


def _followed(
    edited: Float[Tensor, "sample group output"], natural: Tensor
) -> Float[Tensor, " sample"]:
    return 1 - (edited - natural).square().sum((1, 2)) / natural.square().sum((1, 2))
