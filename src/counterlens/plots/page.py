"""A result as one self-contained HTML page."""

import base64
import gzip
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from counterlens.folders import SIGNATURE
from counterlens.plots import headline, listings
from counterlens.plots.findings import findings
from counterlens.plots.panel import TEMPLATE, Caption, Json, Plot, legend_height
from counterlens.plots.sections import sections
from counterlens.plots.strings import Example
from counterlens.plots.view import View
from counterlens.plots.wording import axis_value, target_name, wrapped
from counterlens.results.csv import to_csv
from counterlens.results.result import Result
from counterlens.subjects.backend.names import short_name

_MOST_ROWS_LISTED = 2000
_HALF_WIDTH = 590  # of a figure that shares its row with another
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("counterlens.plots"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}


def render(result: Result) -> str:
    view = View(result)
    shown = sections(view)
    tables = {"verdicts": view.verdicts, **result.tables}
    tables = {name: table for name, table in tables.items() if len(table)}
    hook = (view.verdicts if len(view.verdicts) else result.scores)["hook"].iloc[0]
    explored = any(section.id == "strings" for section in shown)
    return _TEMPLATES.get_template("report.html.j2").render(
        signature=SIGNATURE,
        headline=headline.headline(view),
        cautions=headline.cautions(result),
        filters=_filters(view),
        verdicts=findings(view),
        hook={"name": hook, "short": short_name(hook)},
        twins_tried=headline.twins_tried(result),
        sections=shown,
        listings=[
            listings.as_it_is(view, name)
            for name in ("scores", "effects")
            if 0 < len(tables.get(name, ())) <= _MOST_ROWS_LISTED
        ],
        downloads=list(tables),
        data={
            "template": TEMPLATE,
            "figures": {s.id: [_figure(*figure) for figure in s.figures] for s in shown},
            "attention": result.attention["percent"].to_dict() if explored else {},
            "csv": {name: _packed(to_csv(table)) for name, table in tables.items()},
        },
        plotly=get_plotlyjs(),
    )


def _filters(view: View) -> list[dict[str, Any]]:
    """A menu for each column that has several values."""
    scores = view.result.scores
    asked = scores[~scores["rival"].fillna(False)]
    menus = []
    for name in view.filters:
        column = asked[name].drop_duplicates()
        column = column.sort_values() if column.dtype.kind in "if" else column
        options = {axis_value(value): _option(view, name, value) for value in column}
        if len(options) > 1:
            # Every size of probe at once would bury the main figure, so that menu starts at one.
            first = next(iter(options)) if name == "probe_layers" else ""
            label = name.replace("_", " ").capitalize()
            menus.append({"name": name, "label": label, "options": options, "first": first})
    return menus


def _option(view: View, column: str, value: Any) -> str:
    if column == "counter":
        return view.counter_label(value)
    return target_name(value) if column == "target" else axis_value(value)


def _figure(caption: Caption, picture: Plot | Example) -> Json:
    about = {name: getattr(caption, name) for name in ("title", "note", "remarks", "tags")}
    about["choices"] = list(caption.choices.items())
    if isinstance(picture, Example):
        return about | {"example": vars(picture), "wide": True}
    is_wide = picture.min_width > _HALF_WIDTH
    legend = legend_height(picture.traces, _HALF_WIDTH * (1 + is_wide))
    top = 18 + picture.above
    layout: Json = {"xaxis": picture.xaxis, "yaxis": picture.yaxis, "coloraxis": picture.coloraxis}
    layout |= {"margin": {"t": top}, "height": top + picture.height + picture.below + legend}
    return about | {
        "data": picture.traces,
        "layout": layout,
        "minWidth": picture.min_width,
        "wide": is_wide,
        "fileStem": caption.file_stem,
        "heading": f"<b>{wrapped([caption.title], 90)}</b><br>{wrapped([caption.note], 100)}",
    }


def _packed(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=3, mtime=0)).decode()
