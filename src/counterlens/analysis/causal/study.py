"""The strings that edits are fitted on and tried on, with their labels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from torch import Tensor

from counterlens.analysis.inputs import prepare
from counterlens.analysis.split import split_strings
from counterlens.languages.corpus import Corpus, String
from counterlens.languages.machine import Counters, States
from counterlens.subjects.collect import collect
from counterlens.subjects.reader import Reader

Activations = Float[Tensor, "row feature"]


@dataclass(frozen=True)
class Effort:
    """Caps on the work. They depend on the model's size alone, so a seed fixes the result."""

    fitted: int  # strings
    tried: int  # strings
    erased: int  # of the tried strings
    sites: int  # on each side of a test


_SMALL_MODEL = 250_000  # parameters
_LONG_STRING = 100  # tokens; past this mean length, fewer strings are taken, down to _FEWEST
_FEWEST = 60
_THOROUGH = Effort(fitted=2000, tried=2000, erased=200, sites=1000)
_SPARING = Effort(fitted=1000, tried=250, erased=50, sites=100)


@dataclass(frozen=True, eq=False)
class Labelled:
    corpus: Corpus
    states: States
    counters: Counters

    def first(self, n_strings: int) -> "Labelled":
        corpus = self.corpus.select(np.arange(min(n_strings, len(self.corpus))))
        rows = len(corpus.symbols)
        return Labelled(corpus, self.states[:rows], self.counters[:rows])


@dataclass(frozen=True, eq=False)
class Study:
    reader: Reader
    fitted: Labelled
    tried: Labelled
    effort: Effort

    def activations(self, hooks: Sequence[str]) -> Iterator[tuple[str, Activations]]:
        """Each hook, with its activations on the fitted strings."""
        for hook, values in collect(self.reader, self.fitted.corpus, hooks):
            yield hook, values.cpu()


def plan_study(reader: Reader, strings: Iterable[String] | None, seed: int) -> Study:
    """Fit on the strings that `probe` trains on, and try on those that it holds out."""
    corpus = prepare(reader.language, strings, seed, [reader])
    trace = reader.language.trace(corpus)
    fold = split_strings(corpus, seed)[0]
    size = sum(parameter.numel() for parameter in reader.model.parameters())
    effort = _THOROUGH if size <= _SMALL_MODEL else _SPARING
    rng = np.random.default_rng(seed)
    shrink = min(1, _LONG_STRING / corpus.lengths.mean())

    def some(among: Int[np.ndarray, " string"], cap: int) -> Labelled:
        # Copies of a string would pass for independent evidence.
        distinct = among[np.unique(corpus.hashes[among], return_index=True)[1]]
        chosen = rng.permutation(distinct)[: max(int(cap * shrink), _FEWEST)]
        rows = corpus.rows_of(chosen)
        return Labelled(corpus.select(chosen), trace.states[rows], trace.counters[rows])

    fitted = some(np.concatenate([fold.fit, fold.validation]), effort.fitted)
    return Study(reader, fitted, some(fold.test, effort.tried), effort)
