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

_TRANSFORMER_LENS = {"HookedTransformer", "TransformerBridge"}


def backend_for(model: nn.Module, hooks: Sequence[str] | None) -> Backend:
    kinds = _kinds(model)
    if kinds & _TRANSFORMER_LENS:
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
        if len(homes) == 1 and "HookedTransformer" in _kinds(model):
            undo.enter_context(_configured_for(model.cfg, *homes))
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
    if name is None:
        return None
    try:
        trial = torch.zeros(1, device=name)
        trial.cpu()  # "meta" holds no numbers
    except (RuntimeError, AssertionError, ImportError) as error:  # each for some missing device
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"device {name!r} cannot be used here: {cause:.200}") from None
    return trial.device


def _kinds(model: nn.Module) -> set[str]:
    """By name, so that a plain module does not wait for either library to be imported."""
    return {base.__name__ for base in type(model).__mro__}


def _move(model: Any, device: torch.device) -> None:
    # TransformerLens 3.9 would keep only "cuda" of a torch.device, and prints each move.
    quiet = {"print_details": False} if _kinds(model) & _TRANSFORMER_LENS else {}
    model.to(str(device), **quiet)


@contextmanager
def _configured_for(config: Any, home: torch.device) -> Iterator[None]:
    """A HookedTransformer sends its input wherever its config says. That is not where its weights
    are after a move to a torch.device, or in the twin of a model that is split."""
    found = config.device, config.n_devices
    config.device, config.n_devices = str(home), 1
    try:
        yield
    finally:
        config.device, config.n_devices = found


def _set_modes(modes: list[tuple[nn.Module, bool]]) -> None:
    for module, training in modes:
        module.training = training
