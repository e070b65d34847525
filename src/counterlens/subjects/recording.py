"""One model's activations on one corpus, computed when first asked for and then shared.

Recognition, probes, edits and heads all read from here, so that a string is run once. A causal
model's rows are kept by prefix: what several strings share is held once, and a string that only
begins another is not run at all.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.languages.corpus import Corpus
from counterlens.subjects.bound import OUTPUTS, BoundModel, Indices

Values = Float[Tensor, "row feature"]
_HELD_NUMBERS = 200_000_000  # 800 MB, unless a single hook takes more


class _Held(NamedTuple):
    slots: Indices  # for each key its row of `values`, or -1
    values: Values


class Recording:
    def __init__(self, model: BoundModel, corpus: Corpus) -> None:
        self.model, self.corpus = model, corpus
        by_prefix = model.backend.causal and not model.answers_per_string
        self._keys = corpus.prefix_ids if by_prefix else np.arange(len(corpus.symbols))
        self._held: dict[str, _Held] = {}

    def at(self, rows: Indices, hooks: Sequence[str]) -> Iterator[tuple[str, Values]]:
        """Each hook's values at these rows. Hooks too large to hold together take several runs."""
        widths = {hook: self.model.width(hook) for hook in hooks}
        for group in _groups(widths, _HELD_NUMBERS // max(len(rows), 1)):
            self._record(rows, group)
            for hook in group:
                yield hook, self._read(hook, rows)

    def one(self, rows: Indices, hook: str) -> Values:
        ((_, values),) = self.at(rows, [hook])
        return values

    def expect(self, rows: Indices, hooks: Sequence[str]) -> None:
        """These will be asked for in turn: record them in one run, if they fit together."""
        if len(self.chunks(rows, hooks)) == 1:
            self._record(rows, list(hooks))

    def chunks(self, rows: Indices, hooks: Sequence[str]) -> list[Indices]:
        """The rows in parts so small that one run gives all of the hooks."""
        numbers = len(rows) * sum(map(self.model.width, hooks))
        return np.array_split(rows, max(-(-2 * numbers // _HELD_NUMBERS), 1))

    def forget(self) -> None:
        """Let go of the activations, and keep the outputs."""
        self._held = {hook: held for hook, held in self._held.items() if hook == OUTPUTS}

    def _read(self, hook: str, rows: Indices) -> Values:
        if not len(rows):
            return torch.empty(0, self.model.width(hook), device=self.model.device)
        slots, values = self._held[hook]
        return values.index_select(0, torch.from_numpy(slots[self._keys[rows]]).to(values.device))

    def _record(self, rows: Indices, hooks: list[str]) -> None:
        missing, lacking = self._missing(rows, hooks)
        growth = len(missing) * sum(map(self.model.width, lacking))
        for spared in ([*hooks, OUTPUTS], [OUTPUTS]):
            if (
                growth
                and growth + sum(h.values.numel() for h in self._held.values()) > _HELD_NUMBERS
            ):
                self._held = {hook: held for hook, held in self._held.items() if hook in spared}
                missing, lacking = self._missing(rows, hooks)
        if not lacking:
            return
        found = self.model.collect(self.corpus, lacking, missing)
        for hook in lacking:
            values = found.pop(hook)
            slots, before = self._held.get(hook) or (np.full(len(self._keys), -1), values[:0])
            slots[self._keys[missing]] = len(before) + np.arange(len(missing))
            self._held[hook] = _Held(slots, torch.cat([before, values]) if len(before) else values)

    def _missing(self, rows: Indices, hooks: list[str]) -> tuple[Indices, list[str]]:
        """A row for each key that some hook lacks, from the longest string that has it."""
        absent = {
            hook: self._held[hook].slots[self._keys[rows]] < 0
            if hook in self._held
            else np.ones(len(rows), dtype=bool)
            for hook in hooks
        }
        rows = rows[np.any(list(absent.values()), axis=0)]
        lengths = self.corpus.lengths[self.corpus.owners[rows]].astype(np.int16)
        rows = rows[np.argsort(lengths, kind="stable")]
        last = np.empty(len(self._keys), dtype=np.int64)
        last[self._keys[rows]] = rows
        return np.unique(last[self._keys[rows]]), [hook for hook in hooks if absent[hook].any()]


def _groups(widths: dict[str, int], most: int) -> list[list[str]]:
    groups: list[list[str]] = []
    for hook, width in widths.items():
        if not groups or sum(widths[other] for other in groups[-1]) + width > most:
            groups.append([])
        groups[-1].append(hook)
    return groups
