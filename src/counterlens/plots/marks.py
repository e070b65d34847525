"""The lines, bands and axes that figures are drawn with."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from plotly.colors import hex_to_rgb

from counterlens.plots.panel import INK, LETTER, Json, Plot
from counterlens.plots.view import Selection, groups
from counterlens.plots.wording import BASELINES, Row, literal, number, twins_score, wrapped
from counterlens.subjects.backend.names import short_name

GREY = "#737d87"
# Baselines are grey and dashed; the markers tell them apart where there is no line.
_BASELINE_STYLES = {
    "untrained": ("7px,4px", "square-open"),
    "token_position": ("3px,3px", "diamond-open"),
    "majority": ("1px,3px", "triangle-down-open"),
    "control": ("8px,3px,2px,3px", "x-thin-open"),
}
_COUNTER_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "triangle-down", "star")
_MOST_TICKS = 26


@dataclass(frozen=True)
class Line:
    """One model's counter, among others on the same axes."""

    model: str
    counter: int
    label: str
    colour: str
    symbol: str
    shift: float
    """Sideways, in steps of the axis, so that no point hides another."""
    rows: pd.DataFrame

    def own(self, traces: Iterable[Json]) -> list[Json]:
        """Marked, so that the page's filters can leave them out."""
        tags = {"model": [self.model], "counter": [str(self.counter)]}
        return [trace | {"meta": tags} for trace in traces]


def lines(chosen: Selection) -> Iterator[Line]:
    found = list(groups(chosen.rows, ["model", "counter"]))
    several = chosen.rows["counter"].nunique() > 1
    # Few hooks stand far apart, and a smaller share of a step is as many pixels.
    step = min(0.11, 0.5 / len(found)) * np.clip(chosen.rows["hook"].nunique() / 10, 0.4, 1)
    for place, (key, rows) in enumerate(found):
        model, counter = key["model"], key["counter"]
        yield Line(
            model,
            counter,
            " · ".join(filter(None, [model, chosen.view.counter_name(chosen.key | key)])),
            chosen.view.colours[model],
            _COUNTER_SYMBOLS[counter % len(_COUNTER_SYMBOLS) if several else 0],
            step * (place - (len(found) - 1) / 2),
            rows,
        )


def counter_legend(chosen: Selection) -> list[Json]:
    counters = chosen.rows["counter"].unique()
    if not 1 < len(counters) <= len(_COUNTER_SYMBOLS):
        return []
    return [
        legend_entry(
            chosen.view.counter_name(chosen.key | {"counter": counter}) or "depth",
            _COUNTER_SYMBOLS[counter % len(_COUNTER_SYMBOLS)],
        )
        | {"meta": {"counter": [str(counter)]}, "legendrank": 2}
        for counter in counters
    ]


def values(column: Iterable[Any]) -> list[float | None]:
    return [None if pd.isna(value) else float(value) for value in column]


def hover(*texts: str) -> str:
    return wrapped(texts, 52)


def series(
    name: str,
    x: Iterable[Any],
    y: Iterable[Any],
    colour: str,
    *,
    details: Sequence[str] | None = None,
    mode: str = "lines+markers",
    dash: str = "solid",
    width: float = 2,
    symbol: str = "circle",
    size: int = 7,
) -> Json:
    """Only a series with `details` answers the pointer, so a baseline never hides a probe."""
    return {
        "type": "scatter",
        "name": literal(name),
        "legendgroup": literal(name),
        "showlegend": bool(name),
        "x": values(x),
        "y": values(y),
        "mode": mode,
        "line": {"color": colour, "dash": dash, "width": width},
        "marker": {"color": colour, "symbol": symbol, "size": size},
        "cliponaxis": False,
        **({"hovertext": details, "hoverinfo": "text"} if details else {"hoverinfo": "skip"}),
    }


def labels(texts: Iterable[str], x: Iterable[Any], y: Iterable[Any], side: str) -> Json:
    words = {"text": list(map(literal, texts)), "textposition": side, "textfont": {"size": 11}}
    return series("", x, y, INK, mode="text") | words


def legend_entry(name: str, symbol: str, colour: str = INK) -> Json:
    return series(name, [None], [None], colour, mode="markers", symbol=symbol, size=8)


def with_spread(trace: Json, rows: pd.DataFrame) -> list[Json]:
    """A main series from `low` to `high`: a band for a line of seeds, and otherwise whiskers."""
    trace = trace | {"legendrank": 1}
    if "low" not in rows:
        return [trace]
    colour, middle = trace["marker"]["color"], np.array(trace["y"], dtype=float)
    low, high = rows["low"].to_numpy(dtype=float), rows["high"].to_numpy(dtype=float)
    if rows["seeds"].max() > 1 and len(rows) > 1 and "lines" in trace["mode"]:
        return [band(trace, low, high, colour, 0.25), trace]
    reach = {"array": values(high - middle), "arrayminus": values(middle - low)}
    return [trace | {"error_y": reach | {"color": colour, "thickness": 1.2, "width": 0}}]


