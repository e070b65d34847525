"""Panels of where the depth classifier fails: by kind of row, and by depth decoded."""

from dataclasses import replace

import numpy as np
import pandas as pd

from counterlens.plots import marks
from counterlens.plots.panel import INK, Caption, Json, Panel, Plot
from counterlens.plots.view import Selection, View, matching, over_seeds, records
from counterlens.plots.wording import BASELINES, Row, counted, listed, number, with_interval
from counterlens.subjects.backend.names import short_name

_GROUPINGS = {
    "depth": "depth",
    "position": "position",
    "length": "string length",
    "max_depth": "greatest depth in the string",
}
_BEYOND = {"longer": "position", "deeper": "depth", "other": "length"}
_SHARES = ("score", "model_accuracy", *BASELINES)
_MOST_POINTS = 30
_PROBE = ("counter", "probe_layers", "model")


def breakdown(view: View) -> list[Panel]:
    table = matching(view.table("breakdown"), {"scored_on": "held-out", "by": list(_GROUPINGS)})
    panels = []
    for chosen in view.selections(table, "by", *_PROBE):
        grouping = _GROUPINGS[chosen.key["by"]]
        axis = marks.whole_number_axis(grouping, chosen.rows["value"])
        plot = marks.unit_plot(_accuracies(chosen, chosen.rows, grouping), axis, "accuracy")
        panels.append(Panel(_caption(chosen, choices={"Group by": grouping}), plot))
    return panels


def changes(view: View) -> list[Panel]:
    table = matching(view.table("breakdown"), {"scored_on": "held-out", "by": "changed"})
    panels = []
    for chosen in view.selections(table, *_PROBE):
        # Where every token changes the counter, as in Dyck-1, there is nothing to compare.
        if chosen.rows["value"].nunique() == 2:
            axis = marks.named_axis(["unchanged", "changed"], "the counter at this token")
            plot = marks.unit_plot(_accuracies(chosen, chosen.rows, "changed"), axis, "accuracy")
            panels.append(Panel(_caption(chosen), plot))
    return panels


def generalisation(view: View) -> list[Panel]:
    table = matching(view.table("breakdown"), {"scored_on": list(_BEYOND)})
    panels = []
    for chosen in view.selections(table, "scored_on", *_PROBE):
        scored_on, by = chosen.key["scored_on"], _BEYOND[chosen.key["scored_on"]]
        rows, limits = matching(chosen.rows, {"by": by}), chosen.rows["fit_limit"].dropna()
        overall = matching(chosen.rows, {"by": "all"})[["score", "model_accuracy"]].mean()
        note = f"probe {number(overall['score'])}"
        if pd.notna(overall["model_accuracy"]):
            note += f" and output {number(overall['model_accuracy'])}"
        traces, remarks = _accuracies(chosen, rows, _GROUPINGS[by]), []
        if len(limits):
            reach = " to ".join(map(str, sorted({limits.min(), limits.max()})))
            note = f"fitted up to {by} {reach}; beyond it {note}"
            traces += _limit(limits.max(), rows["value"])
        elif scored_on != "other":
            remarks = ["This result is too old to say where fitting stopped; run it again."]
        plot = marks.unit_plot(traces, marks.whole_number_axis(by, rows["value"]), "accuracy")
        caption = _caption(chosen, f"{scored_on} strings, {note}", {"Strings": scored_on})
        panels.append(Panel(replace(caption, remarks=remarks), plot))
    return panels


def _limit(limit: int, values: pd.Series) -> list[Json]:
    """Shade what lies beyond all that was fitted. A balance can lie beyond it below zero too."""
    traces = []
    for sign, end, side in ((1, values.max(), "top right"), (-1, values.min(), "top left")):
        if sign * end > limit:
            edges = {"x": [sign * (limit + 0.5), end + sign * 0.5], "legendgroup": ""}
            traces += [
                marks.band(edges, np.zeros(2), np.ones(2), marks.GREY, 0.12),
                marks.labels([" never fitted "], edges["x"][:1], [0.55], side),
            ]
    return traces


