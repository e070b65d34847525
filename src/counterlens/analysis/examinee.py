"""What every analysis starts from: a bound model, its labelled strings, and its activations."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from counterlens.analysis.split import Fold, split_strings
from counterlens.exceptions import InputError
from counterlens.folders import PathLike
from counterlens.languages import catalog, limits
from counterlens.languages.corpus import Corpus, String
from counterlens.languages.language import DEFAULT_MAX_LEN, DEFAULT_STRINGS, Language
from counterlens.languages.text import Text
from counterlens.languages.trace import Trace
from counterlens.options import Computed
from counterlens.subjects.binding import bind
from counterlens.subjects.bound import BoundModel
from counterlens.subjects.identity import fingerprint
from counterlens.subjects.recording import Recording

AnyLanguage = Language | Text | PathLike
Strings = Iterable[String] | int | None  # the strings themselves, or how many to sample


@dataclass(frozen=True, eq=False)
class Examinee:
    model: BoundModel
    trace: Trace
    n_test: int
    """How many of the last strings the user gave to be scored on."""
    seed: int
    sampled: bool

    @property
    def language(self) -> Language | Text:
        return self.model.language

    @cached_property
    def recording(self) -> Recording:
        return Recording(self.model, self.trace.corpus)

    @cached_property
    def folds(self) -> list[Fold]:
        return split_strings(self.trace.corpus, self.n_test, self.seed)

    @cached_property
    def names(self) -> dict[str, str]:
        """The columns that name this model in every table."""
        model = self.model
        return {
            "model": model.name,
            "language": model.language.name,
            "fingerprint": fingerprint(model),
        }

    def counters(self, chosen: Sequence[int] | None) -> list[int]:
        return pick_counters(self.language, chosen)


@contextmanager
def examinees(
    models: Mapping[str | None, Any],
    language: AnyLanguage,
    strings: Strings,
    options: Computed,
    *,
    test_strings: Strings = None,
    keep_copies: bool = False,
) -> Iterator[list[Examinee]]:
    """The models by name, or under None by their own, all checked before any long work."""
    found = catalog.language(language)
    given = {"strings": _listed(strings), "test_strings": _listed(test_strings)}
    with ExitStack() as stack:
        bound = [
            stack.enter_context(bind(model, found, options.device, name))
            for name, model in models.items()
        ]
        # Models share their strings, but each cuts text up in its own way.
        groups = [[model] for model in bound] if isinstance(found, Text) else [bound]
        ready = []
        for group in groups:
            trace, n_test = _trace(group, given, options.seed, keep_copies)
            sampled = not isinstance(given["strings"], list)
            ready += [Examinee(model, trace, n_test, options.seed, sampled) for model in group]
        yield ready


@contextmanager
def examinee(
    model: Any, language: AnyLanguage, strings: Strings, options: Computed, **how: Any
) -> Iterator[Examinee]:
    with examinees({None: model}, language, strings, options, **how) as (only,):
        yield only


def by_name(models: Any) -> dict[str | None, Any]:
    if not isinstance(models, Mapping):
        return {None: models}
    if not models or len({str(name) for name in models if str(name).strip()}) < len(models):
        raise InputError("give each model a name of its own, as in {'trained': a, 'tracr': b}")
    return {str(name): model for name, model in models.items()}


def pick_counters(language: Language | Text, counters: Sequence[int] | None) -> list[int]:
    every = range(language.n_counters)
    if unknown := [counter for counter in counters or () if counter not in every]:
        raise InputError(
            f"{language.name} has no counter {unknown[0]}: counters are numbered from 0, "
            f"and its last is {every[-1]}"
        )
    return list(counters or every)


def _listed(strings: Any) -> Any:
    """An iterator can be read only once. What is no collection of strings is refused later."""
    is_collection = isinstance(strings, Iterable) and not isinstance(strings, str | bytes | Mapping)
    return list(strings) if is_collection else strings


def _trace(
    models: list[BoundModel], given: Mapping[str, Any], seed: int, keep_copies: bool
) -> tuple[Trace, int]:
    """The strings and then any test strings, and the number of the latter."""
    trace = _labelled(models, given["strings"], "strings", seed)
    trace = trace if keep_copies else distinct(trace)
    if given["test_strings"] is None:
        return trace, 0
    test = distinct(_labelled(models, given["test_strings"], "test_strings", seed + 1))
    outside = np.flatnonzero(~np.isin(trace.corpus.hashes, test.corpus.hashes))
    if len(outside) < 2:
        raise InputError(
            "fewer than two of the strings are outside test_strings: nothing to fit on"
        )
    return trace.select(outside) + test, len(test.corpus)


def _labelled(models: list[BoundModel], strings: Any, argument: str, seed: int) -> Trace:
    language = models[0].language
    room = [limits.MAX_LENGTH if m.max_len is None else m.max_len for m in models]
    is_count = strings is None or type(strings) is int

    def where(index: int) -> str:
        return f"{argument}[{index}]"

    if isinstance(language, Text):
        if is_count:
            raise InputError(f"text cannot be sampled; give {argument}, a list of documents")
        tokenizer = models[0].subject.tokenizer or models[0].backend.tokenizer
        trace = language.trace_documents(strings, tokenizer, min(room), where)
        if (largest := trace.corpus.symbols.max()) >= len(models[0].ids):
            raise InputError(
                f"the tokenizer gives the id {largest}, and the model {models[0].name!r} has only "
                f"{len(models[0].ids):,} tokens; give its own with Subject(model, tokenizer=...)"
            )
        return trace
    if is_count:
        corpus = _sample(models, language, strings, min(DEFAULT_MAX_LEN, *room), seed)
    else:
        corpus = language.encode(strings, where)
    _check_lengths(corpus, models, room, where)
    legal_only = any(model.task and not model.task.takes_illegal for model in models)
    return language.trace(corpus, where if legal_only else None)


def _sample(
    models: list[BoundModel], language: Language, count: int | None, max_len: int, seed: int
) -> Corpus:
    count = DEFAULT_STRINGS if count is None else count
    corpus = language.encode(language.sample_up_to(count, max_len=max_len, seed=seed))
    if all(model.answers_per_string for model in models) and models[0].task:
        return models[0].task.strings(language, corpus, np.random.default_rng(seed))
    return corpus


def _check_lengths(
    corpus: Corpus, models: list[BoundModel], room: list[int], where: Callable[[int], str]
) -> None:
    for model, most in zip(models, room, strict=True):
        if (too_long := corpus.lengths > most).any():
            first = int(too_long.argmax())
            raise InputError(
                f"{where(first)} has {corpus.lengths[first]} tokens, and the model "
                f"{model.name!r} takes at most {most}"
            )


def distinct(trace: Trace) -> Trace:
    """Copies of a string are no further evidence, and a few common ones would decide a score."""
    firsts = np.unique(trace.corpus.hashes, return_index=True)[1]
    return trace if len(firsts) == len(trace.corpus) else trace.select(np.sort(firsts))
