"""One of `intervene`'s edits as a hook function, for a user's own `run_with_hooks`."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, FiniteFloat
from torch import Tensor

from counterlens.analysis.causal.design import Design
from counterlens.analysis.causal.editor import Editor
from counterlens.analysis.causal.sample import EditSample
from counterlens.analysis.examinee import AnyLanguage, Examinee, Strings, examinee
from counterlens.analysis.split import Indices
from counterlens.exceptions import InputError
from counterlens.languages.corpus import String
from counterlens.languages.language import Language
from counterlens.languages.trace import Trace
from counterlens.options import Computed, Method, from_arguments
from counterlens.precision import full_precision
from counterlens.public import public
from counterlens.subjects.backend.generation import current_step
from counterlens.subjects.backend.transformer import check_one_function_edits
from counterlens.subjects.bound import BoundModel
from counterlens.subjects.recording import Values

Deltas = Callable[[Indices, Values], Values]  # from positions and their activations


class _Request(Computed):
    hook: str
    method: Method = "steer"
    target: Literal["nonzero", "depth"] = "depth"
    counter: int = 0
    position: int | None = Field(None, ge=0, lt=2**16)
    by: FiniteFloat = 1


@public
def edit(
    model: Any,
    language: AnyLanguage,
    strings: Strings = None,
    *,
    hook: str,
    method: Method = "steer",
    target: Literal["nonzero", "depth"] = "depth",
    counter: int = 0,
    position: int | None = None,
    by: float = 1,
    on: String | None = None,
    donor: String | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> Callable[..., Tensor]:
    """The edit that `intervene` fits from these strings and seed, as a function for `hook`.

    The function takes activations [batch, pos, ...] and returns the edited ones. Under a key-value
    cache it edits the same tokens as in a whole run.

    Args:
        model: A model or a Subject with an answer at each token.
        language: A language, its name or its file.
        strings: The strings to fit on, or how many to sample.
        hook: The name of one hook.
        method: "steer" adds `by` to the target, "swap" takes it from `donor`, "erase" removes it.
        target: "depth", or "nonzero" for whether the counter is above zero.
        counter: Numbered from 0.
        position: The token to edit, from 0 and without any BOS; by default all that can be edited.
        by: For "steer": steps of depth, or 1 and -1 for "nonzero".
        on: The string that the hook will run on; "swap" and "erase" need it.
        donor: For "swap": the string to take the counter from, where its token is the same.
        seed: Sets the sample and the split.
        device: Where the model runs while the edit is fitted; where it is, by default.
    """
    request = from_arguments(_Request, locals(), "edit")
    if request.method != "steer" and on is None:
        raise InputError(f"edit: {method} needs on=, the string that it will run on")
    if (request.method == "swap") != (donor is not None):
        raise InputError("edit: donor= goes with method='swap', which needs it")
    if request.method != "steer" and request.by != 1:
        raise InputError(f"edit: by= is the size of a steer, and means nothing to {method}")
    with examinee(model, language, strings, request) as found:
        bound, rules = found.model, found.language
        if not isinstance(rules, Language) or bound.answers_per_string:
            raise InputError("edit needs a language, and a model that answers at each token")
        if bound.hooks([request.hook]) != [request.hook]:
            raise InputError(f"edit takes the name of one hook, and {hook!r} is a pattern")
        check_one_function_edits(bound.backend, request.hook)
        found.counters([request.counter])
        ours = _traced(bound, rules, on, "on", request.position)
        theirs = _traced(bound, rules, donor, "donor", request.position)
        deltas, positions = _fit(found, request, ours, theirs)
    length = len(ours.corpus.symbols) if ours else 0
    lengths = (length, length + len(bound.suffix)) if length else None
    return _as_hook(deltas, positions, len(bound.prefix), lengths)


def _fit(
    found: Examinee, request: _Request, ours: Trace | None, theirs: Trace | None
) -> tuple[Deltas, Indices]:
    """The edit, and the positions at which it applies."""
    hook, counter, target = request.hook, request.counter, request.target
    sample = EditSample(found)
    design = Design(sample.fitted)
    editor = Editor(design, found.recording.one(sample.fitted_rows, hook).cpu())
    longest = max(design.trace.corpus.lengths.max(), (request.position or 0) + 1)
    every = ours.corpus.positions if ours else np.arange(longest)
    positions = every if request.position is None else np.array([request.position])

    if ours and request.method == "erase":
        concept = design.concept(counter, target, from_the_right=not found.model.backend.causal)
        eraser, cells = editor.eraser(concept), design.cells_of(ours)
        return (lambda at, values: editor.erase(eraser, cells[at], values)), positions

    strata = design.strata_of(ours) if ours else design.strata_at(every, counter, target)
    positions = positions[design.determined(counter, target)[strata[positions]]]
    if not len(positions):
        place = "any position" if request.position is None else f"position {request.position}"
        raise InputError(
            f"edit: counter {counter} has no {target} direction at {place}: in these strings "
            "it does not vary there once the token and the other counters are fixed"
        )

    def steer(at: Indices, _: Values) -> Values:
        return editor.steer(counter, target, strata[at], np.full(len(at), request.by))

    if not (ours and theirs):
        return steer, positions

    positions = positions[positions < len(theirs.corpus.symbols)]
    positions = positions[ours.corpus.symbols[positions] == theirs.corpus.symbols[positions]]
    if not len(positions):
        raise InputError("edit: swap needs on= and donor= to have the same token where it edits")
    donated = found.model.collect(theirs.corpus, [hook])[hook].cpu()

    def swap(at: Indices, values: Values) -> Values:
        return editor.swap(counter, target, strata[at], donated[at] - values)

    return swap, positions


def _as_hook(
    deltas: Deltas, positions: Indices, offset: int, lengths: tuple[int, int] | None
) -> Callable[..., Tensor]:
    """`offset` is the length of the prefix. `lengths` are those of the string that the edit was
    made for, without its suffix and with it."""

    def apply(activations: Tensor, hook: Any = None) -> Tensor:
        step = current_step(activations.shape[1])
        first = step.tokens_before - offset
        end = first + activations.shape[1]
        # Unless the run is whole, the tokens that the edit was made for may be still to come.
        if lengths and (end > lengths[1] or (step.is_whole and end < lengths[0])):
            raise InputError(
                f"this edit was made for a string of {lengths[0]} tokens, and was run on {end}"
            )
        if step.is_whole and end <= positions[0]:
            raise InputError(
                f"this edit starts at position {positions[0]}, and was run on {end} tokens; under "
                "a cache, it needs a TransformerLens or Hugging Face model"
            )
        at = positions[(first <= positions) & (positions < end)]
        if not len(at):
            return activations
        edited = activations.reshape(*activations.shape[:2], -1).clone()
        ours = edited[:, at - first]
        with full_precision():
            added = deltas(np.tile(at, len(ours)), ours.detach().flatten(0, 1).float().cpu())
        edited[:, at - first] = (ours + added.view(ours.shape).to(ours.device)).to(ours.dtype)
        return edited.view(activations.shape)

    return apply


def _traced(
    model: BoundModel, language: Language, string: String | None, name: str, position: int | None
) -> Trace | None:
    if string is None:
        return None
    corpus = language.encode([string], lambda _: f"edit: {name}={string!r:.60}")
    length, most = len(corpus.symbols), model.max_len
    if most is not None and length > most:
        raise InputError(f"edit: {name}= has {length} tokens, and the model takes {most}")
    if position is not None and position >= length:
        raise InputError(f"edit: position {position} is past the {length} tokens of {name}=")
    return language.trace(corpus, None)
