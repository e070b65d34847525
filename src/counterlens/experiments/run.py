"""The main job: train a model, compile its Tracr control, and put every question to both."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from counterlens.analysis.causal.heads import heads
from counterlens.analysis.causal.intervene import intervene
from counterlens.analysis.probe import compare
from counterlens.exceptions import InputError
from counterlens.languages.language import DEFAULT_MAX_LEN, Language
from counterlens.models.tracr import compile_tracr
from counterlens.models.train import train
from counterlens.progress import track
from counterlens.results.result import Result, concat
from counterlens.subjects.subject import Subject, check_device

_RIVALS = ("nonzero", "depth_per_position", "total", "position")
_BEYOND_STRINGS = 1000


@dataclass(frozen=True)
class Outcome:
    result: Result
    models: dict[str, Any]  # by folder name


def with_notes(result: Result, notes: list[str]) -> Result:
    """The command prints the notes, and the report shows them above its verdicts."""
    return replace(result, settings={**result.settings, "notes": notes})


def run(languages: Sequence[Language], *, strings: int, seed: int, device: str) -> Outcome:
    check_device(device)
    folders = [re.sub(r"[^\w-]", "_", language.name) for language in languages]
    if repeated := [name for name in folders if folders.count(name) > 1]:
        raise InputError(f"two of the languages are named {repeated[0]!r}")
    corpora = [language.sample_up_to(strings, seed=seed) for language in languages]
    results, notes = [], []
    saved: dict[str, Any] = {}
    for language, folder, corpus in track(
        list(zip(languages, folders, corpora, strict=True)), "Languages"
    ):
        models = {"trained": train(language, seed=seed, device=device)}
        try:
            models["tracr"] = compile_tracr(language, max_len=DEFAULT_MAX_LEN, task="next")
        except InputError as reason:
            notes.append(f"No Tracr control: {reason}")
        results.append(_examine(models, language, corpus, seed, device))
        saved |= {f"{folder}-{name}": model for name, model in models.items()}
    return Outcome(with_notes(concat(results), notes), saved)


def _examine(
    models: dict[str, Any], language: Language, strings: list[str], seed: int, device: str
) -> Result:
    shared: dict[str, Any] = {"seed": seed, "device": device}
    # With one counter, the total is the depth.
    rivals = [name for name in _RIVALS if name != "total" or language.n_counters > 1]
    kinds = ("classify", "regress")
    result = compare(models, language, strings, kinds=kinds, rivals=rivals, **shared)
    for name, model in models.items():
        subject = Subject(model, name=name)
        result = result.adding(
            effects=intervene(subject, language, strings, **shared),
            heads=heads(subject, language, strings, **shared),
        )
    held_out = result.breakdown
    for names, fit, test in _harder_strings(language, strings, seed):
        for name in [name for name in names if name in models]:
            beyond = compare(
                {name: models[name]},
                language,
                fit,
                test_strings=test,
                hooks=held_out.hook[held_out.model == name].tolist(),
                baselines=("majority", "token_position"),
                **shared,
            )
            result = result.adding(breakdown=beyond.breakdown, confusion=beyond.confusion)
    return result


def _harder_strings(
    language: Language, strings: list[str], seed: int
) -> Iterator[tuple[tuple[str, ...], list[str], list[str]]]:
    """Which models, the strings to fit on, and longer or deeper ones to score on."""
    lengths: dict[str, Any] = {"min_len": DEFAULT_MAX_LEN + 1, "max_len": 2 * DEFAULT_MAX_LEN}
    try:
        longer = language.sample_up_to(_BEYOND_STRINGS, seed=seed, **lengths)
    except InputError:  # it has no longer member, or too many configurations to sample one
        longer = []
    if longer:
        yield ("trained",), strings, longer  # the Tracr model is compiled for the usual lengths

    pool = strings + language.sample_up_to(_BEYOND_STRINGS, seed=seed, sampler="deep")
    corpus = language.encode(pool)
    depths = corpus.max_depths(language.trace(corpus).counters)
    deep = depths > np.quantile(depths[: len(strings)], 0.9)
    if deep.any():
        shallow, deeper = (corpus.select(np.flatnonzero(side)).strings() for side in (~deep, deep))
        yield ("trained", "tracr"), shallow, deeper
