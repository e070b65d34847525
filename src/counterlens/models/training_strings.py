"""The strings a model is trained on, and those kept back to judge it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from counterlens.languages.corpus import Corpus, String, numbered
from counterlens.languages.language import DEFAULT_STRINGS, Language
from counterlens.tasks import Task

MAX_HELD_OUT = 1000
MIN_TEST = 10
MIN_VALIDATION = 100  # fewer could not tell 99% from 100%


class Parts(NamedTuple):
    """The strings that give the gradient, that decide when to stop, and that are reported on.

    Where the corpus cannot spare a part, the distinct strings of `fit` stand in for it.
    """

    fit: Corpus
    validation: Corpus
    test: Corpus
    test_is_held_out: bool


def gather(
    language: Language, strings: Iterable[String] | int | None, task: Task, rng: np.random.Generator
) -> Corpus:
    """The user's strings as they are, or else a sample, of as many as `strings` says."""
    if strings is not None and not isinstance(strings, int):
        corpus = language.encode(strings)
        if not task.takes_illegal:
            language.trace(corpus, numbered)
        return corpus
    count = DEFAULT_STRINGS if strings is None else strings
    corpus = language.encode(language.sample_up_to(count, seed=rng))
    if not task.takes_illegal:
        return corpus
    # A language with few members still has many ways to go wrong.
    repeated = corpus.select(np.arange(count) % len(corpus))
    return task.strings(language, repeated, rng)


def split(corpus: Corpus, rng: np.random.Generator) -> Parts:
    """Keep back a tenth of the distinct strings for each of validation and test."""
    _, firsts, copy_of = np.unique(corpus.hashes, return_index=True, return_inverse=True)
    tenth = min(len(firsts) // 10, MAX_HELD_OUT)
    sizes = [tenth if tenth >= least else 0 for least in (MIN_VALIDATION, MIN_TEST)]
    *held_out, rest = np.split(rng.permutation(len(firsts)), np.cumsum(sizes))
    fit = corpus.select(np.flatnonzero(np.isin(copy_of, rest)))
    validation, test = (corpus.select(firsts[part if len(part) else rest]) for part in held_out)
    return Parts(fit, validation, test, test_is_held_out=tenth >= MIN_TEST)
