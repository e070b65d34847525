"""How much of what a model does with a target is lost, when it is damaged at every token.

Where the output should show the target, what counts is its dependence on it: the regression of
the outputs on the target, within a token and position. Where it should not, as with an answer for
the whole string, what counts is the accuracy above chance. Both are sums over rows.
"""

from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.analysis.causal.design import Design
from counterlens.analysis.causal.effect import by_block, jackknife
from counterlens.analysis.causal.sample import EditSample
from counterlens.analysis.recognition import task_of
from counterlens.options import CausalTarget

Outputs = Float[Tensor, "row output"]
NEAR_CHANCE = 0.2  # of the way from chance to perfect: a balanced accuracy of .6


class Dependence:
    """On the first `n_erased` of the tried strings."""

    def __init__(self, sample: EditSample, design: Design) -> None:
        self._sample, self._design = sample, design
        self.trace, rows = sample.first_tried(sample.n_erased)
        self.clean = sample.outputs[rows]
        self._cells = torch.from_numpy(design.cells_of(self.trace))

    def by_accuracy(self, target: CausalTarget) -> bool:
        return target == "distance" or self._sample.model.answers_per_string

    def lost(
        self, outputs: Outputs, counter: int, target: CausalTarget
    ) -> tuple[float, float, float]:
        """The share lost, with its interval."""
        owners = self.trace.corpus.owners
        sums = (
            by_block(owners, self._terms(each, counter, target)) for each in (outputs, self.clean)
        )
        return jackknife(lambda damaged, clean: 1 - damaged / clean, *sums)

    def spill(self, outputs: Outputs, counter: int) -> float:
        """The share that the other counters lose, together."""
        others = torch.from_numpy(~self._design.linked[counter])
        if self._sample.model.answers_per_string or not others.any():
            return 0.0
        weights, slopes = self._flag_weights[:, others], self._flag_slopes[others]
        kept = (weights.T @ outputs * slopes).sum() / slopes.square().sum()
        return float((1 - kept).nan_to_num(0).clamp(0, 1))

    def above_chance(self, target: CausalTarget) -> float:
        """The undamaged model's accuracy, from 0 at chance to 1."""
        return float(self._terms(self.clean, 0, target).sum())

    def right(self, outputs: Outputs) -> Float[Tensor, " row"]:
        return task_of(self._sample.model)[0].right(outputs, self._answers).float()

    def _terms(self, outputs: Outputs, counter: int, target: CausalTarget) -> Float[Tensor, " row"]:
        if self._sample.model.answers_per_string:
            members = self._answers[:, 0]
            first = torch.from_numpy(self.trace.corpus.positions == 0)
            # Members and others weigh the same, so that chance is a half.
            return (
                (self.right(outputs) - 0.5) * first / members[first].bincount(minlength=2)[members]
            )
        if target == "distance":
            assert self.trace.distance is not None
            looks_back = torch.from_numpy(self.trace.distance > 0)
            return self.right(outputs) * looks_back / looks_back.sum()
        if target == "top":
            assert self.trace.top is not None
            kinds = torch.from_numpy(self.trace.top[:, None] == np.unique(self.trace.top))
            weights = self._regression_weights(kinds)[:, 1:]
            weights = weights - weights.mean(1, keepdim=True)  # one kind against another
            slopes = weights.T @ self.clean
        else:
            own = torch.from_numpy(self._design.linked[counter])
            weights, slopes = self._flag_weights[:, own], self._flag_slopes[own]
        return ((outputs - self._cell_means(self.clean)) @ slopes.T * weights).sum(1)

    @cached_property
    def _answers(self) -> Tensor:
        sample = self._sample
        task, language = task_of(sample.model)
        plain = sample.original.trace.select(sample.tried_strings[: sample.n_erased])
        answers = task.answers(language, plain)
        if task.per_string:  # the edited strings have their start and end tokens as rows
            answers = answers[plain.corpus.starts][self.trace.corpus.owners]
        return torch.from_numpy(answers)

    @cached_property
    def _flag_weights(self) -> Float[Tensor, "row counter"]:
        return self._regression_weights(torch.from_numpy(self.trace.counters != 0))

    @cached_property
    def _flag_slopes(self) -> Float[Tensor, "counter output"]:
        return self._flag_weights.T @ self.clean

    def _regression_weights(self, regressors: Tensor) -> Float[Tensor, "row regressor"]:
        """W such that W'y is the slopes of y on the regressors, within cells."""
        centred = regressors.double() - self._cell_means(regressors.double())
        return (centred @ torch.linalg.pinv(centred.T @ centred, hermitian=True, atol=1e-6)).float()

    def _cell_means(self, values: Tensor) -> Tensor:
        sums = values.new_zeros(len(self._design.sizes), values.shape[1]).index_add_(
            0, self._cells, values
        )
        return sums[self._cells] / self._cells.bincount()[self._cells, None]
