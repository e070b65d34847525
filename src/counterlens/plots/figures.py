"""Every figure of the report, alone: a Result in, a plotly Figure out.

Keywords narrow a figure to one value, or a list, of any column of the result's tables, as in
`score_by_hook(result, language="dyck1", probe_layers=[1, 2])`. A counter is given by its number or
its name. Seeds are averaged wherever that means something.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from counterlens.exceptions import InputError, suggest
from counterlens.plots import causal, failures, geometry, paper, scores, strings, sweep
from counterlens.plots.panel import Panel
from counterlens.plots.subplots import combine
from counterlens.plots.view import View, matching
from counterlens.results.result import Result

Names = str | Sequence[str] | None
Numbers = int | Sequence[int] | None
Counters = int | str | Sequence[int | str] | None
_MOST_PANELS = 48


def score_by_hook(
    result: Result,
    *,
    model: Names = None,
    language: Names = None,
    counter: Counters = None,
    target: Names = None,
    kind: Names = None,
    hook: Names = None,
    probe_layers: Numbers = None,
    **columns: Any,
) -> go.Figure:
    """The held-out score at each hook, with every model and counter of a language on one plot.

    Whiskers are 95% intervals; over seeds, a band runs from the worst to the best. Baselines are
    grey and dashed, with a band of one standard deviation around the untrained twins. It shows the
    scores behind the verdicts, unless `target` or `kind` asks for others.

    Keywords keep the rows with that value, or one of a list; `columns` are any others, as axes.
    """
    return _draw(scores.by_hook, "scores", locals())


def counter_geometry(
    result: Result,
    *,
    against: str = "depth",
    model: Names = None,
    language: Names = None,
    counter: Counters = None,
    hook: Names = None,
    **columns: Any,
) -> go.Figure:
    """The counter itself: what each depth adds to the mean activation, position by position.

    A true counter gives one line, and depth ÷ position a fan. Each model is drawn at the hook where
    it stores the counter, unless `hook` names some. The first principal component is set `against`
    "depth", "position" or "pc2", the second component.

    Keywords keep the rows with that value, or one of a list; `columns` are any others, as axes.
    """
    arguments = {name: value for name, value in locals().items() if name != "against"}
    if against not in geometry.AGAINST:
        raise InputError(f"against={against!r} is not known; {suggest(against, geometry.AGAINST)}")
    chart = geometry.where_stored if hook is None else geometry.at_every_hook
    return _draw(partial(chart, against=[against]), "geometry, from examine", arguments)


def learning_curve(
    result: Result,
    *,
    model: Names = None,
    language: Names = None,
    counter: Counters = None,
    target: Names = None,
    kind: Names = None,
    hook: Names = None,
    probe_layers: Numbers = None,
    **columns: Any,
) -> go.Figure:
    """The score by the number of strings fitted, beside the untrained twins'.

    `learned` is decided on its first two points. Each model is drawn at the hook that gave that
    verdict, or at the one that `hook` names.

    Keywords keep the rows with that value, or one of a list; `columns` are any others, as axes.
    """
    return _draw(scores.by_strings, "learning curves", locals())


def score_heatmap(
    result: Result,
    *,
    model: Names = None,
    language: Names = None,
    counter: Counters = None,
    target: Names = None,
    kind: Names = None,
    hook: Names = None,
    probe_layers: Numbers = None,
    **columns: Any,
) -> go.Figure:
    """The held-out score for each hook and counter, with a tick where it is readable.

    Neighbouring hooks with the same scores share a row.

    Keywords keep the rows with that value, or one of a list; `columns` are any others, as axes.
    """
    return _draw(scores.by_counter, "scores", locals())


def score_by_size(
    result: Result,
    *,
    model: Names = None,
    language: Names = None,
    counter: Counters = None,
    target: Names = None,
    kind: Names = None,
    hook: Names = None,
    probe_layers: Numbers = None,
    **columns: Any,
) -> go.Figure:
    """The score for each size of probe at the best hook, with its control and selectivity.

    The control is the same probe on random labels, and selectivity is the score less the control.

    Keywords keep the rows with that value, or one of a list; `columns` are any others, as axes.
    """
    return _draw(scores.by_size, "scores for two or more probe_layers", locals())


def target_ranking(
    result: Result,
    *,
    model: Names = None,
    language: Names = None,
    counter: Counters = None,
    target: Names = None,
    hook: Names = None,
    **columns: Any,
) -> go.Figure:
    """R² of a linear regression for each target at each hook, above that of token and position.

    A tick marks the form of the counter that a hook holds.

    Keywords keep the rows with that value, or one of a list; `columns` are any others, as axes.
    """
    return _draw(scores.by_target, "scores for two or more targets", locals())


def effect_by_hook(
    result: Result,
    *,
    model: Names = None,
    language: Names = None,
    counter: Counters = None,
    target: Names = None,
    hook: Names = None,
    method: Names = None,
    **columns: Any,
) -> go.Figure:
    """The effect of editing the counter at each hook, beside its placebo.

    A marker is filled where the verdict is used, open where it is not, and faint where the test
    cannot tell or seeds differ.

    Keywords keep the rows with that value, or one of a list; `columns` are any others, as axes.
    """
    return _draw(causal.effects, "effects, from examine or intervene", locals())


def head_roles(
    result: Result,
    *,
    model: Names = None,
    language: Names = None,
    counter: Counters = None,
    **columns: Any,
) -> go.Figure:
    """What each attention head writes for a counter, and what is lost without it.

    It shows up to 16 of the most active heads, and what the counter's own symbols add through them.

    Keywords keep the rows with that value, or one of a list; `columns` are any others, as axes.
    """
    return _draw(causal.heads, "heads, from examine or heads", locals())


def score_breakdown(
    result: Result,
    *,
    model: Names = None,
    language: Names = None,
    counter: Counters = None,
    by: Names = None,
    **columns: Any,
) -> go.Figure:
    """The depth classifier's accuracy in groups of tokens, beside the model's own output.

    `by` is "depth", "position", "length" or "max_depth"; all four are drawn by default.

    Keywords keep the rows with that value, or one of a list; `columns` are any others, as axes.
    """
    return _draw(failures.breakdown, "breakdown, from a depth classifier", locals())


def score_by_change(
    result: Result,
    *,
    model: Names = None,
    language: Names = None,
    counter: Counters = None,
    **columns: Any,
) -> go.Figure:
    """The depth classifier's accuracy where a token changed the counter, and where it did not.

    It needs a language in which some tokens leave the counter alone.

    Keywords keep the rows with that value, or one of a list; `columns` are any others, as axes.
    """
    return _draw(failures.changes, "breakdown with changed and unchanged rows", locals())


def generalisation(
    result: Result,
    *,
    model: Names = None,
    language: Names = None,
    counter: Counters = None,
    scored_on: Names = None,
    **columns: Any,
) -> go.Figure:
    """The probe beside the model's output, on both sides of the limit that it was fitted within.

    `scored_on` is "longer" or "deeper". A classifier scores 0 on depths that it was never fitted
    on, whatever the model holds.

    Keywords keep the rows with that value, or one of a list; `columns` are any others, as axes.
    """
    return _draw(
        failures.generalisation, "breakdown for other strings, from examine or errors", locals()
    )


def confusion_matrix(
    result: Result,
    *,
    model: Names = None,
    language: Names = None,
    counter: Counters = None,
    scored_on: Names = None,
    **columns: Any,
) -> go.Figure:
    """For each true depth, the share of tokens decoded as each depth.

    `scored_on` is "held-out", "longer" or "deeper". Seeds are counted together.

    Keywords keep the rows with that value, or one of a list; `columns` are any others, as axes.
    """
    return _draw(failures.confusion, "confusion table, from a depth classifier", locals())


def decoded_string(
    result: Result,
    *,
    rank: int = 0,
    model: Names = None,
    language: Names = None,
    counter: Counters = None,
    hook: Names = None,
    **columns: Any,
) -> go.Figure:
    """The true and the decoded depth at each token of one example string, at each hook.

    `rank` picks the string: 0 is the one with most mistakes.

    Keywords keep the rows with that value, or one of a list; `columns` are any others, as axes.
    """
    return _draw(strings.decoded, "examples, from a depth classifier", locals())


def paper_comparison(
    result: Result, *, language: Names = None, probe_layers: Numbers = None, **columns: Any
) -> go.Figure:
    """The paper's accuracy for each size of probe, beside its reproduction and the strict score.

    It needs the result of `counterlens reproduce`.

    Keywords keep the rows with that value, or one of a list; `columns` are any others, as axes.
    """
    return _draw(paper.comparison, "comparison, from reproduce", locals())


def score_by_axis(
    result: Result,
    *,
    model: Names = None,
    language: Names = None,
    counter: Counters = None,
    target: Names = None,
    kind: Names = None,
    hook: Names = None,
    probe_layers: Numbers = None,
    **columns: Any,
) -> go.Figure:
    """The score of each setting along each axis of a sweep, with its baselines.

    A point is the mean over seeds, each at its best hook, with a range from the worst to the best.

    Keywords keep the rows with that value, or one of a list; `columns` are any others, as axes.
    """
    return _draw(sweep.by_axis, "axes, from a sweep", locals())


def targets_by_setting(
    result: Result,
    *,
    model: Names = None,
    language: Names = None,
    counter: Counters = None,
    target: Names = None,
    hook: Names = None,
    **columns: Any,
) -> go.Figure:
    """R² for each target under each setting of a sweep, as mean ± standard deviation over seeds.

    It has a subplot for each hook, unless `hook` picks one.

    Keywords keep the rows with that value, or one of a list; `columns` are any others, as axes.
    """
    return _draw(sweep.targets_by_setting, "axes and two or more targets, from a sweep", locals())


def _draw(chart: Callable[[View], list[Panel]], needs: str, arguments: dict[str, Any]) -> go.Figure:
    """`arguments` are those of a function above."""
    named = dict(arguments)
    result, columns = named.pop("result"), named.pop("columns")
    if not isinstance(result, Result):
        raise InputError(
            f"a figure is drawn from a Result, from examine or load_result, and not from a "
            f"{type(result).__name__}"
        )
    where = {name: value for name, value in named.items() if value is not None} | columns
    panels = chart(View(result, {name: _checked(result, name, where[name]) for name in where}))
    if not panels:
        selection = ", ".join(f"{name}={value!r}" for name, value in where.items())
        raise InputError(f"this result has no {needs}" + (f" where {selection}" if where else ""))
    if len(panels) > _MOST_PANELS:
        raise InputError(
            f"this figure would have {len(panels)} subplots, and {_MOST_PANELS} is the most that "
            "stay legible; narrow it with keywords such as language=, counter= or an axis"
        )
    return combine(panels)


def _checked(result: Result, name: str, wanted: Any) -> list[Any]:
    """The values that a keyword asks for, with counters' names as their numbers."""
    tables = [table for table in result.tables.values() if name in table]
    if not tables:
        known = sorted({column for table in result.tables.values() for column in table})
        raise InputError(f"no table of this result has a column {name!r}; {suggest(name, known)}")
    values = list(wanted) if pd.api.types.is_list_like(wanted) else [wanted]
    if name == "counter":
        values += list(matching(result.scores, {"counter_name": values})["counter"].unique())
    held = list(dict.fromkeys(value for table in tables for value in table[name].unique()))
    if held and all(matching(table, {name: values}).empty for table in tables):
        shown = ", ".join(map(str, held[:12])) + ", …" * (len(held) > 12)
        raise InputError(f"this result has nothing where {name}={wanted!r}; it has {shown}")
    return values
