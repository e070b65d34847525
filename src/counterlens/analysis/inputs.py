"""Checking what an analysis is given, before any long work."""

from collections.abc import Iterable, Sequence

from counterlens.exceptions import InputError
from counterlens.languages.corpus import Corpus, String
from counterlens.languages.language import DEFAULT_MAX_LEN, Language
from counterlens.subjects.reader import Reader


def prepare(
    language: Language, strings: Iterable[String] | None, seed: int, readers: Sequence[Reader]
) -> Corpus:
    """The strings given, or else a sample, as a corpus that every model can take."""
    if strings is None:
        max_len = min(DEFAULT_MAX_LEN, *(reader.max_len for reader in readers))
        strings = language.sample_up_to(max_len=max_len, seed=seed)
    corpus = language.encode(strings)
    for reader in readers:
        reader.check(corpus)
    return corpus


def pick_counters(language: Language, counters: Sequence[int] | None) -> list[int]:
    every = range(language.n_counters)
    if unknown := [counter for counter in counters or () if counter not in every]:
        raise InputError(
            f"{language.name} has no counter {unknown[0]}: counters are numbered from 0, "
            f"and its last is {every[-1]}"
        )
    return list(counters or every)
