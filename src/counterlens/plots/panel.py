"""A plot, and the panel that gives it a title. The page and `subplots` each lay panels out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

# Plotly's JSON, unvalidated: a page holds hundreds of plots, and graph objects are slow to build.
Json = dict[str, Any]

INK = "#1f2933"
LETTER = 6.4  # about the width of one, in pixels, as all sizes here are
_AXIS = {
    "automargin": True,
    "fixedrange": True,
    "gridcolor": "#edf0f3",
    "linecolor": "#c5ccd3",
    "zeroline": False,
    "ticks": "",
    "ticklabelstandoff": 3,
    "title": {"standoff": 6, "font": {"size": 12}},
}
_BAR_TITLE = {"side": "right", "font": {"size": 12}}
TEMPLATE: Json = {
    "layout": {
        "font": {"family": "Helvetica, Arial, sans-serif", "size": 12, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "margin": {"l": 10, "r": 12, "t": 18, "b": 10},
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "font": {"color": INK}, "align": "left"},
        "legend": {
            "orientation": "h",
            "traceorder": "normal",
            "font": {"size": 11},
            "x": 0,
            "y": 0,
            "xref": "container",
            "yref": "container",
            "yanchor": "bottom",
        },
        "coloraxis": {"colorbar": {"thickness": 10, "outlinewidth": 0, "title": _BAR_TITLE}},
        "xaxis": _AXIS | {"showgrid": False},
        "yaxis": _AXIS,
    }
}


@dataclass(frozen=True)
class Plot:
    traces: list[Json]
    """Those that share a name share an entry in the legend."""
    xaxis: Json
    yaxis: Json
    height: int = 220
    """Of the area within the axes."""
    min_width: int = 300
    """With its labels. In less room the page scrolls it, and a saved figure is scaled down."""
    left: int = 48
    above: int = 0
    below: int = 44
    """`left`, `above` and `below` are the room that the labels of the axes need."""
    coloraxis: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Caption:
    title: str
    note: str
    """What is measured, and any warning that must travel with the picture."""
    file_stem: str
    tags: dict[str, list[str]]
    """For each of the page's filters, the values that the picture shows."""
    choices: dict[str, str]
    """For each menu of its section, the entry under which it is shown."""
    remarks: Sequence[str] = ()


@dataclass(frozen=True)
class Panel:
    caption: Caption
    plot: Plot


def legend_height(traces: Sequence[Json], width: float) -> int:
    """About what plotly takes. If the entries need several rows, each is as wide as the widest."""
    names = {trace["name"] for trace in traces if trace.get("showlegend")}
    widths = [48 + 0.8 * LETTER * len(name) for name in names]
    if sum(widths) <= width:
        return 30 if names else 0
    return 11 + 19 * -(-len(names) // max(int(width // max(widths)), 1))
