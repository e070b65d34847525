"""Panels of where the depth classifier fails: by kind of row, by depth and string by string."""

from dataclasses import replace

import numpy as np
import pandas as pd

from counterlens.plots import marks
from counterlens.plots.panel import INK, Panel, Plot, Spec
from counterlens.plots.view import Slice, View, matching
from counterlens.plots.wording import counted, number
from counterlens.subjects.backend.names import short_name

_GROUPINGS = {
    "depth": "depth",
    "position": "position",
    "length": "string length",
    "max_depth": "greatest depth in the string",
}
_BEYOND = {"longer": "length", "deeper": "max_depth", "other": "length"}
# These tables describe one chosen probe, which the probe size filter must not hide.
_CHOSEN = ("probe_layers",)
_PROBE = ("counter", "hook", "probe_layers")


def breakdown(view: View) -> list[Panel]:
    table = matching(view.table("breakdown"), {"scored_on": "held-out", "by": list(_GROUPINGS)})
    panels = []
    for part in view.slices(table, *_PROBE, first=("by",)):
        grouping = _GROUPINGS[part.key["by"]]
        axis = {"title": {"text": grouping}, "tickformat": ",d"}
        plot = marks.unit_plot(_curves(part, part.rows), axis, "accuracy")
        panels.append(part.panel(plot, _where(part), choice=grouping, free=_CHOSEN))
    return panels


def changes(view: View) -> list[Panel]:
    table = matching(view.table("breakdown"), {"scored_on": "held-out", "by": "changed"})
    panels = []
    for part in view.slices(table, *_PROBE):
        rows = part.rows.sort_values("value")
        names = [
            f"{'changed' if changed else 'unchanged'} ({counted(count, 'row')})"
            for changed, count in zip(rows["value"], rows["rows"], strict=True)
        ]
        # Where every token changes the counter, as in Dyck-1, there is nothing to compare.
        if len(rows) == 2:
            axis = marks.named_axis(names, "the counter at this token")
            plot = marks.unit_plot(_curves(part, rows), axis, "accuracy")
            panels.append(part.panel(plot, _where(part), free=_CHOSEN))
    return panels


def generalisation(view: View) -> list[Panel]:
    table = view.table("breakdown")
    panels = []
    beyond = matching(table, {"scored_on": list(_BEYOND)})
    for part in view.slices(beyond, *_PROBE, first=("scored_on",)):
        by = _BEYOND[part.key["scored_on"]]
        outside = matching(part.rows, {"by": by})
        usual = matching(table, part.key | {"scored_on": "held-out", "by": by})
        usual = usual[usual["value"] < outside["value"].min()]
        faint = [trace | {"showlegend": False, "opacity": 0.35} for trace in _curves(part, usual)]
        axis = {"title": {"text": _GROUPINGS[by]}, "tickformat": ",d"}
        plot = marks.unit_plot(faint + _curves(part, outside), axis, "accuracy")
        overall = matching(part.rows, {"by": "all"}).iloc[0]
        choice = f"{part.key['scored_on']} strings"
        note = f"probe {number(overall['score'])} and output {number(overall['model_accuracy'])}"
        panels.append(part.panel(plot, f"{choice}: {note}, {_where(part)}", choice, _CHOSEN))
    return panels


def _curves(part: Slice, rows: pd.DataFrame) -> list[Spec]:
    rows = rows.sort_values("value")
    x = list(rows["value"])
    details = [
        marks.hover(f"probe: {number(score)} on {counted(count, 'row')}")
        for score, count in zip(rows["score"], rows["rows"], strict=True)
    ]
    traces = marks.baselines(rows, x, size=4)
    if rows["model_accuracy"].notna().any():
        output = marks.thin("model's output", x, rows["model_accuracy"], INK, symbol="x", size=5)
        traces.append(output | {"legendrank": 2})
    name = f"probe of {part.key['model']}"
    probe = marks.series(name, x, rows["score"], part.colour, details=details, size=6)
    return [*traces, probe | {"legendrank": 1}]


def _where(part: Slice) -> str:
    return f"at {part.key['hook']}"


def confusion(view: View) -> list[Panel]:
    panels = []
    for part in view.slices(view.table("confusion"), *_PROBE, first=("scored_on",)):
        depths = np.unique(part.rows[["depth", "decoded"]])
        counts = part.rows.groupby(["depth", "decoded"])["rows"].sum().unstack()
        counts = counts.reindex(index=depths, columns=depths).astype(float).fillna(0)
        shares = counts.div(counts.sum(axis=1).clip(lower=1), axis=0)
        details = pd.DataFrame([[counted(int(n), "row") for n in row] for row in counts.to_numpy()])
        blank = pd.DataFrame("", index=depths, columns=depths)
        grid = marks.grid(shares, blank, part.colour, details=details)
        plot = Plot(
            grid.traces,
            marks.named_axis(list(depths), "decoded depth", most=13),
            marks.named_axis(list(depths), "true depth", most=13) | {"showgrid": False},
        )
        choice = f"{part.key['scored_on']} strings"
        panels.append(part.panel(plot, f"{choice}, {_where(part)}", choice, _CHOSEN))
    return panels


def strings(view: View) -> list[Panel]:
    table = view.table("examples")
    if table.empty:
        return []
    panels = []
    for part in view.slices(table.sort_values("rank", kind="stable"), "counter", "string"):
        rows = part.rows
        tokens = part.key["string"].split(" ")
        truth = rows["depth"].iloc[0].split(" ")
        cells = np.array([truth, *(row.split(" ") for row in rows["decoded"])], dtype=object)
        wrong = pd.DataFrame(0.8 * (cells != cells[0]))
        cells[0] = [f"<b>{depth}</b>" for depth in truth]
        labels = ["true depth", *map(short_name, rows["hook"])]
        texts = pd.DataFrame(cells, index=labels, columns=tokens, dtype=object)
        plot = marks.grid(wrong, texts, part.colour, cell_width=18)
        on_top = plot.xaxis | {"side": "top", "tickfont": {"family": "monospace", "size": 14}}
        plot = replace(plot, xaxis=on_top, height=plot.height - 25)
        rank = rows["rank"].iloc[0]
        shown = ("" if all(len(token) == 1 for token in tokens) else " ").join(tokens)
        choice = f"{part.key['language']}, counter {part.key['counter']}: {shown}"
        panels.append((rank, part.panel(plot, "decoded depth; shaded where wrong", choice)))
    return [panel for _, panel in sorted(panels, key=lambda ranked: ranked[0])]
