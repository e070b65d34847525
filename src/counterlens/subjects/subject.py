"""A user's record of how to talk to a model."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, Literal

import torch
from pydantic import BeforeValidator, Field

from counterlens.exceptions import InputError
from counterlens.folders import PathLike, as_path
from counterlens.languages.arguments import listed
from counterlens.languages.corpus import String
from counterlens.options import Checked, NotEmpty, Several, TaskName, check, plain
from counterlens.subjects.backend.huggingface import load_pretrained

Untrained = torch.nn.Module | Sequence[torch.nn.Module] | Callable[[int], torch.nn.Module]
_HUB_NAME = r"\w[\w.-]*(/\w[\w.-]*)?"
_Id = Annotated[int, Field(ge=0, lt=2**31)]
_Ids = Annotated[tuple[_Id, ...], BeforeValidator(lambda ids: [ids] if type(ids) is int else ids)]


class _PlainFields(Checked):
    vocab: dict[str, _Id] | None
    prefix: _Ids | None
    suffix: _Ids | None
    task: TaskName | None
    answer_at: int
    hooks: Annotated[tuple[str, ...], Several, NotEmpty] | None
    name: Annotated[str, NotEmpty] | None


@dataclass(frozen=True, eq=False)
class Subject:
    """Anyone's model, with what counterlens cannot find out about it alone.

    A model made by counterlens brings its own vocabulary, BOS, task and readout.

    Args:
        model: A TransformerLens model, a Hugging Face causal language model or its folder or name,
            or any torch module from ids [batch, pos] to logits.
        vocab: A token id for each symbol. By default the tokenizer's, a symbol at a time.
        prefix: Ids before every string. By default the BOS that the bare model would get; () is
            none.
        suffix: Ids after every string. For a language model, the first is its end token.
        task: What the logits answer: "next" (the default), "lm", "accept", "status" or "depth".
            Only "next" needs a readout as well.
        readout: How logits become answers: "softmax", "sigmoid", a threshold on the softmax, or a
            function of the logits. Without one there is no recognition rate.
        answer_at: For "accept", the index among the ids at which the answer is read.
        hooks: Where to probe and edit by default. For a plain module, the names of submodules.
        untrained: A function from a seed to a fresh model, or models that were never trained.
        trained_on: Its training strings. Without them, no string is called unseen.
        tokenizer: A Hugging Face tokenizer, if the model does not bring its own.
        name: The `model` column of results.
    """

    model: Any = field(repr=False)
    _: KW_ONLY
    vocab: Mapping[str, int] | None = None
    prefix: Sequence[int] | None = None
    suffix: Sequence[int] | None = None
    task: TaskName | None = None
    readout: Literal["sigmoid", "softmax"] | float | Callable[..., Any] | None = None
    answer_at: int = -1
    hooks: Sequence[str] | None = None
    untrained: Untrained | None = field(default=None, repr=False)
    trained_on: Iterable[String] | None = field(default=None, repr=False)
    tokenizer: Any = field(default=None, repr=False)
    name: str | None = None

    def __post_init__(self) -> None:
        given = {name: plain(getattr(self, name)) for name in _PlainFields.model_fields}
        tidy = dict(check(_PlainFields, given, "Subject"))
        tidy["readout"] = _checked_readout(self.readout)
        tidy["untrained"] = _checked_untrained(self.untrained)
        if tidy["task"] == "lm" and tidy["readout"] not in (None, "softmax"):
            raise InputError(
                f"Subject: task='lm' is read by its softmax, not by readout={self.readout!r:.60}; "
                "for the symbols that may follow, give task='next'"
            )
        if self.trained_on is not None:
            wanted = "a list of strings, or read a file with read_strings"
            tidy["trained_on"] = tuple(listed("Subject: trained_on", self.trained_on, wanted))
        if self.tokenizer is not None and not hasattr(self.tokenizer, "get_vocab"):
            raise InputError(f"Subject: {self.tokenizer!r:.60} is not a Hugging Face tokenizer")
        tidy["model"] = _checked_model(self.model)
        for name, value in tidy.items():
            object.__setattr__(self, name, value)


def _checked_model(model: Any) -> torch.nn.Module:
    if isinstance(model, str | os.PathLike):
        return _load(model)
    if not isinstance(model, torch.nn.Module):
        raise InputError(
            f"a {type(model).__name__} is not a model; give a TransformerLens model, a Hugging "
            "Face model or any torch module"
        )
    return model


def _load(name: PathLike) -> torch.nn.Module:
    folder = as_path(name)
    if (folder / "model.json").exists():
        raise InputError(f"{name} is a counterlens model folder; open it with load({str(name)!r})")
    if folder.is_dir():
        return load_pretrained(str(folder))
    if folder.exists():
        raise InputError(f"{name} is a file; load the model yourself, and pass that")
    if not (isinstance(name, str) and re.fullmatch(_HUB_NAME, name)):
        raise InputError(f"there is no folder {name}")
    return load_pretrained(name)


def _checked_readout(readout: Any) -> Any:
    if readout is None or callable(readout):
        return readout
    value = plain(readout)
    is_name = isinstance(value, str) and value in ("sigmoid", "softmax")
    if is_name or (isinstance(value, float) and 0 < value < 1):
        return value
    raise InputError(
        f"Subject: readout={readout!r:.60} must be 'softmax', 'sigmoid', a threshold between 0 "
        "and 1 on the softmax, or a function"
    )


def _checked_untrained(untrained: Any) -> Any:
    if isinstance(untrained, torch.nn.Module):
        return (untrained,)
    if untrained is None or callable(untrained):
        return untrained
    models = tuple(untrained) if isinstance(untrained, Sequence | Iterator) else ()
    if not models or not all(isinstance(model, torch.nn.Module) for model in models):
        raise InputError(
            f"Subject: untrained={untrained!r:.60} must be a model, a list of models, or a "
            "function from a seed to a fresh model"
        )
    return models
