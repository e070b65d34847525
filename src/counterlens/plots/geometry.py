"""Panels of the counter itself: what each depth adds to the activations, position by position."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from counterlens.plots import evidence, marks
from counterlens.plots.panel import Json, Panel, Plot
from counterlens.plots.view import Selection, View, matching
from counterlens.plots.wording import AS_IN_VERDICTS, STORED
from counterlens.subjects.backend.names import short_name

AGAINST = {"depth": "depth", "position": "position", "pc2": "second component"}
_STILL_A_FAN = (
    "The largest direction still depends on position. A regression finds depth itself by adding "
    "smaller ones, which this picture does not show."
)
_THREAD = "#aab2ba"
_TOGETHER = 0.05  # of the plot's height, for all lines to be named as one
_APART = 0.25  # of the plot's height, for two lines to be named


def where_stored(view: View, against: Sequence[str]) -> list[Panel]:
    """Each model at the hook that shows its `stored_as`."""
    verdicts = matching(view.verdicts, {"target": "depth", "protocol": "strict"})
    tables = [
        view.about("geometry", row | {"hook": evidence.stored_at(view, row)}, "counter", "hook")
        for row in verdicts.to_dict("records")
    ]
    table = pd.concat(tables).dropna(subset="pc1") if tables else pd.DataFrame()
    return [
        _panel(chosen, across, AS_IN_VERDICTS)
        for chosen in view.selections(table, "counter", *view.repeats, "model", "hook")
        for across in against
    ]


def at_every_hook(view: View, against: Sequence[str]) -> list[Panel]:
    table = view.table("geometry").dropna(subset="pc1")
    return [
        _panel(chosen, across, short_name(chosen.key["hook"]))
        for chosen in view.selections(table, "counter", *view.repeats, "hook", "model")
        for across in against
    ]


def _panel(chosen: Selection, against: str, choice: str) -> Panel:
    rows, key = chosen.rows, chosen.key
    depth, position = rows["depth"].to_numpy(), rows["position"].to_numpy()
    x, y = (_rounded(rows[name].to_numpy(dtype=float), rows["pc1"]) for name in (against, "pc1"))
    traces = [
        _threads(x, y, *((position, depth) if against != "position" else (depth, position))),
        {
            "type": "scatter",
            "name": "mean activation",
            **{"x": x.tolist(), "y": y.tolist(), "customdata": position.tolist()},
            "mode": "markers",
            "marker": {"color": depth.tolist(), "coloraxis": "coloraxis", "size": 5},
            "hovertemplate": "depth %{marker.color}, near position %{customdata}<extra></extra>",
            "showlegend": False,
        },
    ]
    xaxis = {"title": {"text": AGAINST[against]}}
    form, remarks = _form(chosen), []
    if against == "depth":
        traces += (fan := _named_positions(depth, position, y))
        traces += _named_line(depth, position, y)
        remarks = [_STILL_A_FAN] if fan and form == "depth" else []
        xaxis = marks.whole_number_axis("depth", rows["depth"])
    share = rows["pc1_share"].iloc[0]
    plot = Plot(
        traces,
        xaxis,
        {"title": {"text": f"first component ({share:.0%})"}},
        height=220,
        min_width=190,
        # Along an axis of depth, the colours explain themselves.
        coloraxis={"colorscale": "Viridis", "showscale": against != "depth"}
        | {"colorbar": {"title": {"text": "depth"}}},
    )
    note = f"{STORED[form]}, " if form else ""
    choices = {
        "Counter": chosen.view.counter_label(key["counter"]),
        "Hook": choice,
        "Against": AGAINST[against],
    }
    named = Selection(chosen.view, key | {"against": against}, rows)
    caption = named.caption(f"{note}at {short_name(key['hook'])}", choices, remarks=remarks)
    return Panel(caption, plot)


def _rounded(values: np.ndarray, beside: pd.Series) -> np.ndarray:
    """To four digits of the plot's extent, and never coarser than whole numbers."""
    extent = max(float(beside.abs().max()), 1e-30)
    return np.nan_to_num(values).round(max(3 - int(np.floor(np.log10(extent))), 0))


def _threads(x: np.ndarray, y: np.ndarray, thread: np.ndarray, along: np.ndarray) -> Json:
    """A thin line through the points of each thread, all in one trace with gaps between."""
    order = np.lexsort([along, thread])
    ends = np.flatnonzero(np.diff(thread[order])) + 1
    xs, ys = (marks.values(np.insert(values[order], ends, np.nan)) for values in (x, y))
    return marks.series("", [], [], _THREAD, mode="lines", width=0.8) | {"x": xs, "y": ys}


def _named_positions(depth: np.ndarray, position: np.ndarray, y: np.ndarray) -> list[Json]:
    """Name the first position and the last that runs deep, at their lines' ends, if they part."""
    is_deep = depth >= depth.max() - 0.3 * np.ptp(depth)
    lines = [position == at for at in (position.min(), position[is_deep].max())]
    early, late = (np.flatnonzero(line)[depth[line].argmax()] for line in lines)
    late_at_that_depth = np.interp(depth[early], depth[lines[1]], y[lines[1]])
    if y[early] - late_at_that_depth < _APART * np.ptp(y):
        return []
    return [
        marks.labels([f"position {position[end]}"], [depth[end]], [y[end] + lift], side)
        for end, side, lift in (
            (early, "top center", 0.02 * np.ptp(y)),
            (late, "bottom center", -0.06 * np.ptp(y)),
        )
    ]


def _named_line(depth: np.ndarray, position: np.ndarray, y: np.ndarray) -> list[Json]:
    """Where all positions lie on one line, a reader would otherwise take it for one position."""
    heights = pd.Series(y).groupby(depth)
    if np.ptp(position) == 0 or (heights.max() - heights.min()).max() >= _TOGETHER * np.ptp(y):
        return []
    middle = (means := heights.mean()).iloc[[len(means) // 2]]
    return [marks.labels(["  every position"], middle.index, middle, "bottom right")]


def _form(chosen: Selection) -> str | None:
    depth = chosen.key | {"target": "depth"}
    forms = chosen.view.about("scores", depth, "counter", "hook", "target")["stored_as"]
    return next((form for form in forms if form in STORED), None)
