"""What a probe is asked to read: a value for every token."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Shaped

from counterlens.exceptions import InputError, suggest
from counterlens.languages.corpus import Corpus
from counterlens.languages.machine import Counters

# (string, its counters [pos, counter]) -> values [pos] or [pos, counter]
TargetFunction = Callable[[str, torch.Tensor], Any]
Targets = Mapping[str, TargetFunction | None]  # None for a built-in one

_BUILT_IN: dict[str, Callable[[Corpus, Counters], np.ndarray]] = {
    "depth": lambda corpus, counters: counters,
    "nonzero": lambda corpus, counters: counters != 0,
    "depth_per_position": lambda corpus, counters: counters / (corpus.positions[:, None] + 1),
    "total": lambda corpus, counters: counters.sum(axis=1, keepdims=True),
    "position": lambda corpus, counters: corpus.positions[:, None] + 1,
}


@dataclass(frozen=True, eq=False)
class Column:
    """One target's labels. A target that is the same for all counters is probed once for all."""

    target: str
    counters: tuple[int, ...]
    values: Shaped[np.ndarray, " row"]

    @property
    def continuous(self) -> bool:
        return self.values.dtype.kind == "f"


def name_targets(given: Any) -> Targets:
    """A name, a function, several of either, or functions by name."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        several = [given] if isinstance(given, str) or callable(given) else given
        pairs = [(getattr(target, "__name__", str(target)), target) for target in several]
    targets: dict[str, TargetFunction | None] = {}
    for name, target in pairs:
        if not callable(target) and name not in _BUILT_IN:
            raise InputError(f"there is no target {target!r}; {suggest(target, _BUILT_IN)}")
        if callable(target) and (name in _BUILT_IN or name in targets):
            raise InputError(
                f"the target name {name!r} is taken; name functions with "
                "targets={'my_name': function, ...}"
            )
        targets[name] = target if callable(target) else None
    return targets


def label(
    corpus: Corpus, values: Counters, targets: Targets, counters: Sequence[int]
) -> list[Column]:
    columns = []
    for name, function in targets.items():
        labels = (
            _apply(name, function, corpus, values) if function else _BUILT_IN[name](corpus, values)
        )
        labels = labels.astype(np.float32 if labels.dtype.kind == "f" else np.int64)
        if labels.shape[1] == 1:
            columns.append(Column(name, tuple(counters), labels[:, 0]))
        else:
            columns += [Column(name, (counter,), labels[:, counter]) for counter in counters]
    return columns


def _apply(name: str, function: TargetFunction, corpus: Corpus, counters: Counters) -> np.ndarray:
    labels = []
    by_string = torch.from_numpy(counters).long().split(corpus.lengths.tolist())
    for string, values in zip(corpus.strings(), by_string, strict=True):
        given = np.asarray(function(string, values))
        shapes = {(len(values),), (len(values), 1), tuple(values.shape)}
        if given.shape not in shapes or given.dtype.kind not in "biuf":
            raise InputError(
                f"the target {name!r} gave {given.dtype} of shape {given.shape} for {string!r:.60}"
                f"; it must give numbers of shape ({len(values)},) or {tuple(values.shape)}"
            )
        if not np.isfinite(given).all():
            raise InputError(f"the target {name!r} gave NaN or infinity for {string!r:.60}")
        labels.append(given.reshape(len(values), -1))
    return np.concatenate(labels)
