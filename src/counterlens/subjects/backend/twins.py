"""Untrained twins: the same modules as a model, with every weight drawn afresh."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import nn

from counterlens.exceptions import InputError

Initialiser = Callable[[nn.Module], None]
Build = Callable[[], nn.Module]  # makes a newly initialised model on the CPU
_POSITION_NAMES = ("pos", "wpe")


@dataclass(frozen=True)
class TwinSource:
    """One way to initialise a model."""

    name: str
    make: Callable[[int], nn.Module]
    """From a seed or, where there is only a fixed number of twins, from an index."""
    count: int | None = None


@contextmanager
def own_random_stream(seed: int) -> Iterator[None]:
    """Libraries initialise from torch's global generator, which belongs to the user."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def no_twin(cause: str) -> InputError:
    return InputError(
        f"cannot make an untrained twin: {cause}; give a function from a seed to a fresh model as "
        "Subject(model, untrained=...)"
    )


def sources(model: nn.Module, schemes: Mapping[str, Build]) -> list[TwinSource]:
    """A source for each way in which the model may have been initialised, and one for any other."""
    fresh = [_fresh_source(name, model, build) for name, build in schemes.items()]
    fresh[0].make(0)  # a model that cannot be rebuilt is refused now, before any long work
    return [*fresh, _at_own_scale(model, fresh[0])]


def _fresh_source(name: str, model: nn.Module, build: Build) -> TwinSource:
    @torch.no_grad()
    def make(seed: int) -> nn.Module:
        with own_random_stream(seed):
            twin = build()
        weights = dict(twin.named_parameters())
        for key, fixed in _fixed_positions(model).items():
            weights[key].copy_(fixed).requires_grad_(False)
        return twin.eval()

    return TwinSource(name, make)


def _at_own_scale(model: nn.Module, source: TwinSource) -> TwinSource:
    """Random weights with the mean and spread of each of the model's own.

    A user may have initialised a model in any way. If it was never trained, it is like these
    twins, whatever that way was.
    """

    @torch.no_grad()
    def make(seed: int) -> nn.Module:
        twin, generator = source.make(seed), torch.Generator().manual_seed(seed)
        weights, fixed = dict(model.named_parameters()), _fixed_positions(model)
        for name, weight in twin.named_parameters():
            if name in weights and name not in fixed:
                spread, mean = torch.std_mean(weights[name].float(), correction=0)
                weight.normal_(float(mean), float(spread), generator=generator)
        return twin

    return TwinSource("random weights of the model's own scale", make)


def reinitialised(model: nn.Module, initialise: Initialiser) -> nn.Module:
    """A copy without the user's hooks, in which `initialise` and torch have set every weight.

    A weight that neither knows is kept only where training cannot have touched it.
    """
    stand_ins: dict[int, object] = {
        id(weight): nn.Parameter(torch.full_like(weight, torch.nan, device="cpu"))
        for weight in model.parameters()
        if weight.is_floating_point()
    }
    for module in model.modules():
        for name, value in vars(module).items():
            if isinstance(value, dict | list) and ("_hooks" in name or name == "ctx"):
                stand_ins[id(value)] = type(value)()
            elif name == "tokenizer":
                stand_ins[id(value)] = value
            elif name == "counterlens":
                stand_ins[id(value)] = None
    try:
        twin = copy.deepcopy(model, stand_ins)
    except (TypeError, RuntimeError) as error:
        raise no_twin(f"the model cannot be copied ({error})") from error
    initialise(twin)
    for module in reversed(list(twin.modules())):  # a parent may overrule its children
        _reset(module)
    originals = dict(model.named_parameters())
    partly_frozen = any(weight.requires_grad for weight in originals.values())
    for name, weight in twin.named_parameters():
        if weight.isnan().any():
            original = originals[name]
            frozen = partly_frozen and not original.requires_grad
            if not (frozen or _is_constant(original)):
                raise no_twin(f"nothing says how its weight {name!r} was initialised")
            weight.copy_(original)
    return twin


def _is_constant(weight: torch.Tensor) -> bool:
    """Training leaves no weight with one value throughout, nor a single number at 0 or 1."""
    return bool(weight.min() == weight.max() if weight.numel() > 1 else weight.item() in (0, 1))


def _reset(module: nn.Module) -> None:
    if isinstance(module, nn.MultiheadAttention):  # its own initialiser is private
        for name, weight in module.named_parameters():
            if name.endswith("proj_weight"):
                nn.init.xavier_uniform_(weight)
            elif name.endswith("bias"):
                nn.init.zeros_(weight)
            elif name in ("bias_k", "bias_v"):
                nn.init.xavier_normal_(weight)
    elif callable(reset := getattr(module, "reset_parameters", None)):
        reset()


def _fixed_positions(model: nn.Module) -> dict[str, torch.Tensor]:
    """Position tables that training left alone. A wholly frozen model may have learnt its own."""
    partly_frozen = any(weight.requires_grad for weight in model.parameters())
    return {
        name: weight
        for name, weight in model.named_parameters()
        if weight.ndim > 1
        and any(word in name.lower().replace("post", "") for word in _POSITION_NAMES)
        and ((partly_frozen and not weight.requires_grad) or not weight.any())
    }
