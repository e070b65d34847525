"""A result as one self-contained HTML page."""

import base64
import gzip
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from counterlens.folders import SIGNATURE
from counterlens.plots import sentences, tables
from counterlens.plots.panel import TEMPLATE, Panel
from counterlens.plots.sections import sections
from counterlens.plots.view import FILTERS, View
from counterlens.results.csv import to_csv
from counterlens.results.result import Result

_MOST_ROWS_SHOWN = 2000


def render(result: Result) -> str:
    view = View(result)
    parts = sections(view)
    saved = {name: table for name, table in result.tables.items() if len(table)}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("counterlens.plots"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template("report.html.j2").render(
        signature=SIGNATURE,
        summary=sentences.summary(view),
        cautions=sentences.cautions(view.result),
        sweep=view.summarised,
        edited=not result.effects.empty,
        verdicts=tables.sweep_verdicts(view) if view.summarised else tables.verdicts(view),
        filters=_filters(view, [panel for part in parts for panel in part.panels]),
        sections=parts,
        listings=[
            tables.plain(name, saved[name])
            for name in ("scores", "effects")
            if 0 < len(saved.get(name, ())) <= _MOST_ROWS_SHOWN
        ],
        downloads=list(saved),
        data={
            "template": TEMPLATE,
            "figures": {part.id: list(map(_figure, part.panels)) for part in parts},
            "csv": {name: _packed(to_csv(table)) for name, table in saved.items()},
        },
        plotly=get_plotlyjs(),
    )


def _filters(view: View, panels: list[Panel]) -> list[dict[str, Any]]:
    """A menu for each column that has several values."""
    menus = []
    for name, label in FILTERS.items():
        column = view.result.scores[name].drop_duplicates()
        column = column.sort_values() if column.dtype == "int64" else column
        found = [*column, *(panel.tags.get(name) for panel in panels)]
        options = list(dict.fromkeys(str(value) for value in found if value is not None))
        if len(options) > 1:
            # Every size and target at once would bury the main figure, so these start at one.
            first = {"probe_layers": options[0], "target": str(view.headlines["target"].iloc[0])}
            menus.append(
                {"name": name, "label": label, "options": options, "first": first.get(name)}
            )
    return menus


def _figure(panel: Panel) -> dict[str, Any]:
    plot = panel.plot
    layout = {"xaxis": plot.xaxis, "yaxis": plot.yaxis, "height": plot.height}
    return {"data": plot.traces, "layout": layout, "heading": panel.heading}


def _packed(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(), mtime=0)).decode()
