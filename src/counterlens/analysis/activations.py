"""Labelled activations, for a user's own analysis."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.analysis.examinee import AnyLanguage, Strings, examinee
from counterlens.exceptions import InputError
from counterlens.options import Computed, from_arguments
from counterlens.public import public


class _Request(Computed):
    hook: str


@public
def activations(
    model: Any,
    language: AnyLanguage,
    strings: Strings = None,
    *,
    hook: str,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> tuple[pd.DataFrame, Float[Tensor, "row ..."]]:
    """A frame with a row for each token, and the hook's activations at those rows.

    Args:
        model: A model or a Subject.
        language: A language, its name or its file; or `text(...)`.
        strings: The strings, or how many to sample; up to 10,000 by default.
        hook: The name of one hook.
        seed: Sets the sample.
        device: Where the model runs; where it is, by default.

    Returns:
        The frame has `string`, `string_index`, `position` (from 0, without any BOS), `symbol`, and
        a column for each counter by its name; for a stack, `top` and `distance` too. The tensor is
        float32 on the CPU, and keeps the hook's own shape after its first axis.
    """
    options = from_arguments(_Request, locals(), "activations")
    with examinee(model, language, strings, options, keep_copies=True) as found:
        names, trace = found.model.hooks([options.hook]), found.trace
        if len(names) > 1:
            raise InputError(f"activations takes one hook, and {hook!r} stands for {len(names)}")
        values = found.model.collect(trace.corpus, names)[names[0]].cpu()
        shape, language = found.model.backend.shapes[names[0]], found.language
    corpus = trace.corpus
    alphabet = np.array(corpus.alphabet, dtype=object)
    rows = pd.DataFrame(
        {
            "string": np.array(trace.strings(), dtype=object)[corpus.owners],
            "string_index": corpus.owners,
            "position": corpus.positions,
            "symbol": alphabet[corpus.symbols],
        }
    )
    for index, name in enumerate(language.counter_names):
        column = f"counter {name}" if name in rows else name
        rows[column] = trace.counters[:, index].astype(np.int64)
    if language.stack_pairs and trace.top is not None and trace.distance is not None:
        openers = alphabet[[opening for opening, _ in language.stack_pairs]]
        rows["top"] = pd.Series(openers[trace.top]).where(trace.top >= 0)
        rows["distance"] = pd.Series(trace.distance, dtype="Int64").where(trace.distance >= 0)
    return rows, values.view(len(values), *shape)
