"""Every figure of the dashboard, alone: a Result in, a plotly Figure out.

Each has a subplot for every model and counter. Keywords narrow it to one value, or a list, of any
column of the result's tables: `score_by_hook(result, language="dyck1", probe_layers=[1, 2])`.
"""

from collections.abc import Callable
from typing import Any

import plotly.graph_objects as go

from counterlens.exceptions import InputError, suggest
from counterlens.plots import causal, comparison, failures, scores, sweep
from counterlens.plots.panel import Panel, combine
from counterlens.plots.view import View
from counterlens.results.result import Result

_MOST_PANELS = 48


def score_by_hook(result: Result, **where: Any) -> go.Figure:
    """Held-out score at each hook, with its 95% interval and its baselines."""
    return _draw(scores.by_hook, result, where, "scores")


def score_heatmap(result: Result, **where: Any) -> go.Figure:
    """Held-out score for each hook and counter."""
    return _draw(scores.by_counter, result, where, "scores")


def score_by_size(result: Result, **where: Any) -> go.Figure:
    """Score, control and selectivity for each probe size, at the best hook."""
    return _draw(scores.by_size, result, where, "scores for two or more probe_layers")


def target_ranking(result: Result, **where: Any) -> go.Figure:
    """The targets at each hook, ranked by R²."""
    return _draw(scores.by_target, result, where, "scores for two or more targets")


def effect_by_hook(result: Result, **where: Any) -> go.Figure:
    """The effect of each edit at each hook, beside its placebo."""
    return _draw(causal.effects, result, where, "effects, from intervene")


def head_roles(result: Result, **where: Any) -> go.Figure:
    """What each attention head does for a counter."""
    return _draw(causal.heads, result, where, "heads, from heads")


def score_breakdown(result: Result, **where: Any) -> go.Figure:
    """The depth probe's accuracy by depth, position, length and greatest depth; see `by=`."""
    return _draw(failures.breakdown, result, where, "breakdown, from errors")


def score_by_change(result: Result, **where: Any) -> go.Figure:
    """The depth probe's accuracy where a token changed the counter, and where it did not."""
    return _draw(failures.changes, result, where, "breakdown with changed and unchanged rows")


def generalisation(result: Result, **where: Any) -> go.Figure:
    """The probe beside the model's output, on longer or deeper strings than it was fitted on."""
    return _draw(failures.generalisation, result, where, "breakdown for other strings, from errors")


def confusion_matrix(result: Result, **where: Any) -> go.Figure:
    """For each true depth, the share of rows decoded as each depth."""
    return _draw(failures.confusion, result, where, "confusion table, from errors")


def decoded_string(result: Result, *, rank: int = 0, **where: Any) -> go.Figure:
    """True and decoded depth at each token and hook, for an example; rank 0 is the worst."""
    return _draw(failures.strings, result, where | {"rank": rank}, "examples", columns=1)


def paper_comparison(result: Result, **where: Any) -> go.Figure:
    """The paper's accuracy beside its reproduction and the strict protocol."""
    return _draw(comparison.with_paper, result, where, "comparison, from reproduce")


def score_by_axis(result: Result, **where: Any) -> go.Figure:
    """Each axis of a sweep, with the spread over seeds and the baselines."""
    return _draw(sweep.by_axis, result, where, "axes, from a sweep")


def targets_by_setting(result: Result, **where: Any) -> go.Figure:
    """R² for each target under each setting of a sweep, at each hook; see `hook=`."""
    needs = "axes and two or more targets, from a sweep"
    return _draw(sweep.targets_by_setting, result, where, needs, columns=1)


def _draw(
    chart: Callable[[View], list[Panel]],
    result: Result,
    where: dict[str, Any],
    needs: str,
    columns: int = 2,
) -> go.Figure:
    view = View(result, where)
    known = sorted({name for table in result.tables.values() for name in table})
    for name in where.keys() - known:
        raise InputError(f"no table of this result has a column {name!r}; {suggest(name, known)}")
    panels = chart(view)
    if not panels:
        selection = ", ".join(f"{name}={value!r}" for name, value in where.items())
        raise InputError(f"this result has no {needs}" + (f" where {selection}" if where else ""))
    if len(panels) > _MOST_PANELS:
        raise InputError(
            f"this figure would have {len(panels)} subplots, and {_MOST_PANELS} is the most that "
            "stay legible; narrow it with keywords such as language=, counter= or seed="
        )
    return combine(panels, columns)
