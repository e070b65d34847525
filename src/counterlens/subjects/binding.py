"""The one way in: from whatever a user gives as a model to a BoundModel."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from counterlens.exceptions import InputError
from counterlens.languages.language import Language
from counterlens.languages.text import Text
from counterlens.options import TaskName
from counterlens.subjects.backend.base import Backend
from counterlens.subjects.backend.choice import backend_for, lent, usable_device
from counterlens.subjects.bound import OUTPUTS, BoundModel
from counterlens.subjects.card import Card, card_of
from counterlens.subjects.readout import make_readout, unknown_readout
from counterlens.subjects.subject import Subject
from counterlens.subjects.vocabulary import padding_id, token_ids
from counterlens.tasks import TASKS

# Indices of symbols. No two sizes are alike, so that a tensor's axes can be told apart.
_SHORT_TRIAL = np.array([[0, 0, 1, 0], [0, 1, 0, 0]])
_LONG_TRIAL = np.array([[0, 0, 1, 0, 0, 1, 1], [0, 1, 0, 0, 1, 0, 1], [0, 0, 0, 1, 1, 1, 0]])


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
            _ = bound.training_strings  # a bad one is named before any long work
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
    return _bound(model.name, subject, model.card, copy.copy(model.backend), model.language)


def _bound(
    name: str, subject: Subject, card: Card | None, backend: Backend, language: Language | Text
) -> BoundModel:
    ids, task = token_ids(subject, card, backend, language), _task(subject, card, language)
    prefix, suffix = _frame(subject, card, backend, () if isinstance(language, Text) else ids)
    if backend.n_tokens and (largest := max(*ids, *prefix, *suffix, 0)) >= backend.n_tokens:
        raise InputError(f"token id {largest} is outside its {backend.n_tokens:,} tokens")
    end, suffix = (suffix[0] if suffix else None, ()) if task == "lm" else (None, suffix)
    _survey(backend, np.array(ids), prefix, suffix)

    n_logits = backend.logits_shape[-1]
    if isinstance(language, Text):
        readout = unknown_readout((), n_logits)
    elif task is None:
        readout = unknown_readout(ids, n_logits)
    else:
        _check_place_of_answer(task, backend, subject.answer_at, prefix, suffix)
        readout = make_readout(language, task, subject.readout, ids, end, n_logits)
    padding = None if isinstance(language, Text) else padding_id(subject, card, backend, ids)
    table = np.array(ids if padding is None else [*ids, padding])
    bound = BoundModel(name, subject, card, backend, language, table, prefix, suffix, readout)
    bound.width(OUTPUTS)  # tries a user's readout
    return bound


def _task(subject: Subject, card: Card | None, language: Language | Text) -> TaskName | None:
    """What the logits answer; None where nobody has said. It is never guessed from a shape."""
    task, readout = subject.task, subject.readout
    if isinstance(language, Text):
        return None
    if readout is not None:
        task = task or (card.task if card else "next")
        if task in ("next", "lm"):
            return "lm" if readout == "softmax" else "next"
        return task
    if card is None:
        return None if task == "next" else task  # "next" alone could be read in several ways
    if task not in (None, card.task) and (task, card.task) != ("next", "lm"):
        raise InputError(
            f"it was made for the {card.task} task, and task={task!r} needs a readout that "
            "says how to read it so; give readout=, or leave task= out"
        )
    return card.task if task or card.language.same_rules(language) else None


def _frame(
    subject: Subject, card: Card | None, backend: Backend, symbols: Sequence[int]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The ids before and after every string: the Subject's, or else the bare model's."""
    prefix: Sequence[int] = ()
    suffix: Sequence[int] = ()
    if card:
        prefix = [card.architecture.bos_id] if card.architecture.bos else ()
        suffix = [card.architecture.end_id] if TASKS[card.task].has_end else ()
    # A small model often keeps its config's default BOS, which is then no token, or a symbol's.
    elif backend.bos is not None and backend.bos not in symbols:
        prefix = [backend.bos] if 0 <= backend.bos < (backend.n_tokens or 0) else ()
    return (
        tuple(prefix if subject.prefix is None else subject.prefix),
        tuple(suffix if subject.suffix is None else subject.suffix),
    )


def _survey(
    backend: Backend, ids: np.ndarray, prefix: tuple[int, ...], suffix: tuple[int, ...]
) -> None:
    room = _LONG_TRIAL.shape[1]
    if backend.context is not None:
        room = min(room, backend.context - len(prefix) - len(suffix))
    if room < 2:
        raise InputError(f"its context of {backend.context} leaves no room for a string")

    def framed(symbols: np.ndarray) -> torch.Tensor:
        rows = [[*prefix, *row, *suffix] for row in ids[symbols % len(ids)].tolist()]
        return torch.tensor(rows, device=backend.device)

    short, long = framed(_SHORT_TRIAL[:, : room - 1]), framed(_LONG_TRIAL[:, :room])
    try:
        backend.survey(short, long)
    except InputError:
        raise
    except (RuntimeError, IndexError, TypeError, AssertionError, ValueError) as error:
        raise InputError(
            f"it cannot be run on token ids [batch, pos] such as {short.tolist()}: "
            f"{type(error).__name__}: {error}. Check vocab=, prefix= and suffix=, or wrap the "
            "model in a module whose forward takes the ids alone"
        ) from error


def _check_place_of_answer(
    task: TaskName, backend: Backend, answer_at: int, prefix: Sequence[int], suffix: Sequence[int]
) -> None:
    if TASKS[task].per_string:
        if backend.logits_by_token and not -len(suffix) - 1 <= answer_at <= len(prefix):
            raise InputError(
                f"answer_at={answer_at} lies inside the strings; the answer must be at a token "
                "that every string has, such as 0 or -1"
            )
    elif not backend.logits_by_token:
        raise InputError(
            f"the {task} task needs logits [batch, pos, out], and it gives one answer a string; "
            "use task='accept'"
        )
    elif answer_at != -1:
        raise InputError(f"answer_at={answer_at} is for task='accept', and its task is {task!r}")
