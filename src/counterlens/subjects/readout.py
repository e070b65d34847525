"""From a model's own logits to the outputs that a task is judged on."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from counterlens.exceptions import InputError
from counterlens.languages.language import Language
from counterlens.options import TaskName
from counterlens.tasks import TASKS, LanguageModel, Next, Task

Logits = Float[Tensor, "batch pos logit"]
Outputs = Float[Tensor, "batch pos output"]
_FEW_LOGITS = 64


@dataclass(frozen=True)
class Readout:
    task: Task | None
    """None where nobody has said what the logits mean. They can be compared, but not judged."""
    outputs: Callable[[Logits], Outputs]
    symbol_blocks: tuple[int, ...] = ()
    """The outputs at which a run of one for each symbol, in the alphabet's order, starts."""
    end: int | None = None
    """A language model's end token, if it is known."""


def make_readout(
    language: Language,
    task_name: TaskName,
    how: Any,
    ids: Sequence[int],
    end: int | None,
    n_logits: int,
) -> Readout:
    """`how` is a Subject's readout, and `ids` are the token ids of the language's symbols."""
    if task_name == "lm":
        return _language_model(language, ids, end, n_logits)
    task = TASKS[task_name]
    if callable(how):
        outputs = partial(_by_function, how, task, task.n_logits(language))
        return Readout(task, outputs, (0,) if isinstance(task, Next) else ())
    if isinstance(task, Next):
        columns = _symbol_columns(n_logits, ids)
        if isinstance(how, float):
            return Readout(
                Next(threshold=how), lambda logits: logits.softmax(-1)[..., columns], (0,)
            )
        return Readout(task, lambda logits: task.outputs(logits[..., columns]), (0,))
    if task.per_string and n_logits == 1 and not isinstance(how, float):
        return Readout(task, lambda logit: task.outputs(functional.pad(logit, (1, 0))))
    if isinstance(how, float) or n_logits != task.n_logits(language):
        raise InputError(
            f"readout={how!r} cannot read the {task_name} task from {n_logits} logits; 'softmax' "
            f"reads {task.n_logits(language)}, and a function as the readout can read any number"
        )
    return Readout(task, task.outputs)


def unknown_readout(ids: Sequence[int], n_logits: int) -> Readout:
    """The logits as probabilities in both of the usual senses, since either may be the model's."""
    symbols: list[int] = []
    with suppress(InputError, ValueError):  # the logits need not be one for each symbol
        symbols = _symbol_columns(n_logits, ids)
    others = [column for column in range(min(n_logits, _FEW_LOGITS)) if column not in symbols]
    columns = symbols if symbols and n_logits > _FEW_LOGITS else symbols + others

    def outputs(logits: Logits) -> Outputs:
        chosen = logits[..., columns]
        return torch.cat(
            [(chosen - logits.logsumexp(-1, keepdim=True)).exp(), chosen.sigmoid()], -1
        )

    return Readout(None, outputs, (0, len(columns)) if symbols else ())


def _language_model(
    language: Language, ids: Sequence[int], end: int | None, n_logits: int
) -> Readout:
    if end is not None and (end in ids or end >= n_logits):
        raise InputError(
            f"its end token, {end}, must be one of its {n_logits} logits and not a symbol's"
        )
    columns = [*ids] if end is None else [*ids, end]
    if max(columns) >= n_logits:
        raise InputError(
            f"a language model has a logit for each token, and its {n_logits} have none for the "
            f"token {max(columns)}; give task= or another readout= if it is something else"
        )

    def outputs(logits: Logits) -> Outputs:
        known = (logits[..., columns] - logits.logsumexp(-1, keepdim=True)).exp()
        known = functional.pad(known, (0, len(language.alphabet) + 1 - len(columns)))
        return torch.cat([known, (1 - known.sum(-1, keepdim=True)).clamp(min=0)], -1)

    return Readout(LanguageModel(scores_end=end is not None), outputs, (0,), end)


def _symbol_columns(n_logits: int, ids: Sequence[int]) -> list[int]:
    in_order = list(range(len(ids)))
    by_id_fits = max(ids) < n_logits
    if n_logits == len(ids) and (not by_id_fits or list(ids) == in_order):
        return in_order
    if n_logits != len(ids) and by_id_fits:
        return list(ids)
    raise InputError(
        f"cannot tell which of its {n_logits} logits belong to the token ids {tuple(ids)}; "
        "give a function as the readout"
    )


def _by_function(
    function: Callable[..., Any], task: Task, n_logits: int, logits: Logits
) -> Outputs:
    given = logits[:, 0] if task.per_string else logits
    try:
        answers = torch.as_tensor(function(given), device=logits.device)
    except (TypeError, ValueError, IndexError, RuntimeError) as error:
        raise InputError(
            f"the readout gave no answers for logits of shape {tuple(given.shape)}: {error}"
        ) from error
    shape = (*given.shape[:-1], *(() if task.classes else (n_logits,)))
    needed = f"the {task.name} task needs booleans or integers of shape {shape}"
    if [size for size in answers.shape if size != 1] != [size for size in shape if size != 1]:
        raise InputError(f"the readout gave shape {tuple(answers.shape)}; {needed}")
    if answers.is_floating_point():
        raise InputError(f"the readout gave {answers.dtype}; {needed}")
    if task.classes and not 0 <= answers.min() <= answers.max() < len(task.classes):
        numbered = ", ".join(f"{index} for {name}" for index, name in enumerate(task.classes))
        raise InputError(f"the readout gave {answers.unique().tolist()}; it must give {numbered}")
    return task.wanted(answers.reshape(*logits.shape[:2], -1))
