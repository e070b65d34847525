"""From a model's readings to the tables of a Result."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from counterlens.analysis.probing.growth import Curve, Key
from counterlens.analysis.probing.learned import FIRST_LOOK, Comparison, twin_score
from counterlens.analysis.probing.plan import Plan
from counterlens.analysis.probing.readings import Probed
from counterlens.analysis.probing.scoring import interval, measure
from counterlens.analysis.probing.targets import Labels
from counterlens.analysis.recognition import describe
from counterlens.results.lens import KeptLens, Lens
from counterlens.results.result import Result
from counterlens.results.tables import table
from counterlens.results.verdicts import FORMS
from counterlens.subjects.identity import how_read

_JUDGED_STRINGS = 2000
_MORE_THAN_A_BIT = 0.1  # in accuracy
_STORED = 0.95  # the R² from which a hook holds a form of the counter
_AS_WELL = 0.01  # two forms whose R² differ by less are read equally well
_CLEARLY_ABOVE = 0.5  # the share of what token and position leave over that it must explain


def tabulate(probed: Probed) -> Result:
    examinee, plan, options = probed.examinee, probed.plan, probed.plan.options
    names, model = examinee.names, examinee.model
    r2, table_r2 = _linear_r2(probed)
    scores, curves, lenses = [], [], []
    for key, reading in probed.readings.items():
        hook, question = key
        labels = question.labels
        measured = _measured(probed, key) | {
            "r2": r2.get((hook, labels)),
            "r2_token_position": table_r2.get(labels),
        }
        points = list(_curve(plan, key, reading.curve, reading.twins))
        lens = Lens(reading.curve[-1].probe.cpu(), model.backend.shapes[hook], labels.names)
        for counter in labels.counters:
            which = names | {
                "hook": hook,
                "counter": counter,
                "target": labels.target,
                "kind": question.kind,
                "probe_layers": question.layers,
                "protocol": options.protocol,
            }
            curves += [which | point for point in points]
            which |= {"recipe": options.recipe, "seed": options.seed}
            about = {
                "counter_name": examinee.language.counter_names[counter],
                "rival": question.rival,
            }
            form = (
                _form(hook, counter, r2, table_r2)
                if labels.target in FORMS and not plan.why_no_verdict
                else None
            )
            form = "other" if form == "nonzero" and _reads_more_than_a_bit(probed, key) else form
            scores.append(which | measured | about | {"stored_as": form})
            lenses.append(KeptLens({n: v for n, v in which.items() if n != "fingerprint"}, lens))
    tried = list(dict.fromkeys(s.name for r in probed.readings.values() for s in r.twins.curves))
    summary = describe(examinee, _judged(probed)) | {"twins_from": "; ".join(tried) or None}
    notes = [
        f"“{model.name}” on {model.language.name}: {cause}."
        for cause in [summary.get("likely_cause")]
        if cause
    ]
    return Result(
        scores=table("scores", scores),
        models=table("models", [summary]),
        curves=table("curves", curves),
        sites=table("sites", [names | site for site in _sites(probed)]),
        subjects=({**names, **how_read(model), "twins_from": tried},),
        notes=tuple(notes),
        lenses=tuple(lenses),
    )


def strongest_twins(plan: Plan, key: Key, twins: Comparison) -> tuple[list[Curve], float]:
    """The twins behind `untrained`: those of the source that scores highest, fitted at full size.
    With them comes the standard deviation of their scores."""
    found = [
        (curves, [twin_score(plan, key, curve[-1]) for curve in curves])
        for every in twins.curves.values()
        for curves in [[curve for curve in every if curve[-1].strings == every[0][-1].strings]]
    ]
    if not found:
        return [], np.nan
    curves, scores = max(found, key=lambda pair: np.nan_to_num(np.mean(pair[1]), nan=-np.inf))
    return curves, _spread(scores if len(scores) >= FIRST_LOOK else found[0][1])


def _measured(probed: Probed, key: Key) -> dict[str, Any]:
    plan, reading, (_, question) = probed.plan, probed.readings[key], key
    fit, kind, counted = reading.curve[-1], question.kind, plan.counted(question.labels)
    truth, new = question.labels.values[plan.scored], counted & plan.new_prefix
    control = np.nan
    if fit.control:
        random = plan.controls[question.labels].values[plan.scored]
        control = measure(kind, random[counted], fit.control_answers[counted])
    twins, spread = strongest_twins(plan, key, reading.twins)
    low, high = interval(reading.score.draws)
    return {
        "score": reading.score.value,
        "low": low,
        "high": high,
        "new_prefix": measure(kind, truth[new], fit.answers[new]),
        "control": control,
        "selectivity": reading.score.value - control,
        **{name: baseline.value for name, baseline in reading.baselines.items()},
        "untrained": np.mean([twin_score(plan, key, c[-1]) for c in twins]) if twins else np.nan,
        "untrained_sd": spread,
        "twins": sum(map(len, reading.twins.curves.values())),
        "readable": reading.readable,
        "learned": reading.learned,
        "reason": reading.reason or None,
        "rows": int(counted.sum()),
        "fitted_strings": fit.strings,
        "validation": fit.validation,
    }


def _curve(plan: Plan, key: Key, own: Curve, twins: Comparison) -> Iterator[dict[str, Any]]:
    """A point for each sample size, all scored on the rows that twins are scored on."""
    for fit in own:
        by_source = [
            [
                twin_score(plan, key, f)
                for curve in curves
                for f in curve
                if f.strings == fit.strings
            ]
            for curves in twins.curves.values()
        ]
        scores = max(filter(None, by_source), key=np.mean, default=[])
        yield {
            "fitted_strings": fit.strings,
            "score": twin_score(plan, key, fit),
            "validation": fit.validation,
            "untrained": np.mean(scores) if scores else np.nan,
            "untrained_sd": _spread(scores),
            "twins": len(scores),
        }


def _spread(scores: Sequence[float]) -> float:
    return float(np.std(scores, ddof=1)) if len(scores) > 1 else np.nan


def _linear_r2(probed: Probed) -> tuple[dict[tuple[str, Labels], float], dict[Labels, float]]:
    """R² of least squares at each hook, and of the table of token and position."""
    plan, at_hooks, of_table = probed.plan, {}, {}
    for labels, line in plan.lines.items():
        counted = plan.counted(labels)
        truth = labels.values[plan.scored][counted]
        of_table[labels] = measure(
            "regress", truth, probed.baselines.table(labels, "regress")[counted]
        )
        for hook in probed.hooks:
            answers = probed.lines[Key(hook, line)][-1].answers
            at_hooks[hook, labels] = measure("regress", truth, answers[counted])
    return at_hooks, of_table


def _form(
    hook: str, counter: int, r2: dict[tuple[str, Labels], float], table_r2: dict[Labels, float]
) -> str | None:
    """The most exact form of the counter that one linear map reads here, at every position."""
    held = {
        labels.target: r2[hook, labels]
        for labels, baseline in table_r2.items()
        if counter in labels.counters
        and r2[hook, labels] >= _STORED
        and r2[hook, labels] - baseline > _CLEARLY_ABOVE * (1 - baseline) + 0.005
    }
    # An MLP can bend the ratio into something near the depth. That is still the ratio's doing.
    if held.get("depth_per_position", 0) > held.get("depth", 0) + _AS_WELL:
        return "depth_per_position"
    return next((form for form in FORMS if form in held), None)


def _reads_more_than_a_bit(probed: Probed, key: Key) -> bool:
    """An LSTM's output holds the zero test exactly, and the depth as well, though on a curve."""
    labels = key.question.labels
    if (labels.target, key.question.kind) != ("depth", "classify"):
        return False
    plan = probed.plan
    bit_alone = measure(
        "classify", labels.values[plan.scored], probed.baselines.with_zero_test(labels)
    )
    return probed.readings[key].score.value > bit_alone + _MORE_THAN_A_BIT


def _judged(probed: Probed) -> np.ndarray:
    """The strings that recognition is measured on: the scored ones, which have been run already,
    and more where those are few."""
    examinee, plan = probed.examinee, probed.plan
    fold, hashes = examinee.folds[0], examinee.trace.corpus.hashes
    if examinee.n_test:
        return fold.test
    strings = np.concatenate([fold.test, fold.validation, fold.fit])
    strings = strings[np.sort(np.unique(hashes[strings], return_index=True)[1])]
    return strings if plan.options.every_row else strings[:_JUDGED_STRINGS]


def _sites(probed: Probed) -> Iterator[dict[str, Any]]:
    card = probed.examinee.model.card
    if card and card.language.same_rules(probed.examinee.language):
        for site in card.history.counter_sites or ():
            yield site.model_dump() | {"coordinates": " ".join(map(str, site.coordinates))}
