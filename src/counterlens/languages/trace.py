"""Strings with their labels, a row a token."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Int
from numpy.typing import ArrayLike

from counterlens.exceptions import InputError
from counterlens.languages.corpus import Corpus

States = Int[np.ndarray, " row"]
Counters = Int[np.ndarray, "row counter"]
_LABELS = ("counters", "states", "legal", "top", "distance")


@dataclass(frozen=True, eq=False)
class Trace:
    """What holds after each token of a corpus. `Language.trace` makes one.

    For `([]` in Dyck-2, `counters` is 1 2 1, `top` is 0 1 0 and `distance` is 0 0 2.

    Attributes:
        corpus: The strings. Row i of every label belongs to `corpus.symbols[i]`.
        counters: Once a string is illegal they go on as its running balance, below zero too.
        states: Indices into `language.state_names`, and one past the last once illegal.
        legal: False from a string's first illegal token on.
        top: Which pair's opening bracket is on top of the stack, from 0. It is -1 on an empty
            stack and once illegal. None for a language without a stack.
        distance: How many tokens back that bracket stands; -1 and None where `top` is.
        texts: The documents that a tokenizer cut into these strings. None for a language.
    """

    corpus: Corpus
    counters: Counters
    states: States
    legal: Bool[np.ndarray, " row"]
    top: Int[np.ndarray, " row"] | None = None
    distance: Int[np.ndarray, " row"] | None = None
    texts: tuple[str, ...] | None = None

    def select(self, string_indices: ArrayLike) -> "Trace":
        """The strings at these indices, in that order, with their labels."""
        chosen = self.corpus.indices(string_indices)
        rows = self.corpus.rows_of(chosen)
        labels = {name: values[rows] for name, values in self._labels().items()}
        texts = None if self.texts is None else tuple(self.texts[i] for i in chosen.tolist())
        return Trace(self.corpus.select(chosen), texts=texts, **labels)

    def __add__(self, other: "Trace") -> "Trace":
        if not isinstance(other, Trace) or self._layout() != other._layout():
            raise InputError("only traces of one language can be joined")
        theirs = other._labels()
        labels = {name: np.concatenate([v, theirs[name]]) for name, v in self._labels().items()}
        texts = None if self.texts is None else self.texts + (other.texts or ())
        return Trace(self.corpus + other.corpus, texts=texts, **labels)

    def strings(self) -> list[str]:
        """The strings as a user would write them: for text, the original documents."""
        return self.corpus.strings() if self.texts is None else list(self.texts)

    def _labels(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in _LABELS if getattr(self, name) is not None}

    def _layout(self) -> tuple[object, ...]:
        return list(self._labels()), self.counters.shape[1], self.texts is None
