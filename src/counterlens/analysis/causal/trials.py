"""One causal test: the edits that it makes at a hook, and what their effect means."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.analysis.causal.dependence import NEAR_CHANCE, Dependence
from counterlens.analysis.causal.editor import PLACEBOS, Editor
from counterlens.analysis.causal.effect import Effect
from counterlens.analysis.causal.following import Following
from counterlens.analysis.causal.pairs import MIN_STRINGS
from counterlens.analysis.causal.sample import EditSample
from counterlens.analysis.recognition import right_at
from counterlens.analysis.split import Indices
from counterlens.options import CausalTarget, Method
from counterlens.results.verdicts import CLEAR_EFFECT
from counterlens.subjects.backend.rerun import Rerun
from counterlens.subjects.recording import Values

_MOST_SPILL = 0.5
_HARDLY_DEPENDS, _CLEARLY_DEPENDS = 0.25, 0.6  # on the scale of `natural_change`
_MOSTLY_RIGHT = 0.9
_MARGINS = {"steer": 0.25, "swap": 0.25, "erase": 0.1}  # of `low` over `placebo`
_TOO_FEW = (
    f"Fewer than {MIN_STRINGS} strings can be paired with one that has the same token and "
    "position, and another value; give more strings, or longer ones."
)


@dataclass(frozen=True)
class Verdict:
    used: bool | None
    reason: str = ""


@dataclass(frozen=True, eq=False)
class Trial(ABC):
    counter: int
    target: CausalTarget
    method: Method
    sample: EditSample
    following: Following | None
    """None where no pairs were found, or none are needed."""

    @abstractmethod
    def measure(self, hook: str, editor: Editor, tried: Values, rerun: Rerun) -> Effect: ...

    @property
    @abstractmethod
    def rows(self) -> int: ...

    @property
    def natural_change(self) -> float:
        return self.following.natural_change if self.following else np.nan

    @cached_property
    def foregone(self) -> Verdict | None:
        """The verdict at every hook, where it is clear before any edit."""
        if not self.following:
            return Verdict(None, _TOO_FEW)
        if np.isnan(self.natural_change):
            return Verdict(
                None,
                "In these strings, no change that can be tested alters what may follow; give more "
                "strings, or longer ones.",
            )
        if self.natural_change < _HARDLY_DEPENDS and not self._answers_rightly:
            return Verdict(False, "The output hardly depends on it.")
        return None

    def verdict(self, effect: Effect, hook: str) -> Verdict:
        backend = self.sample.model.backend
        if backend.answer_is_computed(hook):
            return Verdict(
                None, "The answer is already computed at this hook; edit an earlier one."
            )
        if self.target == "depth" and self.method != "steer" and self.following:
            return Verdict(
                None, f"A model that holds only “not zero” passes {self.method} too; use steer."
            )
        if np.isnan(effect.low):
            return Verdict(None, _TOO_FEW)
        if self.natural_change < _CLEARLY_DEPENDS and not self._answers_rightly:
            return Verdict(
                None,
                "The output depends on it only weakly, as a random network's can; give a readout "
                "under which the model is right, or examine one that performs the task.",
            )
        margin, is_clean = _MARGINS[self.method], effect.spill <= _MOST_SPILL
        if is_clean and effect.low > effect.placebo + margin:
            return Verdict(True)
        if is_clean and effect.low > CLEAR_EFFECT:
            return Verdict(
                None,
                "The edit moves the output, but random edits of its size do nearly as much; "
                "a wider model, or a hook nearer the output, may tell them apart.",
            )
        if why_partial := backend.edit_is_partial(hook):
            return Verdict(None, f"The edit failed, which shows nothing here: {why_partial}.")
        return Verdict(False)

    @cached_property
    def _answers_rightly(self) -> bool:
        """Whether the answers change where they should, however small the logits behind them."""
        if not (self.following and self.sample.model.task):
            return False
        pairs = self.following.pairs
        matter = pairs.matters[pairs.groups]
        rows = self.sample.tried_rows[np.concatenate([pairs.rows[matter], pairs.donors[matter]])]
        return bool(right_at(self.sample.examinee, rows).mean() >= _MOSTLY_RIGHT)


class AtOneToken(Trial):
    """`steer` or `swap`, read at the token that is edited."""

    @property
    def rows(self) -> int:
        return len(self.following.pairs.rows) if self.following else 0

    def measure(self, hook: str, editor: Editor, tried: Values, rerun: Rerun) -> Effect:
        assert self.following
        pairs, trace, model = self.following.pairs, self.sample.tried, self.sample.model
        strata = self._strata(editor)
        if self.target == "top":
            edit = editor.replace_top(pairs.before, pairs.after)
        elif self.method == "steer":
            edit = editor.steer(self.counter, self.target, strata, pairs.after - pairs.before)
        else:
            edit = editor.swap(
                self.counter, self.target, strata, tried[pairs.donors] - tried[pairs.rows]
            )
        # One random direction stands in for the counter's, so it is added and taken away in turn.
        sizes = edit.norm(dim=1) * torch.from_numpy(np.sign(pairs.after - pairs.before))
        deltas = torch.cat(
            [edit, _placebo(sizes[:, None], self.following.turns, editor, self.sample)]
        )
        rows = np.tile(pairs.rows, 2)
        places = trace.corpus.positions[rows] + len(model.prefix)
        outputs = torch.empty(len(rows), self.sample.outputs.shape[1])
        for sites, logits in rerun.at_tokens(hook, trace.corpus.owners[rows], places, deltas):
            outputs[sites] = model.readout.outputs(logits.float())[:, 0].cpu()
        return self.following.effect(*outputs.chunk(2))

    def _strata(self, editor: Editor) -> Indices:
        assert self.following
        return editor.design.strata_of(self.sample.tried)[self.following.pairs.rows]


@dataclass(frozen=True, eq=False)
class Everywhere(Trial):
    """`erase`, at every token at once."""

    dependence: Dependence

    @property
    def rows(self) -> int:
        return len(self.dependence.clean)

    @cached_property
    def foregone(self) -> Verdict | None:
        if not self.dependence.by_accuracy(self.target):
            return super().foregone
        if self.sample.model.task is None:
            return Verdict(None, "This test needs to know when the model is right; give a readout.")
        if self.sample.n_erased < 3 * MIN_STRINGS:
            return Verdict(None, "There are too few held-out strings to erase it from; give more.")
        if not self.dependence.above_chance(self.target) >= NEAR_CHANCE:
            return Verdict(
                None,
                "The model is near chance, so it has no accuracy to lose; check its readout, or "
                "train it further.",
            )
        return None

    def measure(self, hook: str, editor: Editor, tried: Values, rerun: Rerun) -> Effect:
        model, trace, design = self.sample.model, self.dependence.trace, editor.design
        corpus = trace.corpus
        eraser = editor.eraser(
            design.concept(self.counter, self.target, from_the_right=not model.backend.causal)
        )
        if not len(eraser.write):
            return Effect(0, 0, 0, 0, 0)
        edit = editor.erase(eraser, design.cells_of(trace), tried[: self.rows])
        placebo = _placebo(edit @ eraser.write.T, corpus.owners % PLACEBOS, editor, self.sample)
        deltas = torch.zeros(2, len(corpus), rerun.tokens.shape[1], editor.width)
        deltas[:, corpus.owners, corpus.positions + len(model.prefix)] = torch.stack(
            [edit, placebo]
        )
        strings = np.tile(np.arange(len(corpus)), 2)
        outputs = torch.zeros(len(strings), deltas.shape[2], self.dependence.clean.shape[1])
        for runs, logits in rerun.everywhere(hook, strings, deltas.flatten(0, 1)):
            found = model.outputs(logits, rerun.lengths[strings[runs]])
            outputs[runs, : found.shape[1]] = found.cpu()
        edited, random = (half[corpus.owners, corpus.positions] for half in outputs.chunk(2))
        lost = self.dependence.lost
        return Effect(
            *lost(edited, self.counter, self.target),
            placebo=lost(random, self.counter, self.target)[0],
            spill=self.dependence.spill(edited, self.counter),
        )


def _placebo(
    coordinates: Float[Tensor, "row rank"], turns: Indices, editor: Editor, sample: EditSample
) -> Values:
    """The edit's coordinates, in the random basis whose turn it is."""
    bases = editor.random_bases(coordinates.shape[1], sample.examinee.seed)
    placebo = torch.empty(len(turns), editor.width)
    for turn, basis in enumerate(bases):
        placebo[turns == turn] = coordinates[turns == turn].float() @ basis
    return placebo
