"""Making TransformerLens models, under whichever major version is installed.

`hooked` (3.9) and `bridge` (4.x) offer the same functions. Importing either takes seconds, so it
waits for the first call.
"""

from functools import cache
from importlib import import_module, metadata
from types import ModuleType
from typing import Any

import torch

from counterlens.subjects.backend.twins import own_random_stream
from counterlens.subjects.card import Architecture, Weights

HookedModel = Any  # a HookedTransformer or a TransformerBridge, which share no typed base


def build(architecture: Architecture, weights: Weights, alphabet: tuple[str, ...]) -> HookedModel:
    """A model on the CPU with a copy of these weights, and a token for each symbol."""
    from counterlens.subjects.backend.tokenizer import symbol_tokenizer

    with own_random_stream(0):
        model = _installed().build(architecture, weights)
    model.tokenizer = symbol_tokenizer(alphabet)
    model.cfg.tokenizer_prepends_bos = False
    model.cfg.default_prepend_bos = architecture.bos
    if architecture.positions in ("sinusoidal", "none"):
        _installed().position_table(model).requires_grad_(False)
    return model.eval()


def weights_of(model: HookedModel) -> Weights:
    """A copy of the current weights of a model made by `build`."""
    return {
        name: weight.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, weight in _installed().named_weights(model).items()
    }


def of_model(model: HookedModel) -> ModuleType:
    """Version 3.9 has bridges too."""
    return _module("bridge" if hasattr(model, "original_model") else "hooked")


@cache
def _installed() -> ModuleType:
    return _module("hooked" if metadata.version("transformer-lens").startswith("3.") else "bridge")


def _module(name: str) -> ModuleType:
    return import_module(f"{__package__}.{name}")
