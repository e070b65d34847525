"""The one way in: from whatever a user gives as a model to a BoundModel."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from counterlens.exceptions import InputError
from counterlens.languages.language import Language
from counterlens.languages.text import Text
from counterlens.subjects.backend.base import Backend
from counterlens.subjects.backend.choice import backend_for, lent, usable_device
from counterlens.subjects.bound import BoundModel
from counterlens.subjects.card import Card, card_of
from counterlens.subjects.readout import Readout, make_readout, unknown_readout
from counterlens.subjects.subject import Subject
from counterlens.subjects.vocabulary import symbol_ids, vocab_from
from counterlens.tasks import TASKS

_TRIAL_SIZES = ((2, 4), (3, 7))  # strings and symbols; no two alike, so that axes can be told apart


@contextmanager
def bind(
    model: Any, language: Language | Text, device: str | None = None, name: str | None = None
) -> Iterator[BoundModel]:
    """A model or a Subject, checked against a language. Afterwards it is as it was found."""
    subject = model if isinstance(model, Subject) else Subject(model)
    card = card_of(subject.model)
    with lent(subject.model, usable_device(device)):
        backend = backend_for(subject.model, subject.hooks)
        name = name or subject.name or (card.source if card else backend.name)
        try:
            bound = _bound(name, subject, card, backend, language)
        except InputError as error:
            raise InputError(f"the model {name!r}: {error}") from error.__cause__
        yield bound


@contextmanager
def bind_twin(model: BoundModel, twin: nn.Module) -> Iterator[BoundModel]:
    """Another model of the same kind, read in the same way."""
    with lent(twin, model.backend.device):
        backend = backend_for(twin, model.subject.hooks)
        _survey(backend, model.ids, model.prefix, model.suffix)
        yield replace(model, backend=backend, name=f"an untrained twin of {model.name}")


def reread(model: BoundModel, **changes: Any) -> BoundModel:
    """The same model as a Subject with other fields would give it."""
    subject = replace(model.subject, **changes)
    return _bound(model.name, subject, model.card, model.backend, model.language)


def _bound(
    name: str, subject: Subject, card: Card | None, backend: Backend, language: Language | Text
) -> BoundModel:
    ids, padding = _ids(subject, card, backend, language)
    symbols = () if isinstance(language, Text) else ids
    prefix = _default_prefix(card, backend, symbols) if subject.prefix is None else subject.prefix
    task = subject.task or (card.task if card else "next")
    own_end = (card.architecture.end_id,) if card and TASKS[card.task].has_end else ()
    suffix = own_end if subject.suffix is None else subject.suffix
    for token in (*ids, *prefix, *suffix):
        if token < 0 or (backend.n_tokens is not None and token >= backend.n_tokens):
            raise InputError(f"token id {token} is outside its {backend.n_tokens or 0:,} tokens")
    predicts_end = task == "lm" or (task == "next" and subject.readout == "softmax")
    fed = () if predicts_end else tuple(suffix)
    _survey(backend, np.array(ids), tuple(prefix), fed)
    if isinstance(language, Text):
        readout = unknown_readout((), backend.logits_shape[-1])
    else:
        readout = _readout(subject, card, backend, language, ids, tuple(suffix))
    table = np.array([*ids, *padding])
    return BoundModel(name, subject, card, backend, language, table, tuple(prefix), fed, readout)


def _ids(
    subject: Subject, card: Card | None, backend: Backend, language: Language | Text
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Those of the symbols, and that of padding if there is one."""
    vocab: Mapping[str, int] | None = subject.vocab
    if card and not isinstance(language, Text):
        vocab = vocab or {symbol: index for index, symbol in enumerate(card.language.alphabet)}
        return symbol_ids(language, vocab), (card.architecture.end_id,)
    tokenizer = subject.tokenizer or backend.tokenizer
    if isinstance(language, Text):
        if tokenizer is None or card:
            raise InputError(
                "text is for pretrained models, whose tokenizer cuts it up; give one with "
                "Subject(model, tokenizer=...), or use a language and vocab="
            )
        return tuple(range(min(len(tokenizer), backend.n_tokens or len(tokenizer)))), ()
    padding = getattr(tokenizer, "pad_token_id", None)
    ids = symbol_ids(language, vocab or vocab_from(tokenizer, language))
    return ids, () if padding is None else (padding,)


def _default_prefix(card: Card | None, backend: Backend, ids: tuple[int, ...]) -> tuple[int, ...]:
    if card:
        return (card.architecture.bos_id,) if card.architecture.bos else ()
    # A small model often keeps its config's default BOS, which is then no token, or a symbol's.
    bos = backend.bos
    return () if bos is None or bos >= (backend.n_tokens or 0) or bos in ids else (bos,)


def _survey(
    backend: Backend, ids: np.ndarray, prefix: tuple[int, ...], suffix: tuple[int, ...]
) -> None:
    room = (backend.context or 2**20) - len(prefix) - len(suffix)
    if room < 2:
        raise InputError(f"its context of {backend.context} leaves no room for a string")
    trials = []
    for strings, length in _TRIAL_SIZES:
        places = np.arange(min(length, room - (strings == 2)))
        # The bits of three different numbers, in the first two symbols.
        symbols = (np.array([[0b1100100], [0b1010010], [0b0111000]])[:strings] >> places) & 1
        rows = [[*prefix, *row, *suffix] for row in ids[symbols % len(ids)].tolist()]
        trials.append(torch.tensor(rows, device=backend.device))
    try:
        backend.survey(*trials)
    except (RuntimeError, IndexError, TypeError, AssertionError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"it cannot be run on token ids [batch, pos] such as {trials[0].tolist()}: "
            f"{type(error).__name__}: {error}. Check vocab=, prefix= and suffix=, or wrap the "
            "model in a module whose forward takes the ids alone"
        ) from error


def _readout(
    subject: Subject,
    card: Card | None,
    backend: Backend,
    language: Language,
    ids: tuple[int, ...],
    suffix: tuple[int, ...],
) -> Readout:
    how, task = subject.readout, subject.task
    n_logits = backend.logits_shape[-1] if backend.logits_shape else 1
    if card and how is None:
        if task not in (None, card.task) and {task, card.task} != {"next", "lm"}:
            raise InputError(
                f"it was made for the {card.task} task, and task={task!r} needs a readout that "
                "says how to read it so; give readout=, or leave task= out"
            )
        if not card.language.same_rules(language):
            return unknown_readout(ids, n_logits)
        task = card.task
    elif how is None and task not in ("lm", "accept"):
        return unknown_readout(ids, n_logits)
    task = task or (card.task if card else "next")
    if len(backend.logits_shape) < 2 and not TASKS[task].per_string:
        raise InputError(
            f"the {task} task needs logits [batch, pos, out], and it gives one answer a string; "
            "use task='accept'"
        )
    reach = 1 + len(suffix) if subject.answer_at < 0 else len(subject.prefix or ()) + 1
    if TASKS[task].per_string and not -reach <= subject.answer_at <= reach:
        raise InputError(
            f"answer_at={subject.answer_at} lies inside the strings; the answer must be at a token "
            "that every string has, such as 0 or -1"
        )
    return make_readout(language, task, how, ids, suffix[0] if suffix else None, n_logits)
