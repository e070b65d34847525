"""A record of how to talk to a model, and lending that model to an analysis."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

import torch

from counterlens.exceptions import InputError, suggest
from counterlens.languages.language import Language
from counterlens.options import Task
from counterlens.subjects.card import card_of
from counterlens.subjects.reader import Reader
from counterlens.subjects.readout import make_decoder
from counterlens.subjects.vocabulary import default_prefix, padding_id, symbol_ids


@dataclass(frozen=True, eq=False)
class Subject:
    """Anyone's TransformerLens model.

    `vocab` maps symbols to token ids (default: the model's tokenizer), and `prefix` is the ids put
    first, such as a BOS. `readout` turns logits into answers to `task`: "sigmoid", a threshold on
    the softmax, or a function of logits [batch, pos, out]. `untrained` replaces the freshly
    initialised twin. A model made by counterlens brings its own BOS, task and readout.
    """

    model: Any
    _: KW_ONLY
    vocab: Mapping[str, int] | None = None
    prefix: Sequence[int] = ()
    task: Task = "next"
    readout: Literal["sigmoid"] | float | Callable[[torch.Tensor], torch.Tensor] | None = None
    untrained: Any = None
    name: str | None = None

    def __post_init__(self) -> None:
        for model in (self.model, *([] if self.untrained is None else [self.untrained])):
            if not (isinstance(model, torch.nn.Module) and hasattr(model, "hook_dict")):
                raise InputError(f"a {type(model).__name__} is not a TransformerLens model")
        if self.task not in get_args(Task):
            raise InputError(
                f"there is no task {self.task!r}; {suggest(self.task, get_args(Task))}"
            )
        is_threshold = isinstance(self.readout, float) and 0 < self.readout < 1
        if not (self.readout in (None, "sigmoid") or is_threshold or callable(self.readout)):
            raise InputError(
                f"readout={self.readout!r} must be 'sigmoid', a threshold between 0 and 1 on the "
                "softmax, or a function"
            )


def as_subject(model: Any) -> Subject:
    """A bare model takes the BOS that TransformerLens would give it."""
    if isinstance(model, Subject):
        return model
    return Subject(model, prefix=default_prefix(Subject(model).model))


def reader_for(model: Any, language: Language, device: str = "cpu") -> Reader:
    """A checked reader. Run it inside `lent`."""
    if not isinstance(language, Language):
        raise InputError(f"{language!r:.60} is not a language; make one with counterlens.language")
    subject = as_subject(model)
    card = card_of(subject.model)
    ids = symbol_ids(subject.model, language, subject.vocab)
    own_readout = card is not None and subject.readout is None
    task = card.task if card and own_readout else subject.task
    return Reader(
        model=subject.model,
        language=language,
        task=task,
        name=subject.name or (card.source if card else str(subject.model.cfg.model_name)),
        ids=ids,
        prefix=tuple(subject.prefix) or (default_prefix(subject.model) if card else ()),
        pad=padding_id(subject.model),
        decoder=make_decoder(subject.model, language, task, subject.readout, ids),
        device=check_device(device),
    )


@contextmanager
def bind(model: Any, language: Language, device: str = "cpu") -> Iterator[Reader]:
    reader = reader_for(model, language, device)
    with lent(reader):
        yield reader


@contextmanager
def lent(reader: Reader) -> Iterator[None]:
    """The model in eval mode on the reader's device, and afterwards as it was found."""
    model = reader.model
    modes = [(module, module.training) for module in model.modules()]
    home, configured = next(model.parameters()).device, model.cfg.device
    try:
        model.eval()
        if home != reader.device:
            model.to(reader.device)
        with torch.no_grad():
            yield
    finally:
        if home != reader.device:
            model.to(home)
            model.cfg.device = configured
        for module, training in modes:
            module.training = training


def check_device(device: str) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:  # torch asserts when built without CUDA
        raise InputError(f"device {device!r} cannot be used here: {error}") from None
