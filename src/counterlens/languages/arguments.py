"""Checks of the plain values that this package's public functions take."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from counterlens.exceptions import InputError


def whole_number(name: str, value: object) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < 0:
        raise InputError(f"{name}={value!r:.60} must be a whole number")
    return int(value)


def listed(name: str, values: Any, wanted: str) -> list[Any]:
    """The items of a list, an array, a generator or the like. One text is not such a list."""
    is_scalar = getattr(values, "ndim", 1) == 0
    if isinstance(values, str | bytes | Mapping) or is_scalar or not isinstance(values, Iterable):
        raise InputError(f"{name} is {values!r:.60}; pass {wanted}")
    return list(values)


def strings_listed(name: str, strings: object) -> list[Any]:
    wanted = "a list of strings, or read a file with read_strings"
    if isinstance(strings, str):
        raise InputError(f"{name} is the single text {strings!r:.60}; pass {wanted}")
    if not (found := listed(name, strings, wanted)):
        raise InputError(f"there are no {name}: the corpus is empty")
    return found


def check_where(where: object) -> None:
    if not callable(where):
        raise InputError(
            f"where={where!r:.60} must be a function from a string's index to its name"
        )


def file_path(path: Any) -> str:
    """The path as text, with `~` expanded."""
    with contextlib.suppress(TypeError, UnicodeError):
        if b"\0" not in os.fsencode(path):
            return os.path.expanduser(os.fsdecode(path))  # noqa: PTH111 - pathlib's can raise
    raise InputError(f"path={path!r:.60} must be the path of a file, as text or a Path")
