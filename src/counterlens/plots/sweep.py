"""Panels that compare the settings of a sweep, each as the mean over its seeds."""

import numpy as np
import pandas as pd

from counterlens.plots import heat_map, marks
from counterlens.plots.panel import INK, Json, Panel
from counterlens.plots.view import Selection, View, groups, over_seeds
from counterlens.plots.wording import UNITS, Row, axis_value, number, target_name, with_interval
from counterlens.subjects.backend.names import short_name

_MOST_NAMED = 8  # points of one plot
_SPREAD = 0.7  # the share of an axis step over which the settings of one value are laid out


def setting_name(view: View, row: Row) -> str:
    words = view.axis_values({axis: row[axis] for axis in view.axes})
    return ", ".join(words if words and len(view.colours) == 1 else [row["model"], *words])


def by_axis(view: View) -> list[Panel]:
    """Seeds are no axis: with no other, each model is one point."""
    if not (view.axes or view.repeats):
        return []
    table = view.verdicts
    records = table.to_dict("records")
    table = table.assign(
        short=[view.falls_short(row) for row in records],
        setting=[setting_name(view, row) for row in records],
    )
    panels = []
    for key, rows in groups(table, ["protocol", "language", "counter", "target", "kind"]):
        for axis in view.axes or ["model"]:
            levels = rows[axis].drop_duplicates()
            is_ordered = pd.api.types.is_any_real_numeric_dtype(levels)
            levels = levels.sort_values() if is_ordered else levels
            placed = rows.assign(place=pd.Index(levels).get_indexer(rows[axis]))
            xaxis = marks.named_axis(list(map(axis_value, levels)), axis, most=13)
            plot = marks.unit_plot(_settings(view, placed, is_ordered), xaxis, UNITS[key["kind"]])
            chosen = Selection(view, key | {"axis": axis}, rows)
            note = f"at the best hook {chosen.seeds_note()}".strip()
            panels.append(
                Panel(chosen.caption(note, unfiltered=[*view.axes, "probe_layers"]), plot)
            )
    return panels


def _settings(view: View, rows: pd.DataFrame, is_ordered: bool) -> list[Json]:
    """A point for each setting. They make a line where each stands alone on a numeric axis."""
    points = over_seeds(rows, "setting").infer_objects().sort_values("place", kind="stable")
    together = points.groupby("place")["place"]
    offsets = (together.cumcount() + 0.5) / together.transform("size") - 0.5
    points["x"] = points["place"] + _SPREAD * offsets
    joined = is_ordered and points["place"].is_unique
    if joined and points["model"].nunique() > 1:  # as snapshots are, each named for its step
        points["model"] = "probe"
    traces = marks.baselines(points, list(points["x"]), joined=joined)
    for key, own in groups(points, ["model"]):
        details = [
            marks.hover(row["setting"], with_interval(row), *marks.baseline_details(row))
            for row in own.to_dict("records")
        ]
        colour, mode = view.colours.get(key["model"], INK), "lines+markers" if joined else "markers"
        trace = marks.series(
            key["model"], own["x"], own["score"], colour, details=details, mode=mode
        )
        traces += marks.with_spread(trace, own)
    if len(points) <= _MOST_NAMED and not points["place"].is_unique:
        varied = points.groupby("place")[["model", *view.axes]].nunique(dropna=False).max() > 1
        others = varied.index[varied]
        names = [", ".join(map(axis_value, own)) for own in points[others].to_numpy(dtype=object)]
        traces.append(marks.labels(names, points["x"], [0] * len(names), "top center"))
    if len(short := rows[rows["short"]]):
        x = short["setting"].map(points.set_index("setting")["x"])
        style: Json = {"mode": "markers", "symbol": "x-thin-open", "size": 9}
        traces.append(marks.series("falls short", x, short["score"], INK, **style))
    return traces


def targets_by_setting(view: View) -> list[Panel]:
    table = view.table("scores").dropna(subset="r2")
    if not (view.axes or view.repeats) or table["target"].nunique() < 2:
        return []
    # r2 is the same for every kind and size of probe.
    table = table.drop_duplicates([*view.result.model_key, "protocol", "hook", "counter", "target"])
    panels = []
    # A hook at a time: a classifier's best hook is not its regression's, and would bias the ranks.
    last_hook_first = table.iloc[np.argsort(-pd.factorize(table["hook"])[0], kind="stable")]
    for key, rows in groups(last_hook_first, ["hook", "protocol", "language", "counter"]):
        by_setting = rows.groupby([*view.axes, "model", "target"], sort=False, dropna=False)
        cells = by_setting["r2"].agg(["mean", "std"]).reset_index()
        records = cells.assign(language=key["language"]).to_dict("records")
        cells["setting"] = [
            "⚠ " * view.falls_short(row) + setting_name(view, row) for row in records
        ]
        written = [
            number(row["mean"], 2) + ("" if pd.isna(row["std"]) else f" ± {number(row['std'], 2)}")
            for row in records
        ]
        shades, texts = (
            heat_map.pivoted(cells, "setting", "target", own) for own in (cells["mean"], written)
        )
        texts.columns = [target_name(target).replace("_", " ") for target in texts]
        plot = heat_map.heat_map(shades, texts, view.colours[rows["model"].iloc[0]])
        chosen, hook = Selection(view, key, rows), short_name(key["hook"])
        seeds = chosen.seeds_note()
        note = f"R² at {hook}" + (f", mean ± standard deviation {seeds}" if seeds else "")
        unfiltered = [*view.axes, "model", "target", "probe_layers"]
        panels.append(Panel(chosen.caption(note, {"Hook": hook}, unfiltered=unfiltered), plot))
    return panels
