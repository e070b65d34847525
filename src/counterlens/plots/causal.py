"""Panels of causal tests: edits at each hook, and what each head does."""

from dataclasses import replace

from counterlens.plots import marks
from counterlens.plots.panel import INK, Panel, Spec
from counterlens.plots.view import Slice, View, groups
from counterlens.plots.wording import CANNOT_TELL, counted, number, verdict, with_interval

_METHOD_SYMBOLS = {"steer": "circle", "swap": "diamond", "erase": "square"}
_HEAD_MEASURES = ["writes", "uniformity", "probe_drop", "output_drop"]
_FAINT = 0.45
_IDLE = 0.005  # a head with nothing above this would show a row of 0.00


def effects(view: View) -> list[Panel]:
    table = view.table("effects")
    if table.empty:
        return []
    panels = []
    depth_first = table.sort_values("target", kind="stable")
    for part in view.slices(depth_first, "counter", first=("target",)):
        hooks = list(view.about("effects", part.key)["hook"].unique())
        traces = _edits(part, hooks)
        traces += [
            marks.legend_entry("filled: used", INK, "circle"),
            marks.legend_entry("open: not used", INK, "circle-open"),
            marks.legend_entry(f"faint: {CANNOT_TELL}", INK, "circle-open") | {"opacity": _FAINT},
        ]
        plot = marks.unit_plot(traces, marks.hook_axis(hooks), "effect", height=370)
        target = part.key["target"]
        panels.append(part.panel(plot, f"edits of {target}", choice=target, free=("target",)))
    return panels


def _edits(part: Slice, hooks: list[str]) -> list[Spec]:
    beside = {method: 0.27 * (place - 1) for place, method in enumerate(_METHOD_SYMBOLS)}
    edits = part.rows.assign(
        x=part.rows["hook"].map(hooks.index).astype(float) + part.rows["method"].map(beside),
        verdict=[verdict(used) for used in part.rows["used"]],
    )
    traces = [
        marks.legend_entry(method, INK, _METHOD_SYMBOLS[method])
        for method in edits["method"].unique()
    ]
    for key, rows in groups(edits, ["method", "verdict"]):
        trace = marks.series(
            f"{key['method']}, used: {key['verdict']}",
            rows["x"],
            rows["effect"],
            part.colour,
            details=[_edit_details(row) for row in rows.to_dict("records")],
            symbol=_METHOD_SYMBOLS[key["method"]] + ("" if key["verdict"] == "yes" else "-open"),
            size=8,
            joined=False,
            legend=False,
        )
        opacity = _FAINT if key["verdict"] == CANNOT_TELL else 1
        traces.append(marks.whiskers(trace, rows["low"], rows["high"]) | {"opacity": opacity})
    x, placebo = edits["x"], edits["placebo"]
    dashes = marks.series("placebo", x, placebo, marks.GREY, symbol="line-ew-open", joined=False)
    return [*traces, dashes]


def _edit_details(row: dict) -> str:
    return marks.hover(
        f"{row['method']} at {row['hook']}",
        f"effect: {with_interval(row, 'effect')}",
        f"placebo: {number(row['placebo'])}, spill: {number(row['spill'])}",
        f"used: {verdict(row['used'])}",
    )


def heads(view: View) -> list[Panel]:
    panels = []
    for part in view.slices(view.table("heads"), "counter"):
        rows = part.rows
        # A table that joins several languages has a column for every symbol of any of them.
        adds = [name for name in rows if name.startswith("adds ") and rows[name].notna().any()]
        cells = rows[_HEAD_MEASURES + adds].astype(float)
        cells.columns = [name.replace("_", " ") for name in _HEAD_MEASURES] + adds
        cells.index = [
            f"{'✓ ' if counts else ''}layer {layer} head {head}"
            for layer, head, counts in rows[["layer", "head", "counts"]].fillna(False).to_numpy()
        ]
        # Most heads of a Tracr model are empty. The busiest head stays, even if it is idle.
        activity = cells.drop(columns="uniformity").abs().max(axis=1).fillna(0)
        cells = cells[activity >= min(_IDLE, activity.max())]
        idle = len(rows) - len(cells)
        texts = cells.map(lambda value: number(value, 2))
        plot = marks.grid(cells.abs(), texts, part.colour, cell_width=40)
        plot = replace(plot, height=plot.height + 25)  # its column labels slant
        left_out = f"; {counted(idle, 'idle head')} left out" if idle else ""
        panels.append(part.panel(plot, f"✓ marks a head that counts{left_out}"))
    return panels