def _accuracies(chosen: Selection, rows: pd.DataFrame, grouping: str) -> list[Json]:
    rows = over_seeds(_in_stretches(rows, chosen.view.repeats), "value").sort_values("value")
    x, model = list(rows["value"]), chosen.key["model"]
    traces = marks.baselines(rows, x)
    if rows["model_accuracy"].notna().any():
        output = marks.series("model's output", x, rows["model_accuracy"], INK, width=1, size=3)
        traces.append(output | {"legendrank": 2})
    details = [_details(row, grouping) for row in records(rows)]
    probe = marks.series(
        f"probe of {model}", x, rows["score"], chosen.colour, details=details, size=5
    )
    return [*traces, *marks.with_spread(probe, rows)]


def _in_stretches(rows: pd.DataFrame, repeats: list[str]) -> pd.DataFrame:
    """Many values are taken a few at a time, and never across the fitted limit. A stretch has an
    even length, since odd and even positions can differ more than near and far ones."""
    values = rows["value"].to_numpy()
    if len(np.unique(values)) <= _MOST_POINTS:
        return rows.assign(span=values)
    length = 2 * -(-np.ptp(values) // (2 * _MOST_POINTS))
    edge = 0 if pd.isna(limit := rows["fit_limit"].max()) else limit
    starts = values - (values - edge - 1) % length
    shares, sizes = rows[list(_SHARES)], rows["rows"]
    groups = [*(rows[axis] for axis in repeats), pd.Series(starts, rows.index)]
    right, total = (
        part.mul(sizes, axis=0).assign(rows=sizes).groupby(groups, dropna=False).sum()
        for part in (shares, shares.notna())
    )
    starts = total.index.get_level_values(-1).to_numpy()
    first, last = starts.clip(min=values.min()), (starts + length - 1).clip(max=values.max())
    spans = [f"{low} to {high}" for low, high in zip(first, last, strict=True)]
    return (right / total).assign(value=(first + last) / 2, span=spans, rows=total["rows"])


def _details(row: Row, grouping: str) -> str:
    size = f", on {counted(row['rows'], 'token')}" if row["seeds"] == 1 else ""
    return marks.hover(
        f"{grouping} {row['span']}{size}",
        f"probe: {with_interval(row)}",
        f"model's output: {number(row['model_accuracy'])}",
        *marks.baseline_details(row),
    )


def _caption(chosen: Selection, note: str = "", choices: dict[str, str] | None = None) -> Caption:
    """These tables describe one chosen probe, which the filter of probe sizes must not hide."""
    hooks = f"at {listed(map(short_name, chosen.rows['hook'].unique()), 'or')}"
    notes = filter(None, [note, hooks, chosen.seeds_note()])
    return chosen.caption(", ".join(notes), choices, unfiltered=["probe_layers"])


def confusion(view: View) -> list[Panel]:
    panels = []
    for chosen in view.selections(view.table("confusion"), "scored_on", *_PROBE):
        rows = chosen.rows
        depths = np.unique([rows["depth"], rows["decoded"]])
        counts = np.zeros((len(depths), len(depths)), dtype=int)
        places = tuple(np.searchsorted(depths, rows[name]) for name in ("depth", "decoded"))
        np.add.at(counts, places, rows["rows"])
        trace = {
            "type": "heatmap",
            "z": (counts / counts.sum(axis=1, keepdims=True).clip(min=1)).round(4).tolist(),
            "customdata": counts.tolist(),
            "hovertemplate": "%{z:.1%} of this depth: %{customdata:,} tokens<extra></extra>",
            "coloraxis": "coloraxis",
            # With gaps, plotly draws each cell at full size, and no PDF viewer blurs them.
            "xgap": 0.5,
            "ygap": 0.5,
        }
        scale = {"colorscale": [[0, "#f6f8fa"], [0.1, "#c5ccd3"], [1, INK]], "cmin": 0, "cmax": 1}
        plot = Plot(
            [trace],
            marks.named_axis(list(depths), "decoded depth", most=10) | {"tickangle": 0},
            marks.named_axis(list(depths), "true depth", most=10) | {"showgrid": False},
            coloraxis=scale | {"colorbar": {"title": {"text": "share of the true depth"}}},
        )
        strings = chosen.key["scored_on"]
        panels.append(Panel(_caption(chosen, f"{strings} strings", {"Strings": strings}), plot))
    return panels
