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
    digest.update(model.ids.astype("<i8").tobytes())
    for weight in model.subject.model.parameters():
        sample = weight.detach().flatten()[:: max(weight.numel() // _SAMPLED, 1)]
        digest.update(sample.cpu().float().numpy().tobytes())
    # A user's hook or activation function changes these. Devices differ in the later digits.
    for values in (
        backend.run(backend.trial),
        *backend.capture(backend.trial, backend.default_hooks()[-1:]),
    ):
        digest.update(f"{float(torch.linalg.vector_norm(values.cpu().double())):.2e}".encode())
    return digest.hexdigest()[:16]


def how_read(model: BoundModel) -> dict[str, Any]:
    """What a co-author needs, beside the weights, to repeat a run."""
    language, subject = model.language, model.subject
    readout = subject.readout
    return {
        "vocab": "its tokenizer"
        if isinstance(language, Text)
        else dict(zip(language.alphabet, model.ids.tolist(), strict=False)),
        "prefix": list(model.prefix),
        "suffix": list(subject.suffix or model.suffix),
        "task": model.task.name if model.task else None,
        "readout": f"the function {getattr(readout, '__name__', '')}"
        if callable(readout)
        else readout,
        "answer_at": subject.answer_at if model.answers_per_string else None,
    }
