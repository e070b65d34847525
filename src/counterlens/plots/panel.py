"""A panel is one small plot. The page lays panels out itself; `combine` makes them one Figure."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from counterlens.plots.wording import literal

# Plotly's JSON, unvalidated: a page holds hundreds of panels, and graph objects are slow to build.
Spec = dict[str, Any]

INK = "#1f2933"
_AXIS = {
    "automargin": True,
    "fixedrange": True,
    "gridcolor": "#edf0f3",
    "linecolor": "#c5ccd3",
    "zeroline": False,
    "ticks": "",
    "ticklabelstandoff": 3,
    "title": {"standoff": 8, "font": {"size": 12}},
}
TEMPLATE: Spec = {
    "layout": {
        "font": {"family": "Helvetica, Arial, sans-serif", "size": 12, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "margin": {"l": 10, "r": 10, "t": 20, "b": 10},
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "font": {"color": INK}, "align": "left"},
        "legend": {"orientation": "h", "x": 0, "y": 0, "yref": "container", "yanchor": "bottom"},
        "xaxis": _AXIS | {"showgrid": False},
        "yaxis": _AXIS,
    }
}
_ROW_GAP = 150  # pixels between rows of a Figure: tick labels, an axis title, the next title


@dataclass(frozen=True)
class Plot:
    traces: list[Spec]
    xaxis: Spec
    yaxis: Spec
    height: int = 320
    min_width: int = 0
    """On a narrower screen the plot scrolls sideways."""


@dataclass(frozen=True)
class Panel:
    title: str
    note: str
    """What is measured, and any warning that must travel with the picture."""
    plot: Plot
    tags: dict[str, str] = field(default_factory=dict)
    """The value that this panel has for each of the page's filters."""
    choice: str = ""
    """Its entry in the menu of a section that shows one choice at a time."""

    @property
    def heading(self) -> str:
        return f"<b>{literal(self.title)}</b><br>{literal(self.note)}"


def combine(panels: Sequence[Panel], columns: int = 2) -> go.Figure:
    columns = min(columns, len(panels))
    starts = range(0, len(panels), columns)
    heights = [max(panel.plot.height for panel in panels[at : at + columns]) for at in starts]
    height = sum(heights) + len(heights) * _ROW_GAP // 2
    figure = make_subplots(
        len(heights),
        columns,
        subplot_titles=[panel.heading for panel in panels],
        row_heights=heights,
        horizontal_spacing=0.14,
        vertical_spacing=_ROW_GAP / height,
    )
    figure.update_annotations(font_size=12, yshift=22)  # above labels on top of a plot
    in_legend = set()
    for index, panel in enumerate(panels):
        cell = {"row": index // columns + 1, "col": index % columns + 1}
        for trace in panel.plot.traces:
            if trace.get("showlegend"):
                name = trace["name"]
                trace = trace | {"legendgroup": name, "showlegend": name not in in_legend}
                in_legend.add(name)
            figure.add_trace(trace, **cell)
        figure.update_xaxes(panel.plot.xaxis, **cell)
        figure.update_yaxes(panel.plot.yaxis, **cell)
    return figure.update_layout(template=TEMPLATE, height=height + 20, margin_t=64)
