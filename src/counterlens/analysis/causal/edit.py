"""One of `intervene`'s edits as a hook function, for a user's own `run_with_hooks`."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from jaxtyping import Int
from pydantic import Field, FiniteFloat
from torch import Tensor

from counterlens.analysis.causal.directions import Design
from counterlens.analysis.causal.editor import Editor
from counterlens.analysis.causal.study import Activations, plan_study
from counterlens.analysis.inputs import pick_counters
from counterlens.exceptions import InputError
from counterlens.languages.corpus import Corpus, String
from counterlens.languages.language import Language
from counterlens.options import CausalTarget, Computed, Method, check
from counterlens.subjects import backend
from counterlens.subjects.collect import collect
from counterlens.subjects.reader import Reader
from counterlens.subjects.subject import bind

Positions = Int[np.ndarray, " edited"]
HookFunction = Callable[..., Tensor]


class _Request(Computed):
    hook: str
    method: Method
    target: CausalTarget
    counter: int
    position: int | None = Field(ge=0)
    by: FiniteFloat


def edit(
    model: Any,
    language: Language,
    strings: Iterable[String] | None = None,
    *,
    hook: str,
    method: Method = "steer",
    target: CausalTarget = "depth",
    counter: int = 0,
    position: int | None = None,
    by: float = 1,
    on: String | None = None,
    donor: String | None = None,
    seed: int = 0,
    device: str = "cpu",
) -> HookFunction:
    """The edit that `intervene` fits from these strings and seed, as a function for `hook`.

    It edits the token at `position`, counted from 0 without any BOS, or else every position that
    it can. `steer` adds `by` to the target: depth steps, or 1 and -1 for nonzero. `swap` takes the
    counter from the string `donor`. It and `erase` need `on`, the string that they will run on.
    """
    given = {"hook": hook, "method": method, "target": target, "counter": counter}
    check(
        _Request, {**given, "position": position, "by": by, "seed": seed, "device": device}, "edit"
    )
    if method != "steer" and on is None:
        raise InputError(f"edit: {method} needs on=, the string that it will run on")
    if (method == "swap") != (donor is not None):
        raise InputError("edit: donor= goes with method='swap', which needs it")
    if method != "steer" and by != 1:
        raise InputError(f"edit: by= is the size of a steer, and means nothing to {method}")
    with bind(model, language, device) as reader:
        reader.resolve_hooks([hook])
        if backend.stream_goes_round(reader.model, hook):
            raise InputError(
                f"edit: on this model {hook} is only the MLP's input, so one hook there cannot "
                f"edit the stream; edit {hook.replace('resid_mid', 'attn_out')}"
            )
        pick_counters(language, [counter])
        ours, theirs = (
            _encode(reader, on, "on", position),
            _encode(reader, donor, "donor", position),
        )
        design = Design(plan_study(reader, strings, seed).fitted)
        editor = Editor(design, hook, _activations(reader, design.strings.corpus, hook))
        donated = _activations(reader, theirs, hook) if theirs else torch.empty(0)

    regression = design.regression(counter, target)
    positions = ours.positions if ours else np.arange(design.n_positions)
    if position is not None:
        positions = np.array([position])
    if method != "erase":
        positions = positions[regression.covers(positions)]
        if not len(positions):
            place = "any position" if position is None else f"position {position}"
            raise InputError(
                f"edit: counter {counter} has no {target} direction at {place}: in these strings "
                "it does not vary there once the token and the other counters are fixed"
            )
    if ours and theirs:
        positions = positions[positions < len(theirs.symbols)]
        positions = positions[ours.symbols[positions] == theirs.symbols[positions]]
        if not len(positions):
            raise InputError(
                "edit: swap needs on= and donor= to have the same token where it edits"
            )
    eraser = editor.eraser(counter, target) if method == "erase" else None

    def deltas(at: Positions, activations: Activations) -> Activations:
        if ours and eraser:
            return editor.erase(eraser, at, ours.symbols[at], activations)
        if theirs:
            return editor.swap(regression, at, donated[at] - activations)
        return editor.steer(regression, at, np.full(len(at), by))

    length = len(ours.symbols) if ours else None
    return _as_hook(deltas, positions, reader.offset, length, position)


def _as_hook(
    deltas: Callable[[Positions, Activations], Activations],
    positions: Positions,
    offset: int,
    length: int | None,
    position: int | None,
) -> HookFunction:
    def apply(activations: Tensor, hook: Any = None) -> Tensor:
        tokens = activations.shape[1] - offset
        if length not in (None, tokens) or (position or 0) >= tokens:
            made_for = f"position {position}" if length is None else f"a string of {length} tokens"
            raise InputError(f"this edit was made for {made_for}, and was run on {tokens} tokens")
        at = positions[positions < tokens]
        edited = activations.flatten(2).clone()
        ours = edited[:, at + offset]
        added = deltas(np.tile(at, len(ours)), ours.detach().flatten(0, 1).float().cpu())
        edited[:, at + offset] = (ours + added.view(ours.shape).to(ours.device)).to(ours.dtype)
        return edited.view(activations.shape)

    return apply


def _encode(
    reader: Reader, string: String | None, name: str, position: int | None
) -> Corpus | None:
    if string is None:
        return None
    corpus = reader.language.encode([string], lambda _: f"edit: {name}={string!r:.60}")
    if (length := len(corpus.symbols)) > reader.max_len:
        raise InputError(f"edit: {name}= has {length} tokens, and the model takes {reader.max_len}")
    if position is not None and position >= length:
        raise InputError(f"edit: position {position} is past the {length} tokens of {name}=")
    return corpus


def _activations(reader: Reader, corpus: Corpus, hook: str) -> Activations:
    ((_, activations),) = collect(reader, corpus, [hook])
    return activations.cpu()
