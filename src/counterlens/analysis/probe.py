"""Can a counter be read from a model's activations, and is that more than the baselines give?"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from counterlens.analysis.examinee import AnyLanguage, Examinee, Strings, by_name, examinees
from counterlens.analysis.failures import with_failures
from counterlens.analysis.probing.job import probe_each, read_arguments
from counterlens.analysis.probing.tabulate import tabulate
from counterlens.analysis.probing.targets import AnyTargets
from counterlens.exceptions import InputError
from counterlens.options import BASELINES, ProbeOptions
from counterlens.public import public
from counterlens.results.result import Result, concat


@public
def probe(
    model: Any,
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
    test_strings: Strings = None,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> Result:
    """Fit probes to a model's activations, and say whether each target is readable and learned.

    Args:
        model: A model or a Subject.
        language: A language, its name or its file; or `text(...)`.
        strings: The strings, or how many to sample; up to 10,000 by default.
        hooks: Names, or patterns as "blocks.*.hook_resid_post"; the residual stream by default.
        counters: Numbered from 0; all by default.
        targets: What to read; "depth" by default. A target may also be a function of a string and
            its counters [pos, counter] that gives numbers or class names, with None for no value.
        rivals: Further targets, which are only regressed and get no row in `verdicts`.
        probe_layers: Probe sizes, from 1 (linear) to 6.
        kinds: "classify", scored by accuracy, and "regress", scored by R².
        baselines: Any of "control", "majority", "token_position" and "untrained".
        protocol: "strict", or "published" to probe padding and split rows as the paper's code does.
        recipe: How probes are optimised: "fast", or "paper" for the paper's own loop.
        every_row: Fit and score on every string, where the default stops once more add nothing.
        test_strings: Strings to score on, in place of a held-out fifth.
        seed: Sets the sample, the split and the twins.
        device: Where the model runs; where it is, by default.
    """
    return _probe({None: model}, locals(), "probe")


@public
def compare(
    models: Mapping[str, Any],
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
    test_strings: Strings = None,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> Result:
    """`probe` for several models, on one split and against one set of baselines.

    `models` holds them by name, as in {"trained": model, "tracr": tracr}. The other arguments are
    those of `probe`.
    """
    if not isinstance(models, Mapping):
        raise InputError("compare takes models by name, as in {'trained': model, 'tracr': tracr}")
    return _probe(by_name(models), locals(), "compare")


def joined(parts: Sequence[Result], found: Sequence[Examinee], options: ProbeOptions) -> Result:
    """One result from each model's. Snapshots of one training run lie along the axis `step`."""
    cards = [examinee.model.card for examinee in found]
    steps = [card.history.step if card else None for card in cards]
    if None not in steps:
        parts = [part.with_axes(step=step) for part, step in zip(parts, steps, strict=True)]
    first = found[0]
    about = {"language": first.language.name, "strings": len(first.trace.corpus) - first.n_test}
    return replace(concat(parts), settings=options.model_dump(mode="json") | about)


def _probe(models: Mapping[str | None, Any], arguments: Mapping[str, Any], where: str) -> Result:
    options, asked = read_arguments(ProbeOptions, arguments, where)
    with examinees(
        models,
        arguments["language"],
        arguments["strings"],
        options,
        test_strings=arguments["test_strings"],
        keep_copies=options.protocol == "published",
    ) as found:
        every = list(probe_each(found, options, asked))
        return joined(with_failures(list(map(tabulate, every)), every), found, options)
