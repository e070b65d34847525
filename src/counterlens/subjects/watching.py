"""Watching hooks during a run, without disturbing any that the user has attached."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from jaxtyping import Int
from torch import Tensor


class _Done(Exception):
    """Ends a forward pass once the last hook wanted has been seen."""


def has_hooks(model: Any) -> bool:
    return any(point._forward_hooks for point in model.hook_dict.values())


def capture(
    model: Any, hooks: Sequence[str], runs: Iterable[Callable[[], Any]]
) -> Iterator[list[Tensor]]:
    """Each run's activations at `hooks`, which are in running order. A run ends at the last."""
    user_hooked, points = has_hooks(model), model.hook_dict

    def keep(seen: list[Tensor], activations: Tensor, hook: Any) -> None:
        last = len(seen) + 1 == len(hooks)
        # A user's later hook may edit the tensor in place.
        seen.append(activations.clone() if user_hooked and not last else activations)
        if last:
            raise _Done

    for run in runs:
        seen: list[Tensor] = []
        # Attached for one run at a time, so that none is left if our caller stops early.
        with _attached((points[name], partial(keep, seen)) for name in hooks), suppress(_Done):
            run()
        yield seen


def position_shapes(model: Any, tokens: Int[Tensor, "1 token"]) -> dict[str, tuple[int, ...]]:
    """The shape after [batch, pos] of each hook that starts so, in running order."""
    shapes: dict[str, tuple[int, ...]] = {}

    def record(name: str, value: Any, hook: Any) -> None:
        is_activation = isinstance(value, Tensor) and value.is_floating_point()
        if is_activation and value.shape[:2] == tokens.shape:
            shapes.setdefault(name, tuple(value.shape[2:]))

    with _attached((point, partial(record, name)) for name, point in model.hook_dict.items()):
        model(tokens)
    return shapes


@contextmanager
def _attached(hooks: Iterable[tuple[Any, Callable[..., None]]]) -> Iterator[None]:
    """Lighter than `model.hooks`, which visits every hook point, and on a bridge warns of those
    that do not fire."""
    added = []
    try:
        for point, hook in hooks:
            point.add_hook(hook)
            added.append((point, point.fwd_hooks[-1]))
        yield
    finally:
        for point, handle in added:
            handle.hook.remove()
            point.fwd_hooks[:] = [other for other in point.fwd_hooks if other is not handle]