def band(around: Json, low: np.ndarray, high: np.ndarray, colour: str, opacity: float) -> Json:
    known = ~np.isnan(low + high)
    x = np.array(around["x"], dtype=float)[known]
    outline = series("", [*x, *x[::-1]], [*low[known], *high[known][::-1]], colour, mode="none")
    fill = {"fill": "toself", "fillcolor": f"rgba{(*hex_to_rgb(colour), opacity)}"}
    return outline | fill | {"legendgroup": around["legendgroup"]}


def baseline(column: str, x: Iterable[Any], y: pd.Series, joined: bool = True) -> Json:
    dash, symbol = _BASELINE_STYLES[column]
    name = BASELINES.get(column, "control (random labels)")
    mode = "lines" if joined and y.count() > 1 else "markers"
    return series(name, x, y, GREY, mode=mode, dash=dash, width=1.3, symbol=symbol, size=6)


def baselines(
    rows: pd.DataFrame, x: Collection[Any], colour: str = GREY, joined: bool = True
) -> list[Json]:
    """The twins' band is one standard deviation each way, in the tint of the model they are of."""
    traces = []
    for column in BASELINES:
        if column not in rows or rows[column].isna().all():
            continue
        trace = baseline(column, x, rows[column], joined)
        if column == "untrained" and "untrained_sd" in rows:
            mean, spread = (rows[name].to_numpy(dtype=float) for name in (column, "untrained_sd"))
            low, high = mean - spread, np.minimum(mean + spread, 1)
            if trace["mode"] == "lines":
                traces.append(band(trace, low, high, colour, 0.18))
            else:
                [trace] = with_spread(trace, rows.assign(low=low, high=high, seeds=1))
                del trace["legendrank"]
        traces.append(trace)
    return traces


def baseline_details(row: Row) -> list[str]:
    return [
        f"{name}: {twins_score(row) if column == 'untrained' else number(row[column])}"
        for column, name in BASELINES.items()
        if pd.notna(row.get(column))
    ]


def named_axis(names: Sequence[object], title: str = "", most: int = _MOST_TICKS) -> Json:
    """An axis with a name at each of 0, 1, 2 and so on, so that points can sit beside them."""
    ticks = range(0, len(names), -(-len(names) // most))
    return {
        "title": {"text": literal(title)},
        "tickvals": list(ticks),
        "ticktext": [literal(names[tick]) for tick in ticks],
        "range": [-0.5, len(names) - 0.5],
        "autotickangles": [0, -45, -90],
    }


def whole_number_axis(title: str, numbers: pd.Series) -> Json:
    every_one = {"dtick": 1} if numbers.max() - numbers.min() <= 6 else {}
    return {"title": {"text": title}, **every_one}


def unit_plot(traces: list[Json], xaxis: Json, unit: str, below: int = 44) -> Plot:
    """A plot whose vertical axis runs from 0 to 1, and further only to show a value out there."""
    heights = [0.0, 1.0, *(y for trace in traces for y in trace["y"] if y is not None)]
    yaxis = {"title": {"text": unit}, "range": [min(heights) - 0.02, max(heights) + 0.03]}
    # Bands go beneath all lines, and the models' own lines on top.
    order = sorted(traces, key=lambda trace: ("fill" not in trace, "hovertext" in trace))
    return Plot(order, xaxis, yaxis, below=below)


def hook_places(rows: pd.DataFrame) -> dict[str, float]:
    """Where each hook stands on an axis that keeps every model's running order.

    The hooks that all models have get a third of the axis at least, so that a small model is not
    crowded into a corner by Tracr's.
    """
    order: list[str] = []
    by_model = rows.groupby("model", sort=False)["hook"].unique()
    for hooks in by_model:
        at = len(order)
        for hook in hooks[::-1]:
            if hook in order:
                at = order.index(hook)
            else:
                order.insert(at, hook)
    shared = set(order).intersection(*by_model)
    wide = max((len(order) - len(shared)) / max(2 * len(shared), 1), 1)
    widths = np.array([wide if hook in shared else 1 for hook in order])
    return dict(zip(order, (widths.cumsum() - (widths + 1) / 2).tolist(), strict=True))


def hook_plot(traces: list[Json], places: dict[str, float], unit: str) -> Plot:
    names, x = [short_name(hook) for hook in places], list(places.values())
    longest = LETTER * max(map(len, names))
    # Plotly turns labels only once they overlap, and by then they have run together.
    angle = 0 if len(names) * longest <= 280 else -45 if len(names) <= 8 else -90
    axis: Json = named_axis(names, "hook, in running order") | {"tickangle": angle}
    ticks = np.take(x, axis["tickvals"]).tolist()
    axis |= {"tickvals": ticks, "range": [-0.5, x[-1] + 0.5]}
    return unit_plot(traces, axis, unit, below=44 + int(0.7 * longest if angle else 0))
