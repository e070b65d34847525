"""Panels of causal tests: edits at each hook, and what each head does."""

import pandas as pd

from counterlens.plots import heat_map, marks
from counterlens.plots.panel import Json, Panel
from counterlens.plots.view import Selection, View, groups, over_seeds, records
from counterlens.plots.wording import (
    AS_IN_VERDICTS,
    Row,
    counted,
    listed,
    number,
    target_name,
    with_interval,
)
from counterlens.results.summary import CANNOT_TELL
from counterlens.subjects.backend.names import short_name

_FAINT = 0.4
_HEAD_MEASURES = {
    "uniformity": "how even",
    "probe_drop": "probe drop",
    "output_drop": "output drop",
    "top_attention": "attends to top",
    "top_mask_drop": "drop, top hidden",
    "random_mask_drop": "drop, other hidden",
}
_IDLE = 0.005  # a head with nothing above this would show a row of 0.00
_MOST_HEADS, _MOST_SYMBOLS = 16, 16
_OWN_SYMBOL = 0.25  # of the most that any symbol adds, for one to have a column


def effects(view: View) -> list[Panel]:
    table, asked = view.table("effects"), set(view.verdicts["target"])
    table = table.sort_values("target", key=lambda names: ~names.isin(asked), kind="stable")
    panels = []
    for chosen in view.selections(table, "target", "method"):
        if chosen.rows["effect"].isna().all():
            continue  # no edit could be made, and the verdict says why
        hooks, target = marks.hook_places(chosen.rows), chosen.key["target"]
        traces = [trace for line in marks.lines(chosen) for trace in line.own(_edits(line, hooks))]
        traces += [
            *marks.counter_legend(chosen),
            marks.legend_entry("used", "circle"),
            marks.legend_entry("not used", "circle-open"),
            marks.legend_entry(CANNOT_TELL, "circle-open") | {"opacity": _FAINT},
        ]
        note = f"edits of {target_name(target)}, by {chosen.key['method']} {chosen.seeds_note()}"
        caption = chosen.caption(
            note.strip(),
            {"Edits": AS_IN_VERDICTS if target in asked else target_name(target)},
            unfiltered=() if target in asked else ("target",),
            remarks=_reasons(chosen.rows),
        )
        panels.append(Panel(caption, marks.hook_plot(traces, hooks, "effect")))
    return panels


def _edits(line: marks.Line, hooks: dict[str, float]) -> list[Json]:
    edits = over_seeds(line.rows, "hook", "effect")
    edits = edits.assign(x=[hooks[hook] + 1.5 * line.shift for hook in edits["hook"]])
    dashes: Json = {"mode": "markers", "symbol": "line-ew-open"}
    traces = [
        marks.series(line.model, edits["x"], edits["effect"], line.colour, mode="lines", width=1)
        | {"legendrank": 1},
        marks.series("placebo", edits["x"], edits["placebo"], marks.GREY, **dashes),
    ]
    for key, rows in groups(edits, ["used"]):
        points = marks.series(
            f"{line.model}, used: {key['used']}",
            rows["x"],
            rows["effect"],
            line.colour,
            details=[_edit_details(line, row) for row in records(rows)],
            mode="markers",
            symbol=line.symbol + ("" if key["used"] == "yes" else "-open"),
            size=8,
        )
        opacity = 1 if key["used"] in ("yes", "no") else _FAINT
        style = {"opacity": opacity, "showlegend": False, "legendgroup": traces[0]["legendgroup"]}
        traces += marks.with_spread(points | style, rows)
    return traces


def _edit_details(line: marks.Line, row: Row) -> str:
    return marks.hover(
        line.label,
        row["hook"],
        f"effect: {with_interval(row, 'effect')}",
        f"placebo: {number(row['placebo'])}; spill: {number(row['spill'])}",
        f"used: {row['used']}",
        row["reason"] if pd.notna(row["reason"]) else "",
    )


def _reasons(edits: pd.DataFrame) -> list[str]:
    """Why some edits could not be made: they have no point that could say so."""
    remarks, several = [], edits["model"].nunique() > 1
    for key, rows in groups(edits[edits["effect"].isna()].dropna(subset="reason"), ["reason"]):
        places = [
            (f"{model} at " if several else "At ") + listed(map(short_name, hooks.unique()))
            for model, hooks in rows.groupby("model", sort=False)["hook"]
        ]
        remarks.append(f"{', '.join(places)}: {key['reason']}")
    return remarks


def heads(view: View) -> list[Panel]:
    table = view.table("heads")
    return [_heads(chosen) for chosen in view.selections(table, "counter", *view.repeats, "model")]


def _heads(chosen: Selection) -> Panel:
    rows = chosen.rows
    measures = rows[list(_HEAD_MEASURES)].dropna(axis=1, how="all").rename(columns=_HEAD_MEASURES)
    cells = pd.concat([rows["writes"], _own_symbols(rows), measures], axis=1).astype(float)
    counts = rows["counts"].fillna(False).astype(bool)
    # Most heads of a Tracr model are empty. The busiest head stays, even if it is idle.
    acting = ["writes", "probe_drop", "output_drop", "top_attention"]
    activity = rows[acting].abs().max(axis=1).fillna(0) + counts
    kept = activity[activity >= min(_IDLE, activity.max())].nlargest(_MOST_HEADS).index
    cells.index = [
        f"{'✓ ' if ticked else ''}layer {layer} head {head}"
        for layer, head, ticked in zip(rows["layer"], rows["head"], counts, strict=True)
    ]
    cells = cells[rows.index.isin(kept)]
    plot = heat_map.heat_map(cells.abs(), cells.map(lambda value: number(value, 2)), chosen.colour)
    others = len(rows) - len(cells)
    left_out = f"; {counted(others, 'less active head')} left out" if others else ""
    return Panel(chosen.caption(f"✓ marks a head that counts{left_out}"), plot)


def _own_symbols(heads: pd.DataFrame) -> pd.DataFrame:
    """What the symbols that move this counter add, and the largest that any other symbol does."""
    # A table that joins several languages has a column for every symbol of any of them.
    adds = heads.filter(regex="^adds ").dropna(axis=1, how="all")
    sizes = adds.abs().sum()
    own = adds.columns.isin(sizes[sizes >= _OWN_SYMBOL * sizes.max()].nlargest(_MOST_SYMBOLS).index)
    if own.all():
        return adds
    return adds.loc[:, own].assign(**{"others (most)": adds.loc[:, ~own].abs().max(axis=1)})
