"""Every question at every hook of one model, with its baselines and its first two verdicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch

from counterlens.analysis.examinee import Examinee
from counterlens.analysis.probing.baselines import Baselines
from counterlens.analysis.probing.growth import Curve, Key, fit_curves, has_levelled_off
from counterlens.analysis.probing.learned import Comparison, compare_with_twins, tests_sharing
from counterlens.analysis.probing.plan import Plan, Question
from counterlens.analysis.probing.scoring import Score, Scorer, interval
from counterlens.results.verdicts import MARGIN
from counterlens.subjects.backend.base import agree
from counterlens.subjects.backend.twins import TwinSource
from counterlens.subjects.bound import OUTPUTS
from counterlens.subjects.recording import Recording

_LEVELLED_OFF = 0.0025
# Above each error, the multiple of the first sample from which a classifier is steady.
_STEADY_FROM = ((0.1, 64), (0.03, 32), (_LEVELLED_OFF, 16), (-np.inf, 1))
_LEAST_EXPLAINED = 0.1  # of the variance that the baselines leave, for a regression


@dataclass(frozen=True, eq=False)
class Reading:
    curve: Curve
    score: Score
    baselines: Mapping[str, Score]
    readable: bool | None
    learned: bool | None
    reason: str
    twins: Comparison


@dataclass(frozen=True, eq=False)
class Probed:
    examinee: Examinee
    plan: Plan
    baselines: Baselines
    hooks: Sequence[str]
    readings: Mapping[Key, Reading]
    lines: Mapping[Key, Curve]
    """Of `plan.lines`."""


def read_model(
    examinee: Examinee,
    plan: Plan,
    baselines: Baselines,
    hooks: Sequence[str],
    sources: Sequence[TwinSource],
    why_no_twin: str,
) -> Probed:
    model = examinee.model
    recording = examinee.recording if plan.strict else Recording(model, plan.corpus)
    same_as, inert = _survey(plan, recording, hooks)
    questions = list(dict.fromkeys([*plan.questions, *plan.lines.values()]))
    fitted = fit_curves(
        plan,
        recording,
        [Key(hook, question) for hook in hooks if same_as[hook] == hook for question in questions],
        partial(_next_size, plan),
        controls=plan.controls,
        also=[OUTPUTS] if model.task and plan.strict else [],
    )
    curves = {Key(h, q): fitted[Key(same_as[h], q)] for h in hooks for q in questions}
    asked = {key: curve for key, curve in curves.items() if key.question in plan.questions}

    scorer = Scorer(plan.corpus.owners[plan.scored], plan.options.seed)

    def score(question: Question, answers: np.ndarray) -> Score:
        labels = question.labels
        return scorer(question.kind, labels.values[plan.scored], answers, plan.counted(labels))

    others = {
        question: {name: score(question, answers) for name, answers in by_name.items()}
        for question, by_name in baselines.answers.items()
    }
    scores = {key: score(key.question, curve[-1].answers) for key, curve in asked.items()}
    readable = {
        key: _readable(plan, key.question, scores[key], others[key.question]) for key in asked
    }

    tests = {key: count for key, count in tests_sharing(asked, inert).items() if readable[key][0]}
    twins = compare_with_twins(plan, model, sources, asked, tests if sources else {})
    readings = {}
    for key, curve in asked.items():
        verdict, reason = readable[key]
        learned = twins[key].learned if verdict else verdict
        if not sources and verdict is not None:
            learned, reason = None, why_no_twin
        readings[key] = Reading(
            curve,
            scores[key],
            others[key.question],
            verdict,
            learned,
            reason or twins[key].reason,
            twins[key],
        )
    return Probed(examinee, plan, baselines, hooks, readings, curves)


def _next_size(plan: Plan, key: Key, curve: Curve) -> int | None:
    sizes, question = plan.sizes(key.question), key.question
    if plan.options.every_row:
        sizes = sorted({*plan.small_samples, plan.all_strings})
    elif curve and question.is_linear_and_fast and _is_enough(curve, question):
        return None
    return sizes[len(curve)] if len(curve) < len(sizes) else None


def _is_enough(curve: Curve, question: Question) -> bool:
    """Whether every string would change the score by less than half a point."""
    error = 1 - curve[-1].validation
    # A classifier that errs often also varies from sample to sample, which a flat curve can hide.
    steady = next(times for least, times in _STEADY_FROM if not error <= least)
    is_steady = question.kind == "regress" or curve[-1].strings >= steady * curve[0].strings
    return is_steady and has_levelled_off(curve, _LEVELLED_OFF)


def _readable(
    plan: Plan, question: Question, score: Score, baselines: Mapping[str, Score]
) -> tuple[bool | None, str]:
    """Whether the probe beats both baselines; or None, and why that cannot be told."""
    if plan.why_no_verdict:
        return None, plan.why_no_verdict
    if plan.scored_on == "deeper" and question.kind == "classify":
        return None, "A classifier cannot name a depth that it was not fitted on; use probe."
    if missing := [name for name in ("majority", "token_position") if name not in baselines]:
        return None, f"The baseline {missing[0]} was left out; add it to baselines."
    if np.isnan(score.value):
        return None, "The target does not vary on the scored rows; give strings in which it does."
    bars = [baseline.draws for baseline in baselines.values()]
    strongest, margin = max(baseline.value for baseline in baselines.values()), MARGIN
    if question.kind == "regress":
        # On other strings than it was fitted on, a baseline can do worse than their own mean.
        bars.append(np.zeros_like(score.draws))
        margin = max(MARGIN, _LEAST_EXPLAINED * (1 - max(strongest, 0)))
    if all(interval(score.draws - bar)[0] > margin for bar in bars):
        return True, ""
    if strongest > 1 - MARGIN and score.value > strongest - MARGIN:
        return None, (
            f"Token and position alone give {strongest:.3f}, which leaves a probe no room; give "
            "strings in which they say less."
        )
    return False, ""


def _survey(
    plan: Plan, recording: Recording, hooks: Sequence[str]
) -> tuple[dict[str, str], set[str]]:
    """For each hook the first with the same activations, as after one of Tracr's empty layers; and
    the hooks, such as an embedding, that token and position fix."""
    fold, corpus = plan.folds[0], plan.corpus
    rows = np.concatenate([fold.validation.rows, fold.fit.first(plan.sizes(plan.questions[0])[0])])[
        :20_000
    ]
    cells = pd.factorize(corpus.positions[rows] * len(corpus.alphabet) + corpus.symbols[rows])[0]
    firsts = torch.from_numpy(np.unique(cells, return_index=True)[1][cells])
    same_as: dict[str, str] = {}
    inert = set()
    before: tuple[str, torch.Tensor] | None = None
    for hook, values in recording.at(rows, hooks):
        is_copy = before is not None and torch.equal(values, before[1])
        same_as[hook] = same_as[before[0]] if before and is_copy else hook
        if len(cells) > cells.max() + 1 and agree(values, values[firsts], 1e-6):
            inert.add(hook)
        before = hook, values
    return same_as, inert
