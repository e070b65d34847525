"""The positive control: a transformer compiled by Tracr, whose counters are known."""

import sys
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from counterlens.exceptions import InputError
from counterlens.folders import PathLike
from counterlens.languages import catalog
from counterlens.languages.factors import bracket_pairs, unlike_a_shuffle
from counterlens.languages.language import DEFAULT_MAX_LEN, Language
from counterlens.models.assemble import assemble
from counterlens.options import Checked, from_arguments
from counterlens.public import public
from counterlens.subjects.backend.versions import HookedModel
from counterlens.subjects.card import History, Site, Weights, card_of

# Tracr counts by subtracting numbers near 2 L^2; up to here float32 leaves an error below 0.01.
MAX_EXACT_LEN = 255
MAX_PAIRS = 16  # the attention weights grow with its cube
MAX_DEPTH_COORDINATES = 1024  # pairs x max_len; the weights grow with its square


class _Request(Checked):
    max_len: int = Field(DEFAULT_MAX_LEN, ge=1)
    task: Literal["status", "next"] = "status"


@public
def compile_tracr(
    language: Language | PathLike,
    *,
    max_len: int = DEFAULT_MAX_LEN,
    task: Literal["status", "next"] = "status",
) -> HookedModel:
    """Compile a transformer whose counters are known, and that is exact on every string.

    Args:
        language: Dyck-1 or a shuffle of Dyck-1s, as a language, its name or its file.
        max_len: The longest string that it takes.
        task: "status" (member, prefix or illegal) or "next" (which symbols may follow). Both run
            one program, and differ only in the unembedding.
    """
    request = from_arguments(_Request, locals(), "compile_tracr")
    language, max_len, task = catalog.language(language), request.max_len, request.task
    if not isinstance(language, Language):
        raise InputError("compile_tracr needs a language; text is for pretrained models")
    pairs = compilable_pairs(language, max_len)
    _load_jax()
    from counterlens.models.tracr_program import compile_program
    from counterlens.models.tracr_weights import convert, coordinates

    compiled = compile_program(pairs, max_len)
    architecture, weights = convert(compiled, pairs, task, max_len)
    sites = _sites(coordinates(compiled), weights, architecture.layers, len(pairs), max_len)
    return assemble(
        language,
        task,
        "tracr",
        architecture,
        weights,
        trained_on=np.empty(0, dtype=np.uint64),
        history=History(counter_sites=sites),
    )


def counter_sites(model: HookedModel) -> pd.DataFrame:
    """Which coordinates hold each counter of a compiled model, and from which hook on.

    `counts` is the openings and the closings so far, and `scalar` is their difference. In
    `one_hot`, the d-th coordinate listed is 1 at depth d.
    """
    card = card_of(model)
    if card is None or not card.history.counter_sites:
        raise InputError(
            "only an unchanged model from compile_tracr has known counter sites; use probe to find "
            "another model's counters"
        )
    return pd.DataFrame(site.model_dump() for site in card.history.counter_sites)


def compilable_pairs(language: Language, max_len: int) -> list[tuple[int, int]]:
    """The language's brackets, or an InputError that says why Tracr cannot compile it."""
    pairs = bracket_pairs(language.spec)
    if pairs is None:
        reason = unlike_a_shuffle(language.spec)
        raise InputError(
            f"Tracr cannot express {language.name}: the RASP program covers Dyck-1 and its "
            "shuffles (one state; for each counter one symbol that adds 1 and one that takes 1 "
            f"away above zero; accepted when all are zero), and this machine {reason}"
        )
    if max_len > MAX_EXACT_LEN:
        raise InputError(
            f"max_len={max_len} is too long for Tracr: in float32 its counts are exact up to "
            f"max_len={MAX_EXACT_LEN}"
        )
    if len(pairs) > MAX_PAIRS:
        raise InputError(
            f"{language.name} has {len(pairs)} counters, and its Tracr model would be too large: "
            f"the limit is {MAX_PAIRS}"
        )
    if len(pairs) * max_len > MAX_DEPTH_COORDINATES:
        raise InputError(
            f"max_len={max_len} makes the Tracr model of {language.name} too large: "
            f"{len(pairs)} counters fit up to max_len={MAX_DEPTH_COORDINATES // len(pairs)}"
        )
    return pairs


def _load_jax() -> None:
    """Unless the user has loaded JAX, keep it from seeking a GPU: it would warn, or take one."""
    if "jax" not in sys.modules:
        import jax

        jax.config.update("jax_platforms", "cpu")


def _sites(
    place: dict[str, int], weights: Weights, layers: int, counters: int, max_len: int
) -> list[Site]:
    from counterlens.models.tracr_program import variable

    forms = {
        "counts": ["opens", "closes"],
        "scalar": ["balance"],
        "one_hot": [f"depth:{depth}" for depth in range(max_len + 1)],
    }
    sites = []
    for counter in range(counters):
        for form, names in forms.items():
            held = [place[variable(name, counter)] for name in names]
            writer = next(
                layer
                for layer in range(layers)
                if weights[f"blocks.{layer}.mlp.W_out"][:, held].any()
            )
            hook = f"blocks.{writer}.hook_resid_post"
            sites.append(Site(counter=counter, form=form, hook=hook, coordinates=held))
    return sites
