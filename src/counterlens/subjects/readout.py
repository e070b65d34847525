"""Turning a model's logits into answers that can be compared with `Language.answers`."""

from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Float, Shaped
from torch import Tensor

from counterlens.exceptions import InputError
from counterlens.languages.language import Language
from counterlens.options import Task
from counterlens.subjects.card import card_of

Logits = Float[Tensor, "batch pos logit"]
Answers = Shaped[Tensor, "batch pos output"]
Decoder = Callable[[Logits], Answers]


def make_decoder(
    model: Any, language: Language, task: Task, readout: Any, ids: tuple[int, ...]
) -> Decoder | None:
    """None where nobody has said what the logits mean for this language."""
    card = card_of(model)
    if callable(readout):
        return lambda logits: _checked(readout(logits), logits, language, task)
    if readout is None:
        same_outputs = card is not None and (
            card.language.alphabet == language.alphabet
            and card.language.n_logits(task) == language.n_logits(task)
        )
        return (lambda logits: decide(task, logits)) if same_outputs else None
    n_logits = model.cfg.d_vocab_out if model.cfg.d_vocab_out > 0 else model.cfg.d_vocab
    if task == "next":
        columns = _symbol_columns(n_logits, ids)
        if readout == "sigmoid":
            return lambda logits: decide(task, logits[..., columns])
        return lambda logits: logits.float().softmax(dim=-1)[..., columns] > readout
    if readout != "sigmoid" or n_logits != language.n_logits(task):
        raise InputError(
            f"readout={readout!r} cannot read the {task} task from {n_logits} logits; 'sigmoid' "
            f"reads {language.n_logits(task)}, and a function can read any"
        )
    return lambda logits: decide(task, logits)


def decide(task: Task, logits: Logits) -> Answers:
    if task == "next":
        return logits > 0
    return logits.argmax(dim=-1, keepdim=True) if task == "status" else logits.round().int()


def _symbol_columns(n_logits: int, ids: tuple[int, ...]) -> list[int]:
    in_order = list(range(len(ids)))
    by_id_fits = max(ids) < n_logits
    if n_logits == len(ids) and (not by_id_fits or list(ids) == in_order):
        return in_order
    if n_logits != len(ids) and by_id_fits:
        return list(ids)
    raise InputError(
        f"cannot tell which of the model's {n_logits} logits belong to the token ids {ids}; "
        "give a function as the readout"
    )


def _checked(answers: Any, logits: Logits, language: Language, task: Task) -> Answers:
    answers = torch.as_tensor(answers, device=logits.device)
    if answers.ndim == 2:
        answers = answers[..., None]
    wanted = (*logits.shape[:2], 1 if task == "status" else language.n_logits(task))
    if answers.shape != wanted or answers.is_floating_point():
        raise InputError(
            f"the readout gave {answers.dtype} of shape {tuple(answers.shape)}; the {task} task "
            f"needs {'booleans' if task == 'next' else 'integers'} of shape {wanted}"
        )
    return answers.bool() if task == "next" else answers
