"""The strings that edits are fitted on and tried on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float
from torch import Tensor

from counterlens.analysis.examinee import Examinee
from counterlens.analysis.split import Indices
from counterlens.languages.corpus import Corpus
from counterlens.languages.trace import Trace
from counterlens.subjects.bound import OUTPUTS
from counterlens.subjects.recording import Values


@dataclass(frozen=True)
class Effort:
    """Caps on the work. They depend on sizes alone, so that a seed fixes the result."""

    fitted: int  # strings
    tried: int  # strings whose outputs show the model's natural behaviour
    edited: int  # of those, strings that are edited at one token
    erased: int  # of those, strings that are edited at every token
    group: int  # tokens edited for each change of value
    heads: int  # that are ablated


_THOROUGH = Effort(fitted=800, tried=800, edited=800, erased=200, group=100, heads=16)
_SPARING = Effort(fitted=640, tried=400, edited=160, erased=60, group=20, heads=8)
_SMALL_MODEL = 250_000  # parameters
_MANY_COUNTERS = 4  # with more, each is seldom deep, and three times the strings are taken
_LONG_STRING = 100  # tokens; past this mean length, fewer strings are taken, down to _FEWEST
_FEWEST = 60


class EditSample:
    """Edits are fitted on strings that probes are fitted on, and tried on held-out ones."""

    def __init__(self, examinee: Examinee) -> None:
        corpus, fold = examinee.trace.corpus, examinee.folds[0]
        self.effort = effort = _THOROUGH if examinee.model.size <= _SMALL_MODEL else _SPARING
        training, held_out = np.concatenate([fold.validation, fold.fit]), fold.test
        n_held_out = len(held_out)
        if len(examinee.folds) > 1:
            # A fifth of so few would show nothing. Half are edited, and all show natural behaviour.
            held_out = np.concatenate([held_out, training])
            n_held_out = len(held_out) // 2
            training = held_out[n_held_out:]
        scale = min(1, _LONG_STRING / corpus.lengths.mean())
        many = 3 if examinee.language.n_counters > _MANY_COUNTERS else 1

        def capped(count: int) -> int:
            return max(int(count * scale), _FEWEST)

        strings = training[: capped(many * effort.fitted)], held_out[: capped(many * effort.tried)]
        self.n_edited = min(capped(many * effort.edited), n_held_out)
        # A string with one answer is one observation, where others give one for each token.
        erased = effort.tried if examinee.model.answers_per_string else effort.erased
        self.n_erased = min(capped(erased), n_held_out)
        self.original = examinee
        self.examinee = (
            _with_frame_as_rows(examinee) if examinee.model.answers_per_string else examinee
        )
        self.model, trace = self.examinee.model, self.examinee.trace
        self.tried_strings = strings[1]
        self.fitted, self.tried = map(trace.select, strings)
        self.fitted_rows, self.tried_rows = map(trace.corpus.rows_of, strings)

    @cached_property
    def outputs(self) -> Float[Tensor, "tried_row output"]:
        return self.examinee.recording.one(self.tried_rows, OUTPUTS).cpu()

    def activations(self, hooks: Sequence[str]) -> Iterator[tuple[str, Values, Values]]:
        """Each hook, with its values on the fitted and on the tried strings."""
        rows = np.concatenate([self.fitted_rows, self.tried_rows])
        for hook, values in self.examinee.recording.at(rows, hooks):
            fitted, tried = values.cpu().split([len(self.fitted_rows), len(self.tried_rows)])
            yield hook, fitted, tried

    def first_tried(self, n_strings: int) -> tuple[Trace, Indices]:
        """The first of the tried strings, and their rows among the tried rows."""
        trace = self.tried.select(np.arange(n_strings))
        return trace, np.arange(len(trace.corpus.symbols))


def _with_frame_as_rows(examinee: Examinee) -> Examinee:
    """A classifier may do its counting at its start or end token, so edits must reach those too.
    They become symbols of their own, labelled with the counters of the whole string."""
    model, trace = examinee.model, examinee.trace
    corpus, frame = trace.corpus, (*model.prefix, *model.suffix)
    if not frame:
        return examinee
    n_symbols, first = len(corpus.alphabet), len(model.prefix)
    lengths = corpus.lengths + len(frame)
    alphabet = (*corpus.alphabet, *(f"<frame {place}>" for place in range(len(frame))))
    framed = Corpus(alphabet, np.zeros(lengths.sum(), dtype=np.int16), lengths)
    place, length = framed.positions - first, corpus.lengths[framed.owners]
    inside = (place >= 0) & (place < length)
    rows = corpus.starts[framed.owners] + np.where(inside, place, length - 1)
    outside = n_symbols + np.where(place < 0, framed.positions, framed.positions - length)
    framed = replace(
        framed, symbols=np.where(inside, corpus.symbols[rows], outside).astype(np.int16)
    )
    labels = {
        name: getattr(trace, name) for name in ("counters", "states", "legal", "top", "distance")
    }
    moved: dict[str, Any] = {
        name: None if values is None else values[rows] for name, values in labels.items()
    }
    ids = np.concatenate([model.ids[:n_symbols], frame])
    bare = replace(model, ids=ids, prefix=(), suffix=())
    return replace(examinee, model=bare, trace=Trace(framed, **moved))
