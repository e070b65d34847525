"""Panels that set the paper's table beside its reproduction and the strict protocol."""

from counterlens.plots import marks
from counterlens.plots.panel import INK, Panel
from counterlens.plots.view import View, records
from counterlens.plots.wording import PUBLISHED, number


def comparison(view: View) -> list[Panel]:
    panels = []
    for chosen in view.selections(view.table("comparison")):
        rows = chosen.rows.sort_values("probe_layers")
        x = range(len(rows))
        model = view.about("scores", chosen.key)["model"]
        colour = view.colours[model.iloc[0]] if len(model) else INK
        details = [
            marks.hover(
                *(f"{name}: {number(row[name])}" for name in ("published", "reproduced", "strict")),
                *marks.baseline_details(row),
            )
            for row in records(rows)
        ]
        ours = marks.series(PUBLISHED, x, rows["reproduced"], colour, details=details, width=1)
        traces = [
            marks.series("the paper", x, rows["published"], INK, mode="markers", symbol="x"),
            ours | {"marker": {"color": colour, "symbol": "circle-open", "size": 13}},
            marks.series("strict protocol", x, rows["strict"], colour, details=details),
        ]
        traces = [trace | {"legendrank": 1} for trace in traces] + marks.baselines(rows, x)
        axis = marks.named_axis(list(rows["probe_layers"]), "probe layers (1 is linear)")
        note = "accuracy for the first counter; the baselines are strict"
        caption = chosen.caption(note, unfiltered=["probe_layers"])
        panels.append(Panel(caption, marks.unit_plot(traces, axis, "accuracy")))
    return panels
