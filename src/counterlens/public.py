"""What every public function that computes has in common."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from counterlens.exceptions import InputError, suggest
from counterlens.precision import full_precision

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def public(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Run at full precision, and answer a call that does not fit with an InputError."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        for name in sorted(kwargs.keys() - signature.parameters.keys()):
            hint = suggest(name, signature.parameters)
            raise InputError(f"{function.__name__} has no argument {name!r}; {hint}")
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InputError(f"{function.__name__}: {error}") from None
        positional: Any = map(_python_scalar, args)
        named: Any = {name: _python_scalar(value) for name, value in kwargs.items()}
        with full_precision():
            return function(*positional, **named)

    return checked


def _python_scalar(value: Any) -> Any:
    """numpy's and torch's single numbers pass for Python's own."""
    return value.item() if getattr(value, "ndim", None) == 0 else value
