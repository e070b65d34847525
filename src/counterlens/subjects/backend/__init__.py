"""The only place that constructs TransformerLens objects, and knows which version is installed.

`hooked` (3.9) and `bridge` (4.x) offer the same functions. Importing either takes seconds, so it
waits for the first call.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module, metadata
from types import ModuleType
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.exceptions import InputError
from counterlens.subjects.card import Architecture, Weights

Model = Any  # a HookedTransformer or a TransformerBridge, which share no typed base


def build(architecture: Architecture, weights: Weights, alphabet: tuple[str, ...]) -> Model:
    """A model on the CPU with a copy of these weights, and a token for each symbol."""
    from counterlens.subjects.backend.tokenizer import symbol_tokenizer

    with _own_random_stream(0):
        model = _version().build(architecture, weights)
    model.tokenizer = symbol_tokenizer(alphabet)
    model.cfg.tokenizer_prepends_bos = False
    model.cfg.default_prepend_bos = architecture.bos
    if architecture.positions in ("sinusoidal", "none"):
        _version().embeddings(model)[1].requires_grad_(False)
    return model.eval()


def weights_of(model: Model) -> Weights:
    """A copy of the current weights of a model made by `build`."""
    return {
        name: weight.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, weight in _version().named_weights(model).items()
    }


def output_weights(model: Model, layer: int) -> Float[Tensor, "head d_head d_model"]:
    return model.blocks[layer].attn.W_O.detach()


def edit_hooks(
    model: Model, name: str, edit: Callable[..., Tensor]
) -> list[tuple[str, Callable[..., Tensor]]]:
    """Hooks that make `edit` at the hook `name` reach everything after it.

    A stock bridge's `hook_resid_mid` is only the MLP's input, and the stream goes round it. There
    the change is added to the stream at the end of the block.
    """
    if not stream_goes_round(model, name):
        return [(name, edit)]
    changes = []

    def record(stream: Tensor, hook: Any) -> Tensor:
        edited = edit(stream, hook=hook)
        changes.append(edited - stream)
        return edited

    def carry(stream: Tensor, hook: Any) -> Tensor:
        return stream + changes.pop()

    return [(name, record), (name.replace("_mid", "_post"), carry)]


def stream_goes_round(model: Model, name: str) -> bool:
    block, _, stage = name.rpartition(".")
    if stage != "hook_resid_mid":
        return False
    points = model.hook_dict
    return points[name] in [points.get(f"{block}.{part}.hook_in") for part in ("ln2", "mlp")]


def fresh_twin(model: Model, seed: int) -> Model:
    """The same architecture, dtype and device, newly initialised and without the user's hooks."""
    # 3.9 has bridges too.
    kind = _module("bridge") if hasattr(model, "original_model") else _version()
    with _own_random_stream(seed), torch.no_grad():
        twin = kind.reinitialised(model)
        tokens, positions = kind.embeddings(model)
        if positions is not None and _is_fixed(positions, tokens):
            kind.embeddings(twin)[1].copy_(positions).requires_grad_(False)
    return twin.eval()


def pretrained(name: str) -> Model:
    """A language model from the Hugging Face hub or its local cache."""
    try:
        with _own_random_stream(0):
            return _version().pretrained(name).eval()
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load the pretrained model {name!r}: {cause}") from None


def _is_fixed(positions: Tensor, tokens: Tensor) -> bool:
    """Whether training left the positions alone. A wholly frozen model may have learnt them."""
    return (tokens.requires_grad and not positions.requires_grad) or not positions.any()


@contextmanager
def _own_random_stream(seed: int) -> Iterator[None]:
    """TransformerLens initialises from torch's global generator, which belongs to the user."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@cache
def _version() -> ModuleType:
    return _module("hooked" if metadata.version("transformer-lens").startswith("3.") else "bridge")


def _module(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")
