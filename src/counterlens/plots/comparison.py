"""Panels that set the paper's table beside its reproduction and the strict protocol."""

from counterlens.plots import marks
from counterlens.plots.panel import INK, Panel
from counterlens.plots.view import View
from counterlens.plots.wording import PUBLISHED


def with_paper(view: View) -> list[Panel]:
    panels = []
    for part in view.slices(view.table("comparison")):
        rows = part.rows.sort_values("probe_layers")
        x = range(len(rows))
        model = view.about("scores", part.key)["model"]
        colour = view.colours[model.iloc[0]] if len(model) else INK
        ours = f"reproduced ({PUBLISHED})"
        traces = [
            marks.series("the paper", x, rows["published"], INK, symbol="x", joined=False),
            marks.thin(ours, x, rows["reproduced"], colour, symbol="circle-open", size=13),
            marks.series("strict protocol", x, rows["strict"], colour),
            *(trace | {"name": f"{trace['name']} (strict)"} for trace in marks.baselines(rows, x)),
        ]
        axis = marks.named_axis(list(rows["probe_layers"]), "probe layers (1 is linear)")
        plot = marks.unit_plot(traces, axis, "accuracy", height=360)
        panels.append(part.panel(plot, "accuracy for the depth of counter 0"))
    return panels
