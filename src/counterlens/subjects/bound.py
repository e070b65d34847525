"""A model bound to a language: strings in; activations and outputs out, a row a token."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int, UInt64
from torch import Tensor

from counterlens.exceptions import InputError
from counterlens.languages.corpus import Corpus
from counterlens.languages.language import Language
from counterlens.languages.text import Text
from counterlens.subjects.backend.base import Backend, Hooks
from counterlens.subjects.card import Card
from counterlens.subjects.readout import Logits, Outputs, Readout
from counterlens.subjects.subject import Subject
from counterlens.tasks import Task

OUTPUTS = "<outputs>"  # stands among hooks' names for what the readout makes of the logits
Indices = Int[np.ndarray, " index"]


class TrainingStrings(NamedTuple):
    """Each is None where it is unknown."""

    hashes: UInt64[np.ndarray, " string"] | None
    longest: int | None


@dataclass(frozen=True, eq=False)
class BoundModel:
    """Made by `bind`, and good inside its block."""

    name: str
    subject: Subject
    card: Card | None
    backend: Backend
    language: Language | Text
    ids: Int[np.ndarray, " symbol"]
    """A token id for each symbol and then, if the model has one, for padding."""
    prefix: tuple[int, ...]
    suffix: tuple[int, ...]
    """As the model is given it. A language model only predicts its end token."""
    readout: Readout

    @property
    def task(self) -> Task | None:
        return self.readout.task

    @property
    def answers_per_string(self) -> bool:
        return self.task is not None and self.task.per_string

    @cached_property
    def max_len(self) -> int | None:
        context = self.backend.longest_run()
        return None if context is None else context - len(self.prefix) - len(self.suffix)

    @property
    def device(self) -> torch.device:
        """Where activations are kept and probes are fitted, which takes float64."""
        device = self.backend.device
        return torch.device("cpu") if device.type == "mps" else device

    @cached_property
    def size(self) -> int:
        return sum(weight.numel() for weight in self.backend.module.parameters())

    @cached_property
    def training_strings(self) -> TrainingStrings:
        if self.subject.trained_on is None or isinstance(self.language, Text):
            if self.card is None:
                return TrainingStrings(None, None)
            return TrainingStrings(self.card.trained_on, self.card.history.longest_string)
        # A corpus may hold the empty string, which has no token to judge.
        given = {
            f"trained_on[{index}]": string
            for index, string in enumerate(self.subject.trained_on)
            if not isinstance(string, str) or string.strip()
        }
        if not given:
            return TrainingStrings(np.empty(0, dtype=np.uint64), None)
        corpus = self.language.encode(given.values(), list(given).__getitem__)
        return TrainingStrings(corpus.hashes, int(corpus.lengths.max()))

    def hooks(self, patterns: Sequence[str] | None, *, edited: bool = False) -> list[str]:
        """The hooks that the patterns name, or else the Subject's, or else the model's usual."""
        backend = self.backend
        if not (patterns := patterns or self.subject.hooks):
            return backend.default_edited_hooks() if edited else backend.default_hooks()
        try:
            return backend.resolve_hooks(patterns)
        except InputError as error:
            raise InputError(f"the model {self.name!r}: {error}") from None

    def width(self, hook: str) -> int:
        if hook == OUTPUTS:
            logits = torch.zeros(2, 3, self.backend.logits_shape[-1], device=self.backend.device)
            return self.readout.outputs(logits[:, :1] if self.answers_per_string else logits).shape[
                -1
            ]
        return int(np.prod(self.backend.shapes[hook]))

    def tokens(self, corpus: Corpus) -> tuple[Int[Tensor, "string token"], Indices]:
        """Each string's ids, with prefix and suffix, filled out on the right; and its length."""
        first, ends = len(self.prefix), len(self.prefix) + corpus.lengths
        lengths = ends + len(self.suffix)
        tokens = np.full((len(corpus), lengths.max()), self.ids[0], dtype=np.int64)
        tokens[:, :first] = self.prefix
        tokens[corpus.owners, first + corpus.positions] = self.ids[corpus.symbols]
        for place, token in enumerate(self.suffix):
            tokens[np.arange(len(corpus)), ends + place] = token
        return torch.from_numpy(tokens).to(self.backend.device), lengths

    def outputs(self, logits: Logits, lengths: Indices) -> Outputs:
        """For every token after the prefix. `lengths` are those that `tokens` gave."""
        if not self.answers_per_string:
            return self.readout.outputs(logits[:, len(self.prefix) :].float())
        if logits.ndim == 3:
            logits = logits[np.arange(len(logits)), self.subject.answer_at % lengths]
        answer = self.readout.outputs(logits.reshape(len(logits), 1, -1).float())
        return answer.expand(-1, int(lengths.max()) - len(self.prefix), -1)

    def collect(
        self,
        corpus: Corpus,
        hooks: Sequence[str],
        rows: Indices | None = None,
        edits: Callable[[Indices], Hooks] = lambda strings: (),
    ) -> dict[str, Float[Tensor, "row feature"]]:
        """What each of `hooks`, which are in running order, holds at these distinct rows.

        Only strings that have such a row are run, and only as far as the last hook. `edits` gives
        the hooks to attach while a batch of strings runs.
        """
        rows = np.arange(len(corpus.symbols)) if rows is None else rows
        places = np.full(len(corpus.symbols), -1)
        places[rows] = np.arange(len(rows))
        strings = np.unique(corpus.owners[rows])
        found = {h: torch.empty(len(rows), self.width(h), device=self.device) for h in hooks}
        framed = corpus.lengths[strings] + len(self.prefix) + len(self.suffix)
        for batch in self.backend.batches(framed, logits=OUTPUTS in hooks):
            chosen = corpus.select(strings[batch])
            tokens, lengths = self.tokens(chosen)
            targets = places[corpus.rows_of(strings[batch])]
            wanted = targets >= 0
            at = chosen.owners[wanted], chosen.positions[wanted], targets[wanted]
            copy = partial(_copy_rows, torch.from_numpy(np.stack(at)))
            watchers: Hooks = [
                (h, partial(copy, found[h], len(self.prefix))) for h in hooks if h != OUTPUTS
            ]
            attached = [*edits(strings[batch]), *watchers]
            if OUTPUTS in hooks:
                copy(found[OUTPUTS], 0, self.outputs(self.backend.run(tokens, attached), lengths))
            else:
                self.backend.watch(tokens, attached)
        for hook in hooks:
            if hook != OUTPUTS and not found[hook].sum().isfinite():
                raise InputError(f"the model {self.name!r} has NaN or infinity at {hook}")
        return found


def _copy_rows(places: Int[Tensor, "3 row"], into: Tensor, offset: int, values: Tensor) -> None:
    strings, positions, targets = places
    taken = values[strings, positions + offset].reshape(len(targets), -1)
    into.index_copy_(0, targets.to(into.device), taken.to(into.device).float())
