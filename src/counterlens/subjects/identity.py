"""What tells one model from another in a result, whatever either is called."""

import hashlib
from typing import Any

import torch

from counterlens.languages.text import Text
from counterlens.subjects.bound import BoundModel

_SAMPLED = 4096  # numbers of each weight; training changes nearly all of them


def fingerprint(model: BoundModel) -> str:
    """Of the weights, of what the model computes with them, and of the input that it is given."""
    language, backend = model.language, model.backend
    rules = language.pairs if isinstance(language, Text) else language.spec.model_dump_json()
    digest = hashlib.sha256(repr((rules, model.prefix, model.suffix)).encode())
    digest.update(repr(_vocab(model)).encode())
    for weight in model.subject.model.parameters():
        sample = weight.detach().flatten()[:: max(weight.numel() // _SAMPLED, 1)]
        digest.update(sample.cpu().float().numpy().tobytes())
    # A user's hook or activation function changes these. Devices differ in the later digits.
    (last,) = backend.capture(backend.trial, backend.default_hooks()[-1:])
    for values in (last, backend.run(backend.trial)):
        digest.update(f"{_signed_sum(values):.2e}".encode())
    return digest.hexdigest()[:16]


def how_read(model: BoundModel) -> dict[str, Any]:
    """What a co-author needs, beside the weights, to repeat a run."""
    subject, end = model.subject, model.readout.end
    readout: Any = subject.readout
    if callable(readout):
        readout = f"the function {getattr(readout, '__name__', type(readout).__name__)}"
    hashes = model.training_strings.hashes
    return {
        "class": type(subject.model).__name__,
        "vocab": _vocab(model),
        "prefix": list(model.prefix),
        "suffix": list(model.suffix) if end is None else [end],
        "task": model.task.name if model.task else None,
        "readout": readout,
        "answer_at": subject.answer_at if model.answers_per_string else None,
        "hooks": subject.hooks and list(subject.hooks),
        "training_strings": None if hashes is None else len(hashes),
    }


def _signed_sum(values: torch.Tensor) -> float:
    """Any change moves it, where a norm would hide a change of signs or of order."""
    numbers = values.cpu().double().flatten().nan_to_num(0, 0, 0)
    return float(numbers @ torch.arange(len(numbers), dtype=torch.float64).square().cos())


def _vocab(model: BoundModel) -> dict[str, int] | str:
    if isinstance(model.language, Text):
        return "its tokenizer"
    return dict(zip(model.language.alphabet, model.ids.tolist(), strict=False))
