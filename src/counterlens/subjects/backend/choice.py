"""Which back end a model gets, and where it runs meanwhile."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from counterlens.exceptions import InputError
from counterlens.subjects.backend import huggingface
from counterlens.subjects.backend.base import Backend
from counterlens.subjects.backend.modules import ModuleBackend
from counterlens.subjects.backend.transformer import TransformerBackend


def backend_for(model: nn.Module, hooks: Sequence[str] | None) -> Backend:
    # By name, so that a plain module does not wait for either library to be imported.
    kinds = {base.__name__ for base in type(model).__mro__}
    if kinds & {"HookedTransformer", "TransformerBridge"}:
        return TransformerBackend(model)
    if "PreTrainedModel" not in kinds:
        return ModuleBackend(model)
    by_submodule = hooks and not any("hook_" in hook for hook in hooks)
    return huggingface.Unbridged(model) if by_submodule else huggingface.bridged(model)


@contextmanager
def lent(model: nn.Module, device: torch.device | None) -> Iterator[None]:
    """The model in eval mode, on `device` if there is one; afterwards as it was found."""
    with ExitStack() as undo:
        undo.callback(_set_modes, [(module, module.training) for module in model.modules()])
        model.eval()
        homes = {weight.device for weight in model.parameters()}
        if device is not None and homes - {device}:
            if len(homes) > 1:
                raise InputError(
                    f"the model is split over {', '.join(sorted(map(str, homes)))}, and could not "
                    "be put back after a move; leave device= out to run it where it is"
                )
            undo.callback(_move, model, *homes)
            _move(model, device)
        # torch's fused encoder skips its submodules, or hands them nested tensors.
        undo.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        torch.backends.mha.set_fastpath_enabled(False)
        with torch.no_grad():
            yield


def usable_device(name: str | None) -> torch.device | None:
    try:
        return None if name is None else torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:  # each for some missing device
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"device {name!r} cannot be used here: {cause:.200}") from None


def _move(model: Any, device: torch.device) -> None:
    # TransformerLens 3.9 would keep only "cuda" of a torch.device, and prints each move.
    quiet = (
        {"print_details": False} if hasattr(model, "hook_dict") and hasattr(model, "cfg") else {}
    )
    model.to(str(device), **quiet)


def _set_modes(modes: list[tuple[nn.Module, bool]]) -> None:
    for module, training in modes:
        module.training = training
