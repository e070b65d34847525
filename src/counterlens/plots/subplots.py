"""Panels as one plotly Figure, arranged for a given width."""

from collections.abc import Sequence

import plotly.graph_objects as go

from counterlens.plots.panel import LETTER, TEMPLATE, Json, Panel, legend_height
from counterlens.plots.wording import wrapped

_USUAL_WIDTH = 900  # of a notebook's cell
_LINE = 16  # the height of a line of a heading
_GAP = 14
_COLOUR_BAR = 56
_TOP_LEFT = {
    "x": 0,
    "y": 1,
    "xanchor": "left",
    "yanchor": "bottom",
    "align": "left",
    "showarrow": False,
}


def combine(panels: Sequence[Panel]) -> go.Figure:
    figure = go.Figure(layout={"template": TEMPLATE, "coloraxis": panels[0].plot.coloraxis})
    in_legend, sizes, left = set(), [], max(panel.plot.left for panel in panels)
    for number, panel in enumerate(panels, 1):
        plot, x, y = panel.plot, _axis("x", number), _axis("y", number)
        for trace in plot.traces:
            if trace.get("showlegend"):
                trace = trace | {"showlegend": trace["name"] not in in_legend}
                in_legend.add(trace["name"])
            figure.add_trace(trace | {"xaxis": x, "yaxis": y})
        figure.layout[f"xaxis{number}"] = plot.xaxis | {"anchor": y}
        figure.layout[f"yaxis{number}"] = plot.yaxis | {"anchor": x}
        figure.add_annotation(
            name=f"heading {number}",
            xref=f"{x} domain",
            yref=f"{y} domain",
            xshift=4 - left,
            yshift=_GAP + plot.above,
            **_TOP_LEFT,
        )
        sizes.append(
            {
                name: getattr(plot, name)
                for name in ("height", "min_width", "left", "above", "below")
            }
            | {"title": panel.caption.title, "note": panel.caption.note}
        )
    # The figure carries what `arrange` needs, so that it can be edited and then saved narrower.
    figure.layout.meta = {"panels": sizes}
    arrange(figure, _USUAL_WIDTH)
    return figure


def arrange(figure: go.Figure, width: float) -> float:
    """Set the subplots in one column or two, and return the width: more, if they need more."""
    panels = figure.layout.meta["panels"]
    bar = figure.layout.coloraxis
    right = 12 + (_COLOUR_BAR if bar.colorscale and bar.showscale is not False else 0)
    needed = max(panel["min_width"] for panel in panels)
    width = max(width, needed)
    columns = 2 if len(panels) > 1 and 2 * needed <= width else 1
    left = max(panel["left"] for panel in panels)
    across = (width - right + _GAP) / columns  # a subplot with its labels and the gap after it

    y, spans = 0.0, []
    for start in range(0, len(panels), columns):
        row = panels[start : start + columns]
        headings = [_heading(panel, across) for panel in row]
        y += _LINE * max(text.count("<br>") + 1 for text in headings) + _GAP + 6
        y += max(panel["above"] for panel in row)
        spans += [(y, y + panel["height"], text) for panel, text in zip(row, headings, strict=True)]
        y += max(panel["height"] + panel["below"] for panel in row) + _GAP
    top, bottom = spans[0][0], max(end for _, end, _ in spans)

    for index, (start_y, end_y, heading) in enumerate(spans):
        start_x = index % columns * across
        edges = (start_x, start_x + across - left - _GAP)
        figure.layout[f"xaxis{index + 1}"].domain = _shares(edges, width - left - right)
        heights = (bottom - end_y, bottom - start_y)
        figure.layout[f"yaxis{index + 1}"].domain = _shares(heights, bottom - top)
        _set_heading(figure, index + 1, heading)
    height = y - _GAP + legend_height([t.to_plotly_json() for t in figure.data], width - 10)
    figure.update_layout(
        height=height,
        margin={"l": left, "r": right, "t": top, "b": height - bottom},
        coloraxis_colorbar={"len": panels[0]["height"] / (bottom - top), "y": 1, "yanchor": "top"},
    )
    return width


def _set_heading(figure: go.Figure, number: int, text: str) -> None:
    """Unless the user has rewritten it, which shows in its words."""
    for heading in figure.select_annotations({"name": f"heading {number}"}):
        if heading.text is None or _letters(heading.text) == _letters(text):
            heading.text = text


def _letters(markup: str) -> str:
    return markup.replace("<br>", "").replace(" ", "")


def _heading(panel: Json, width: float) -> str:
    letters = int(width / LETTER)
    lines = f"<b>{wrapped([panel['title']], letters)}</b>", wrapped([panel["note"]], letters + 4)
    return "<br>".join(filter(None, lines))


def _shares(edges: tuple[float, float], whole: float) -> list[float]:
    return [min(max(edge / whole, 0), 1) for edge in edges]


def _axis(letter: str, number: int) -> str:
    return letter if number == 1 else f"{letter}{number}"
