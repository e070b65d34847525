"""Every question put to each model, and one table of verdicts."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from counterlens.analysis.beyond import on_harder_strings
from counterlens.analysis.causal.heads import heads_of
from counterlens.analysis.causal.intervene import applicable, effects_of
from counterlens.analysis.causal.looking import attention_of
from counterlens.analysis.examinee import AnyLanguage, Examinee, Strings, by_name, examinees
from counterlens.analysis.failures import with_failures
from counterlens.analysis.geometry import geometry_of
from counterlens.analysis.probe import joined
from counterlens.analysis.probing.job import Asked, probe_each, read_arguments
from counterlens.analysis.probing.tabulate import tabulate
from counterlens.analysis.probing.targets import AnyTargets, name_targets
from counterlens.exceptions import InputError
from counterlens.experiments.output import publish
from counterlens.folders import PathLike, as_path, check_writable
from counterlens.models.store import DESCRIPTION, load
from counterlens.options import BASELINES, ExamineOptions, InterveneOptions
from counterlens.precision import full_precision
from counterlens.public import public
from counterlens.results.result import Result
from counterlens.results.tables import table
from counterlens.results.verdicts import EDITED_TARGETS

_CLEARLY_HIGHER = 0.05  # in R², for a direction of counting


@public
def examine(
    models: Any,
    language: AnyLanguage,
    strings: Strings = None,
    *,
    hooks: str | Sequence[str] | None = None,
    counters: int | Sequence[int] | None = None,
    targets: AnyTargets = None,
    rivals: AnyTargets = None,
    probe_layers: int | Sequence[int] = (1,),
    kinds: str | Sequence[str] = ("classify",),
    baselines: str | Sequence[str] = BASELINES,
    protocol: str = "strict",
    recipe: str = "fast",
    every_row: bool = False,
    methods: str | Sequence[str] | None = None,
    skip: str | Sequence[str] = (),
    out: PathLike | None = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> Result:
    """Ask whether each model keeps a counter, where, in what form, and whether it uses it.

    What a model cannot be asked is left out, with the reason in `verdicts` or in `notes`.

    Args:
        models: A model, a Subject, a model's folder or Hugging Face name; or several by name, as
            in {"trained": model, "tracr": tracr}.
        language: A language, its name or its file; or `text(...)`.
        strings: The strings, or how many to sample; up to 10,000 by default.
        hooks: Names, or patterns as "blocks.*.hook_resid_post"; the residual stream by default.
        counters: Numbered from 0; all by default.
        targets: What to read: "depth" by default, with a stack's "top" and "distance". A target
            may be a function, as for `probe`.
        rivals: Targets that are only regressed; by default those that could pass for depth.
        probe_layers: Probe sizes, from 1 (linear) to 6.
        kinds: "classify", scored by accuracy, and "regress", scored by R².
        baselines: Any of "control", "majority", "token_position" and "untrained".
        protocol: "strict", or "published", which gives scores as the paper does and no verdicts.
        recipe: How probes are optimised: "fast", or "paper" for the paper's own loop.
        every_row: Fit and score on every string, where the default stops once more add nothing.
        methods: Any of "steer", "swap" and "erase"; by default the one that decides each target.
        skip: Parts to leave out: "causal", "heads", "geometry" and "harder" (strings).
        out: A folder for the tables and report.html.
        overwrite: Replace an earlier result in `out`.
        seed: Sets the sample, the split, the twins and the placebos.
        device: Where the models run; where they are, by default.

    Returns:
        A Result, whose `verdicts` has a row for each model, counter and target.
    """
    options, asked = read_arguments(ExamineOptions, locals(), "examine")
    if out is not None:
        check_writable(out, "result", overwrite)
    named = {name: _opened(model) for name, model in by_name(models).items()}
    result = examine_with(named, language, strings, options, asked=asked)
    if out is not None:
        publish(result, out, overwrite)
    return result


@full_precision()
def examine_with(
    models: Mapping[str | None, Any],
    language: AnyLanguage,
    strings: Strings,
    options: ExamineOptions,
    *,
    asked: Asked | None = None,
    edits: InterveneOptions | None = None,
) -> Result:
    """`examine` from checked options. `edits` gives the causal tests options of their own."""
    strict = options.protocol == "strict"
    asked = asked or Asked(
        *(None if n is None else name_targets(n) for n in (options.targets, options.rivals))
    )
    with examinees(models, language, strings, options, keep_copies=not strict) as found:
        asked = _with_defaults(asked, found)
        if edits:
            for examinee in found:  # a misspelt hook is refused before any long work
                examinee.model.hooks(edits.hooks)
        parts, every = [], []
        for probed in probe_each(found, options, asked, twins_needed=False):
            result = tabulate(probed)
            if strict:  # while the model's activations are still at hand
                result = _with_the_rest(result, probed.examinee, probed.hooks, options, edits)
            parts.append(result)
            every.append(probed)
        parts = with_failures(parts, every)
        if strict:
            parts = [_with_examples(*pair, options) for pair in zip(parts, found, strict=True)]
        named = {"targets": tuple(asked.targets or ()), "rivals": tuple(asked.rivals or ())}
        return joined(parts, found, options.model_copy(update=named))


def _opened(model: Any) -> Any:
    is_ours = isinstance(model, str | os.PathLike) and (as_path(model) / DESCRIPTION).exists()
    return load(model) if is_ours else model


def _with_defaults(asked: Asked, found: Sequence[Examinee]) -> Asked:
    language = found[0].language
    targets = asked.targets or name_targets(
        ["depth", *(("top", "distance") if language.stack_pairs else ())]
    )
    rivals = [
        "nonzero",
        "depth_per_position",
        *(["total"] if language.n_counters > 1 else []),
        "position",
    ]
    if not all(examinee.model.backend.causal for examinee in found):
        rivals += ["remaining", "remaining_per_position"]
    return Asked(
        targets,
        name_targets(rivals if "depth" in targets else ())
        if asked.rivals is None
        else asked.rivals,
    )


def _with_the_rest(
    result: Result,
    found: Examinee,
    hooks: Sequence[str],
    options: ExamineOptions,
    edits: InterveneOptions | None,
) -> Result:
    notes = [*result.notes, *_direction(result.scores)]
    tables = {}
    wanted = {"causal", "heads", "geometry"} - set(options.skip)
    targets = list(result.scores["target"][~result.scores["rival"]].unique())
    if "geometry" in wanted and "depth" in targets:
        tables["geometry"] = geometry_of(found, hooks, options.counters)
    if "causal" in wanted:
        tables["effects"] = _effects(found, targets, hooks, options, edits)
    if "heads" in wanted and set(targets) & set(EDITED_TARGETS):
        try:
            tables["heads"] = heads_of(found, options.counters)
        except InputError as reason:
            notes.append(f"The heads of “{found.model.name}” are left out: {reason}.")
    return replace(result, **tables, notes=tuple(notes))


def _effects(
    found: Examinee,
    probed: Sequence[str],
    hooks: Sequence[str],
    options: ExamineOptions,
    edits: InterveneOptions | None,
) -> pd.DataFrame:
    """A model that cannot be edited gets a row that says why for each counter and target."""
    # Where the depth is not used, the report says whether its being above zero is.
    implied = {*probed, "nonzero"} if "depth" in probed else set(probed)
    targets: Any = (edits and edits.targets) or [name for name in EDITED_TARGETS if name in implied]
    where = edits or options
    if not (tests := applicable(found, targets, where.methods)):
        return table("effects")
    try:
        return effects_of(found, where.hooks, where.counters, tests)
    except InputError as reason:
        refused = found.names | {"hook": hooks[0], "rows": 0, "reason": str(reason)}
        counters = found.counters(where.counters)
        return table(
            "effects",
            [
                refused | {"counter": c, "target": t, "method": m}
                for c in counters
                for t, m in tests
            ],
        )


def _with_examples(result: Result, found: Examinee, options: ExamineOptions) -> Result:
    """What builds on the best probe's mistakes."""
    if len(result.heads) and len(result.examples):
        result = replace(result, attention=attention_of(found, result.heads, result.examples))
    if "harder" not in options.skip and len(result.breakdown):
        for beyond in on_harder_strings(found, list(result.breakdown["hook"].unique()), options):
            result = result.adding(breakdown=beyond.breakdown, confusion=beyond.confusion)
    found.recording.forget()
    return result


def _direction(scores: pd.DataFrame) -> Iterator[str]:
    """A model that sees the whole string can count from either end. It shows which where the
    counting is first done, before later layers can work one count out from the other."""
    sides = {"depth_per_position": "left", "remaining_per_position": "right"}
    rows = scores[scores["target"].isin(sides)].drop_duplicates(["hook", "counter", "target"])
    if rows["target"].nunique() < 2:
        return
    for _, own in rows.groupby("counter"):
        first = own[own["r2"] > own["r2_token_position"] + _CLEARLY_HIGHER].head(1)
        for hook, model, name in first[["hook", "model", "counter_name"]].to_numpy():
            r2 = own[own["hook"] == hook].set_index("target")["r2"]
            side = sides[r2.idxmax()]
            finding = (
                f"counts {name} from the {side}"
                if r2.max() - r2.min() > _CLEARLY_HIGHER
                else f"shows no one direction of counting {name}"
            )
            yield (
                f"“{model}” sees the whole string, and {finding}: at {hook}, a linear regression "
                f"reads the mean step of what is still to come with R² "
                f"{r2['remaining_per_position']:.2f}, and that of what has been read with "
                f"{r2['depth_per_position']:.2f}."
            )
