"""The lines, grids and axes that every figure is drawn with."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from plotly.colors import hex_to_rgb

from counterlens.plots.panel import INK, Plot, Spec
from counterlens.plots.wording import BASELINES, literal, number
from counterlens.subjects.backend.names import short_name

GREY = "#737d87"
# Baselines are grey and dashed; the markers tell them apart where a line has a single point.
_BASELINE_STYLES = {
    "untrained": ("9px,4px", "square-open"),
    "token_position": ("4px,3px", "diamond-open"),
    "majority": ("1px,3px", "triangle-down-open"),
    "control": ("8px,3px,2px,3px", "x-thin-open"),
}
_MOST_TICKS = 26


def values(column: Iterable[Any]) -> list[float | None]:
    return [None if pd.isna(value) else float(value) for value in column]


def hover(*lines: object) -> str:
    return "<br>".join(map(literal, lines))


def series(
    name: str,
    x: Iterable[Any],
    y: Iterable[Any],
    colour: str,
    *,
    details: Sequence[str] | None = None,
    dash: str = "solid",
    symbol: str = "circle",
    size: int = 7,
    joined: bool = True,
    legend: bool = True,
) -> Spec:
    heights = values(y)
    return {
        "type": "scatter",
        "name": literal(name),
        "x": values(x),
        "y": heights,
        "mode": "lines+markers" if joined else "markers",
        "line": {"color": colour, "dash": dash, "width": 2.5 if dash == "solid" else 1.5},
        "marker": {"color": colour, "symbol": symbol, "size": size},
        "hovertext": details or [hover(f"{name}: {number(height)}") for height in heights],
        "hoverinfo": "text",
        "cliponaxis": False,
        "showlegend": legend,
    }


def thin(name: str, x: Iterable[Any], y: Iterable[Any], colour: str, **style: Any) -> Spec:
    """A series that supports the main one."""
    return series(name, x, y, colour, **style) | {"line": {"color": colour, "width": 1}}


def legend_entry(name: str, colour: str, symbol: str) -> Spec:
    return series(name, [None], [None], colour, symbol=symbol, size=9, joined=False)


def whiskers(trace: Spec, low: Iterable[float], high: Iterable[float]) -> Spec:
    middle = np.array(trace["y"], dtype=float)
    return trace | {
        "error_y": {
            "array": values(np.array(values(high), dtype=float) - middle),
            "arrayminus": values(middle - np.array(values(low), dtype=float)),
            "color": trace["marker"]["color"],
            "thickness": 1.3,
            "width": 3,
        }
    }


def baseline(column: str, x: Iterable[Any], y: Iterable[Any], name: str = "", **style: Any) -> Spec:
    dash, symbol = _BASELINE_STYLES[column]
    name = name or BASELINES.get(column, column)
    style.setdefault("size", 5)
    return series(name, x, y, GREY, dash=dash, symbol=symbol, **style)


def baselines(rows: pd.DataFrame, x: Sequence[Any], **style: Any) -> list[Spec]:
    measured = (column for column in BASELINES if rows[column].notna().any())
    return [baseline(column, x, rows[column], **style) for column in measured]


def named_axis(labels: Sequence[object], title: str = "", most: int = _MOST_TICKS) -> Spec:
    """An axis with a label at each of 0, 1, 2 and so on, so that points can sit beside them."""
    ticks = range(0, len(labels), -(-len(labels) // most))
    return {
        "title": {"text": literal(title)},
        "tickvals": list(ticks),
        "ticktext": [literal(labels[tick]) for tick in ticks],
        "range": [-0.5, len(labels) - 0.5],
        "autotickangles": [0, -45, -90],
    }


def hook_axis(hooks: Iterable[str]) -> Spec:
    labels = [short_name(hook) for hook in hooks]
    # Plotly turns labels only once they overlap, and by then they have run together.
    angle = None if len(labels) <= 7 else -45 if len(labels) <= 15 else -90
    return named_axis(labels, "hook, in running order") | {"tickangle": angle}


def unit_plot(traces: list[Spec], xaxis: Spec, unit: str, height: int = 320) -> Plot:
    """A plot whose vertical axis runs from 0 to 1, and further only to show a value out there."""
    heights = [0.0, 1.0, *(y for trace in traces for y in trace["y"] if y is not None)]
    reach = [min(heights) - 0.02, max(heights) + 0.04]
    return Plot(traces, xaxis, {"title": {"text": unit}, "range": reach}, height)


def grid(
    shades: pd.DataFrame,
    texts: pd.DataFrame,
    colour: str,
    *,
    details: pd.DataFrame | None = None,
    across: str = "",
    cell_width: int = 44,
) -> Plot:
    """A heat map from white at 0 to `colour` at 1, labelled by the index and columns of `texts`.

    `texts` and `details` are plotly markup: users' words in them must be `literal` already.
    """
    rows, columns = texts.shape
    trace = {
        "type": "heatmap",
        "z": np.nan_to_num(shades.to_numpy(dtype=float)).round(4).tolist(),
        "text": texts.to_numpy(dtype=object, na_value="").tolist(),
        "texttemplate": "%{text}",
        "textfont": {"size": 11, "color": INK},
        "hoverinfo": "skip",
        "colorscale": [[0, "#f6f8fa"], [1, _tint(colour)]],
        "zmin": 0,
        "zmax": 1,
        "showscale": False,
        "xgap": 1,
        "ygap": 1,
    }
    if details is not None:
        trace |= {
            "hovertext": details.to_numpy(dtype=object, na_value="").tolist(),
            "hoverinfo": "text",
        }
    xaxis = named_axis(list(texts.columns), across, most=columns)
    xaxis["ticktext"] = ["<br>".join(map(literal, _lines(str(name)))) for name in texts.columns]
    yaxis = named_axis(list(texts.index), most=rows)
    return Plot(
        [trace],
        xaxis | {"ticklabeloverflow": "allow"},
        yaxis | {"range": yaxis["range"][::-1], "showgrid": False, "autotickangles": [0]},
        height=22 * rows + (110 if across else 80),
        min_width=cell_width * columns + 40 + 6 * max(len(str(label)) for label in texts.index),
    )


def _lines(label: str) -> list[str]:
    """A long column label in two lines, broken at its last underscore or space."""
    at = max(label.rfind("_"), label.rfind(" ")) + 1
    return [label[:at], label[at:]] if at and len(label) > 9 else [label]


def _tint(colour: str) -> str:
    """`colour`, made pale enough for dark text to stand out on it."""
    return "#" + "".join(f"{round(255 - 0.62 * (255 - part)):02x}" for part in hex_to_rgb(colour))


def spread(rows: pd.DataFrame, down: str, across: str, cells: Any) -> pd.DataFrame:
    """`cells`, one for each of `rows`, laid out with both axes in order of first appearance."""
    table = rows[[down, across]].assign(cell=cells).pivot(index=down, columns=across, values="cell")
    return table.reindex(index=rows[down].unique(), columns=rows[across].unique())
