"""What a probe is asked to read: a value for every token."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Shaped

from counterlens.exceptions import InputError, suggest
from counterlens.languages import limits
from counterlens.languages.language import Language
from counterlens.languages.text import Text
from counterlens.languages.trace import Trace

# (string, its counters [pos, counter]) -> values [pos] or [pos, counter]
TargetFunction = Callable[[str, torch.Tensor], Any]
Target = str | TargetFunction
AnyTargets = Target | Iterable[Target] | Mapping[str, TargetFunction] | None
Targets = Mapping[str, TargetFunction | None]  # None for a built-in one

EMPTY_STACK = "<empty>"
MOST_ORDERED_CLASSES = 100  # a number with more values than this is regressed


def remaining(trace: Trace) -> np.ndarray:
    """What the token and those after it add up to: the counter, as counted from the right."""
    corpus = trace.corpus
    before = np.roll(trace.counters, 1, axis=0) * (corpus.positions > 0)[:, None]
    return trace.counters[corpus.last_rows][corpus.owners] - before


def _tokens_read(trace: Trace) -> np.ndarray:
    return trace.corpus.positions[:, None] + 1


def _tokens_left(trace: Trace) -> np.ndarray:
    corpus = trace.corpus
    return (corpus.lengths[corpus.owners] - corpus.positions)[:, None]


_NUMBERS: dict[str, Callable[[Trace], np.ndarray]] = {
    "depth": lambda trace: trace.counters,
    "nonzero": lambda trace: (trace.counters != 0).view(np.int8),
    "depth_per_position": lambda trace: trace.counters / _tokens_read(trace).astype(np.float32),
    "total": lambda trace: trace.counters.sum(axis=1, keepdims=True),
    "position": _tokens_read,
    "remaining": remaining,
    "remaining_per_position": lambda trace: remaining(trace) / _tokens_left(trace),
}
_OF_A_STACK = ("top", "distance")
BUILT_IN = (*_NUMBERS, "state", *_OF_A_STACK)


@dataclass(frozen=True, eq=False)
class Labels:
    """One target's values. A target that is the same for all counters is probed once for all."""

    target: str
    counters: tuple[int, ...]
    values: Shaped[np.ndarray, " row"]
    known: Bool[np.ndarray, " row"] | None = None
    """Where there is a value, unless that is everywhere. Other rows are not fitted or scored."""
    names: tuple[str, ...] = ()
    """For classes without an order, the name that each value stands for."""

    @property
    def continuous(self) -> bool:
        return self.values.dtype.kind == "f"


def name_targets(given: AnyTargets) -> Targets:
    """A name, a function, several of either, or functions by name."""
    if isinstance(given, Mapping):
        pairs = [(str(name), target) for name, target in given.items()]
    else:
        several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        pairs = [(getattr(target, "__name__", str(target)), target) for target in several]
    targets: dict[str, TargetFunction | None] = {}
    for name, target in pairs:
        if not callable(target) and name not in BUILT_IN:
            raise InputError(f"there is no target {target!r:.60}; {suggest(target, BUILT_IN)}")
        if callable(target) and (name in BUILT_IN or name in targets):
            raise InputError(
                f"the target name {name!r} is taken; name functions with "
                "targets={'my_name': function, ...}"
            )
        targets[name] = target if callable(target) else None
    return targets


def check_targets(language: Language | Text, names: Iterable[str]) -> None:
    for name in names:
        if name in _OF_A_STACK and not language.stack_pairs:
            raise InputError(
                f"the target {name!r} needs a stack language, such as dyck2, and {language.name} "
                "has only counters"
            )


def label(
    language: Language | Text, trace: Trace, targets: Targets, counters: Sequence[int]
) -> list[Labels]:
    check_targets(language, targets)
    found = []
    for name, function in targets.items():
        values, known, names = (
            _apply(name, function, trace) if function else _built_in(name, language, trace)
        )
        if values.dtype.kind == "f" or (not names and _has_many_values(values)):
            values = values.astype(np.float32)
        shared = values.shape[1] == 1
        for column in [0] if shared else counters:
            where = None if known is None or known[:, column].all() else known[:, column]
            owners = tuple(counters) if shared else (column,)
            found.append(
                Labels(name, owners, np.ascontiguousarray(values[:, column]), where, names)
            )
    return found


_Values = tuple[np.ndarray, np.ndarray | None, tuple[str, ...]]  # [row, column], where known, names


def _built_in(name: str, language: Language | Text, trace: Trace) -> _Values:
    if name in _NUMBERS:
        return _NUMBERS[name](trace), None, ()
    if name == "state":
        return trace.states[:, None], None, (*language.state_names, "<illegal>")
    assert trace.top is not None and trace.distance is not None and language.stack_pairs
    if name == "distance":
        return trace.distance[:, None], trace.distance[:, None] >= 0, ()
    openers = (trace.corpus.alphabet[opening] for opening, _ in language.stack_pairs)
    return trace.top[:, None] + 1, trace.legal[:, None], (EMPTY_STACK, *openers)


def _has_many_values(values: np.ndarray) -> bool:
    wide = int(values.max()) - int(values.min()) >= MOST_ORDERED_CLASSES
    return wide and len(pd.unique(values.ravel())) > MOST_ORDERED_CLASSES


def _apply(name: str, function: TargetFunction, trace: Trace) -> _Values:
    parts = []
    by_string = torch.tensor(trace.counters).long().split(trace.corpus.lengths.tolist())
    for string, counters in zip(trace.strings(), by_string, strict=True):
        try:
            returned = function(string, counters)
        except TypeError as error:
            raise InputError(
                f"the target {name!r} must be a function of a string and its counters: {error}"
            ) from error
        given = np.array(
            returned.tolist() if hasattr(returned, "tolist") else returned, dtype=object
        )
        if given.shape not in {(len(counters),), (len(counters), 1), tuple(counters.shape)}:
            raise InputError(
                f"the target {name!r} gave shape {given.shape} for {string!r:.60}; it must give "
                f"numbers or class names of shape ({len(counters)},) or {tuple(counters.shape)}"
            )
        parts.append(given.reshape(len(counters), -1))
    if len({part.shape[1] for part in parts}) > 1:
        raise InputError(f"the target {name!r} gave a column a counter for only some strings")
    cells = np.concatenate(parts)
    known = pd.notna(cells)
    present, names = _typed(name, cells[known], has_gaps=not known.all())
    values = np.zeros(cells.shape, dtype=present.dtype)
    values[known] = present
    return values, known, names


def _typed(name: str, cells: np.ndarray, has_gaps: bool) -> tuple[np.ndarray, tuple[str, ...]]:
    if not len(cells):
        raise InputError(f"the target {name!r} has no value at any token")
    if pd.api.types.infer_dtype(cells) == "string":
        codes, names = pd.factorize(cells, sort=True)
        if len(names) > limits.MAX_STATES:
            raise InputError(
                f"the target {name!r} has {len(names):,} named classes, above the limit of "
                f"{limits.MAX_STATES}; group the rare ones"
            )
        return codes, tuple(names)
    numbers = np.array(cells.tolist())
    if numbers.dtype.kind not in "biuf" or not np.isfinite(numbers).all():
        raise InputError(
            f"the target {name!r} must give finite numbers, or else class names as text, with "
            "None or NaN where it has no value"
        )
    # NaN turns whole numbers into floats, and must not decide whether they are classes.
    whole = numbers.dtype.kind != "f" or (has_gaps and (numbers == numbers.round()).all())
    return numbers.astype(np.int64 if whole else np.float32), ()
