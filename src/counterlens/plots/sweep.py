"""Panels that summarise a sweep: models that differ only in their seed make one setting."""

import numpy as np
import pandas as pd

from counterlens.plots import marks
from counterlens.plots.panel import INK, Panel, Spec
from counterlens.plots.view import Slice, View, groups
from counterlens.plots.wording import BASELINES, UNITS, counted, number, setting

_BAND = 0.7  # the share of an axis step over which the settings of one value are spread


def setting_axes(view: View) -> list[str]:
    return [axis for axis in view.axes if axis != "seed"]


def setting_name(view: View, key: dict) -> str:
    words = [setting(axis, key[axis]) for axis in setting_axes(view)]
    return ", ".join(words if words and len(view.colours) == 1 else [key["model"], *words])


def by_axis(view: View) -> list[Panel]:
    if not view.result.axes:
        return []
    table = view.headlines
    table = table.assign(short=[view.falls_short(row) for row in table.to_dict("records")])
    panels = []
    for key, rows in groups(table, ["protocol", "language", "counter", "target", "kind"]):
        for axis in setting_axes(view) or ["seed"]:
            labels = rows[axis].drop_duplicates()
            if pd.api.types.is_numeric_dtype(labels):
                labels = labels.sort_values()
            placed = rows.assign(place=pd.Index(labels).get_indexer(rows[axis]))
            names = ["default" if pd.isna(label) else label for label in labels]
            xaxis = marks.named_axis(names, axis, most=13)
            plot = marks.unit_plot(_spread(view, placed), xaxis, UNITS[key["kind"]], height=340)
            note = f"by {axis}, at each model's best hook"
            panels.append(Slice(view, key, rows).panel(plot, note, free=("target",)))
    return panels


def _spread(view: View, rows: pd.DataFrame) -> list[Spec]:
    """A point for each setting: the mean over its seeds, with whiskers from least to greatest."""
    points, failures = [], []
    for _, at_value in groups(rows.sort_values("place", kind="stable"), ["place"]):
        settings = list(groups(at_value, [*setting_axes(view), "model"]))
        offsets = _BAND * ((np.arange(len(settings)) + 0.5) / len(settings) - 0.5)
        for offset, (key, seeds) in zip(offsets, settings, strict=True):
            x, scores = seeds["place"].iloc[0] + offset, seeds["score"]
            details = marks.hover(
                setting_name(view, key),
                f"mean of {counted(len(seeds), 'seed')}: {number(scores.mean())}",
                f"from {number(scores.min())} to {number(scores.max())}",
            )
            point = {"model": key["model"], "x": x, "low": scores.min(), "high": scores.max()}
            points.append(point | dict(seeds[["score", *BASELINES]].mean()) | {"details": details})
            failures += [(x, score) for score in scores[seeds["short"]]]
    table = pd.DataFrame(points)
    alone = len(table) == rows["place"].nunique()  # one setting a value makes a curve
    traces = marks.baselines(table, list(table["x"]), joined=alone)
    if alone and table["model"].nunique() > 1:  # as snapshots are, each named for its step
        table["model"] = "probe"
    for key, own in groups(table, ["model"]):
        name, colour = key["model"], view.colours.get(key["model"], INK)
        texts = list(own["details"])
        trace = marks.series(name, own["x"], own["score"], colour, details=texts, joined=alone)
        traces.append(marks.whiskers(trace, own["low"], own["high"]) | {"legendrank": 1})
    if failures:
        x, y = zip(*failures, strict=True)
        name = "a model that falls short"
        traces.append(marks.series(name, x, y, INK, symbol="x-thin-open", size=9, joined=False))
    return traces


def targets_by_setting(view: View) -> list[Panel]:
    table = view.table("scores").dropna(subset="r2")
    if not view.result.axes or table["target"].nunique() < 2:
        return []
    panels = []
    # A hook at a time: a classifier's best hook is not its regression's, and would bias the ranks.
    last_hook_first = table.iloc[np.argsort(-pd.factorize(table["hook"])[0], kind="stable")]
    for key, rows in groups(last_hook_first, ["hook", "protocol", "language", "counter"]):
        cells = pd.DataFrame(
            cell
            for own, seeds in groups(rows, [*setting_axes(view), "model"])
            for cell in _target_cells(view, own | {"language": key["language"]}, seeds)
        )
        shades, texts, details = (
            marks.spread(cells, "setting", "target", cells[name])
            for name in ("mean", "text", "details")
        )
        colour = view.colours[rows["model"].iloc[0]]
        plot = marks.grid(shades, texts, colour, details=details, cell_width=64)
        note = f"R² at {key['hook']}, mean over seeds ± half their range"
        panels.append(Slice(view, key, rows).panel(plot, note, choice=key["hook"]))
    return panels


def _target_cells(view: View, key: dict, rows: pd.DataFrame) -> list[dict]:
    name = ("⚠ " if view.falls_short(key) else "") + setting_name(view, key)
    cells = []
    for which, own in groups(rows, ["target"]):
        r2 = own.drop_duplicates("seed")["r2"]  # the same for every kind and size of probe
        text = f"{number(r2.mean(), 2)} ±{number((r2.max() - r2.min()) / 2, 2)}"
        details = marks.hover(f"{counted(len(r2), 'seed')}: {', '.join(map(number, r2))}")
        cells.append(which | {"setting": name, "mean": r2.mean(), "text": text, "details": details})
    return cells
