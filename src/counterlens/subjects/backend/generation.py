"""Where the tokens that a hook is given stand in their string.

Under a key-value cache a hook sees only the new tokens, and neither library tells it where they
start. The model's own `forward`, further up the call stack, does know.
"""

import inspect
from typing import Any, NamedTuple

from torch import Tensor, nn

from counterlens.exceptions import InputError

Variables = dict[str, Any]


class Step(NamedTuple):
    tokens_before: int
    is_whole: bool
    """False under a cache and during `generate`, where more tokens may follow."""


def current_step(tokens_now: int) -> Step:
    """To be called from a hook that was given so many tokens."""
    calls = _calls_of_modules()
    forwards = [variables for method, variables in calls if method == "forward"]
    if any(_is_padded_on_the_left(variables.get("attention_mask")) for variables in forwards):
        raise InputError(
            "an edit counts positions from the first token, and these strings are padded on the "
            "left; run them one at a time, or pad on the right"
        )
    if not _was_given_a_cache(forwards):
        return Step(0, is_whole=not any("generate" in method for method, _ in calls))
    for _, variables in calls:
        if (before := _tokens_before(variables, tokens_now)) is not None:
            return Step(before, is_whole=False)
    raise InputError(
        "this model's cache does not say how many tokens it holds, so the edit cannot find its "
        "positions; run the whole string, or generate without the cache"
    )


def _calls_of_modules() -> list[tuple[str, Variables]]:
    """Each method of a torch module that is running, with its variables, from the innermost."""
    calls, frame = [], inspect.currentframe()
    while frame is not None:
        code = frame.f_code
        if code.co_varnames[:1] == ("self",) and isinstance(frame.f_locals.get("self"), nn.Module):
            calls.append((code.co_name, frame.f_locals))
        frame = frame.f_back
    return calls


def _is_padded_on_the_left(mask: Any) -> bool:
    by_token = isinstance(mask, Tensor) and mask.ndim == 2 and not mask.is_floating_point()
    return by_token and not mask[:, 0].all()


def _was_given_a_cache(forwards: list[Variables]) -> bool:
    """The inner parts of a Hugging Face model make one for themselves, in a whole run too. Its
    argument's name differs from release to release, so a cache is known by its class."""
    whole_models = [variables for variables in forwards if hasattr(variables["self"], "generate")]
    return any(
        type(value).__name__.endswith("Cache") and type(value).__name__ != "ActivationCache"
        for variables in whole_models or forwards
        for value in (*variables.values(), *variables.get("kwargs", {}).values())
    )


def _tokens_before(variables: Variables, tokens_now: int) -> int | None:
    if "past_kv_cache" in variables:  # HookedTransformer's
        if isinstance(offset := variables.get("pos_offset"), int):
            return offset
        mask = variables.get("attention_mask")  # of the cached tokens and the new
        return None if mask is None else mask.shape[-1] - tokens_now
    for name in ("cache_position", "position_ids"):  # Hugging Face's
        if isinstance(positions := variables.get(name), Tensor):
            return int(positions.max()) + 1 - tokens_now
    return None
