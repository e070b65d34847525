"""Does the model use a counter? Edit it at each hook, and see whether the answers follow."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch

from counterlens.analysis.causal import sites
from counterlens.analysis.causal.directions import Design
from counterlens.analysis.causal.editor import Editor
from counterlens.analysis.causal.outputs import Answers, outputs_by_counter
from counterlens.analysis.causal.study import Study, plan_study
from counterlens.analysis.causal.trials import Trial
from counterlens.analysis.inputs import pick_counters
from counterlens.analysis.intervals import resample_weights
from counterlens.languages.corpus import Corpus, String
from counterlens.languages.language import Language
from counterlens.options import InterveneOptions, check
from counterlens.progress import track
from counterlens.subjects.reader import Reader
from counterlens.subjects.resume import Resumer
from counterlens.subjects.subject import bind

_MARGIN = 0.1  # of `low` over `placebo`
_MAX_SPILL = 0.1
_NEAR_CHANCE = 0.6  # balanced accuracy on the counter's outputs


def intervene(
    model: Any, language: Language, strings: Iterable[String] | None = None, **options: Any
) -> pd.DataFrame:
    """One row for each hook, counter, target and method, with its effect, placebo and verdict.

    Edits are fitted on training strings and tried on held-out ones. The options are those of
    `InterveneOptions`: hooks, counters, methods, targets, seed and device.
    """
    settings = check(InterveneOptions, options, "intervene")
    with bind(model, language, settings.device) as reader:
        return run_trials(reader, strings, settings, Resumer)


def run_trials(
    reader: Reader,
    strings: Iterable[String] | None,
    options: InterveneOptions,
    runner: Callable[[Reader, Corpus, Sequence[str]], Resumer],
) -> pd.DataFrame:
    reader.require_readout()
    hooks = reader.resolve_hooks(options.hooks or _default_hooks(reader))
    counters = pick_counters(reader.language, options.counters)
    study = plan_study(reader, strings, options.seed)
    design = Design(study.fitted)
    tried = runner(reader, study.tried.corpus, hooks)
    trials = list(_plan_trials(study, design, tried.answers, counters, options))
    decisive = {trial: _can_tell(trial, tried.answers) for trial in trials}
    rows = []
    for hook, fitted in track(study.activations(hooks), "Editing", len(hooks)):
        answers = _run(hook, Editor(design, hook, fitted), trials, tried, options.seed)
        final = _only_readout_follows(reader, hook)
        for trial in trials:
            found = trial.measure(*answers[trial])
            used = found["low"] > found["placebo"] + _MARGIN and found["spill"] <= _MAX_SPILL
            rows.append(
                {
                    "model": reader.name,
                    "language": reader.language.name,
                    "hook": hook,
                    "counter": trial.counter,
                    "target": trial.target,
                    "method": trial.method,
                    **found,
                    "used": used if decisive[trial] and not final else pd.NA,
                    "rows": len(trial.sites.rows),
                }
            )
    return pd.DataFrame(rows).astype({"used": "boolean"})


def _default_hooks(reader: Reader) -> list[str]:
    """The residual stream. A post-norm stream is curved, so that a straight edit there misses a
    depth that the model does use; attention's output, just before the norm, is tried as well."""
    hooks = reader.resolve_hooks(None)
    if reader.card and reader.card.architecture.norm == "post":
        hooks += [f"blocks.{layer}.hook_attn_out" for layer in range(reader.model.cfg.n_layers)]
    return hooks


def _plan_trials(
    study: Study, design: Design, clean: Answers, counters: list[int], options: InterveneOptions
) -> Iterator[Trial]:
    tried, cap = study.tried, study.effort.sites
    erased = tried.first(study.effort.erased).corpus
    outputs = outputs_by_counter(study.reader, tried)
    truth = study.reader.language.answers(study.reader.task, tried.states, tried.counters)
    right = (clean == truth).all(1)
    weights = {
        corpus: np.vstack(
            [np.ones(len(corpus), np.float32), resample_weights(len(corpus), options.seed)]
        )
        for corpus in (tried.corpus, erased)
    }
    for counter, target, method in product(counters, options.targets, options.methods):
        # A stream of its own, so that a row is the same whatever else was asked for.
        rng = np.random.default_rng([options.seed, counter])
        own, regression = outputs[counter], design.regression(counter, target)
        corpus = erased if method == "erase" else tried.corpus
        eligible = right & own.shown & regression.covers(tried.corpus.positions)
        if method == "erase":
            chosen = sites.shown(own, len(erased.symbols))
        elif method == "swap":
            chosen = sites.swaps(corpus, own, eligible, cap, rng)
        elif target == "nonzero":
            chosen = sites.flips(own, eligible, cap, rng)
        else:
            chosen = sites.descents(corpus, own, eligible, cap, rng)
        before = clean[chosen.rows]
        yield Trial(
            counter, target, method, corpus, own, chosen, before, weights[corpus], regression
        )


def _run(
    hook: str, editor: Editor, trials: list[Trial], tried: Resumer, seed: int
) -> dict[Trial, tuple[Answers, Answers]]:
    """Each trial's answers under its edit and under its placebo. A hook's edits run together."""
    answers = {trial: (trial.clean, trial.clean) for trial in trials}
    if editor.inert:
        return answers
    activations = tried.activations(hook)
    deltas = {trial: trial.deltas(editor, activations, seed) for trial in trials}
    active = [trial for trial in trials if deltas[trial].any()]
    if local := [trial for trial in active if trial.method != "erase"]:
        rows = [trial.sites.rows for trial in local for _ in range(2)]
        added = torch.cat([deltas[trial].flatten(0, 1) for trial in local])
        found = tried.at_rows(hook, np.concatenate(rows), added)
        parts = np.split(found, np.cumsum([len(side) for side in rows]))
        answers.update(zip(local, zip(parts[::2], parts[1::2], strict=False), strict=True))
    if whole := [trial for trial in active if trial.method == "erase"]:
        found = tried.everywhere(hook, torch.cat([deltas[trial] for trial in whole]))
        for trial, edited, placebo in zip(whole, found[::2], found[1::2], strict=True):
            answers[trial] = edited[trial.sites.rows], placebo[trial.sites.rows]
    return answers


def _can_tell(trial: Trial, clean: Answers) -> bool:
    # Swapping or erasing the depth changes whether it is zero too, which is all the output shows.
    confounded = trial.target == "depth" and trial.method != "steer"
    return (
        not confounded
        and trial.fewest_strings >= sites.MIN_STRINGS
        and trial.outputs.balanced_accuracy(clean) >= _NEAR_CHANCE
    )


def _only_readout_follows(reader: Reader, hook: str) -> bool:
    """Past the last nonlinearity, an edit just moves an answer that is already computed."""
    config = reader.model.cfg
    points, block = reader.model.hook_dict, f"blocks.{config.n_layers - 1}."
    # A mixture of experts has no single hidden layer.
    mlp = "mlp.hook_post" if block + "mlp.hook_post" in points else "hook_mlp_out"
    last = block + ("attn.hook_z" if config.attn_only else mlp)
    return points[hook] is points[last] or reader.resolve_hooks([hook, last])[0] == last
