"""Panels of probe scores: by hook, by counter, by probe size and by target."""

import pandas as pd

from counterlens.plots import marks
from counterlens.plots.panel import INK, Panel, Spec
from counterlens.plots.view import Slice, View, matching
from counterlens.plots.wording import (
    CANNOT_TELL,
    UNITS,
    number,
    probe_size,
    verdict,
    with_interval,
)
from counterlens.results.verdicts import best_probe
from counterlens.subjects.backend.names import short_name

_TICKS = {"yes": " ✓", "no": "", CANNOT_TELL: " ?"}


def by_hook(view: View) -> list[Panel]:
    panels = []
    probe = ("target", "kind", "probe_layers")
    for part in view.slices(view.table("scores"), "counter", first=probe):
        x = range(len(part.rows))
        traces = [*marks.baselines(part.rows, x), _scores(part), *_sites(part)]
        axis = marks.hook_axis(part.rows["hook"])
        panels.append(part.panel(marks.unit_plot(traces, axis, UNITS[part.key["kind"]])))
    return panels


def by_counter(view: View) -> list[Panel]:
    panels = []
    for part in view.slices(view.table("scores"), first=("target", "kind", "probe_layers")):
        rows = part.rows
        ticks = [_TICKS[verdict(readable)] for readable in rows["readable"]]
        texts = rows["score"].map(lambda score: number(score, 2)) + ticks
        shades, texts, details = (
            marks.spread(rows, "hook", "counter", cells).rename(index=short_name)
            for cells in (rows["score"], texts, _details(rows))
        )
        plot = marks.grid(shades, texts, part.colour, details=details, across="counter")
        panels.append(part.panel(plot))
    return panels


def by_size(view: View) -> list[Panel]:
    panels = []
    for part in view.slices(view.table("scores"), "counter", first=("target", "kind")):
        sizes = part.rows.groupby("hook")["probe_layers"].transform("nunique")
        if sizes.max() < 2:
            continue
        hook = best_probe(part.rows[sizes == sizes.max()])["hook"]
        rows = part.rows[part.rows["hook"] == hook].sort_values("probe_layers")
        x = range(len(rows))
        traces = marks.baselines(rows, x)
        if rows["control"].notna().any():
            gap = marks.thin("selectivity", x, rows["selectivity"], INK, symbol="cross")
            traces += [marks.baseline("control", x, rows["control"]), gap]
        traces.append(_scores(Slice(view, part.key, rows)))
        axis = marks.named_axis(list(rows["probe_layers"]), "probe layers (1 is linear)")
        plot = marks.unit_plot(traces, axis, UNITS[part.key["kind"]])
        panels.append(part.panel(plot, f"at {hook}"))
    return panels


def by_target(view: View) -> list[Panel]:
    panels = []
    for part in view.slices(view.table("scores"), "counter"):
        # r2 comes from a linear regression whatever the probe, so any row of a target will do.
        rows = part.rows.dropna(subset="r2").drop_duplicates(["hook", "target"])
        if rows["target"].nunique() < 2:
            continue
        r2 = marks.spread(rows, "hook", "target", rows["r2"]).rename(index=short_name)
        ranks = r2.round(2).rank(axis=1, ascending=False, method="min")
        texts = r2.map(lambda value: number(value, 2)) + ranks.map(_rank)
        texts = texts.mask(ranks == 1, "<b>" + texts + "</b>")
        lookup = rows.groupby("target")["r2_token_position"].first()
        texts.loc["token and position"] = lookup.map(lambda value: number(value, 2))
        r2.loc["token and position"] = float("nan")
        plot = marks.grid(r2, texts, part.colour, cell_width=58)
        panels.append(part.panel(plot, "R² of a linear regression (rank at that hook)"))
    return panels


def _rank(rank: float) -> str:
    return "" if pd.isna(rank) else f" ({rank:.0f})"


def _scores(part: Slice) -> Spec:
    rows = part.rows
    x = range(len(rows))
    trace = marks.series(part.key["model"], x, rows["score"], part.colour, details=_details(rows))
    return marks.whiskers(trace, rows["low"], rows["high"]) | {"legendrank": 1}


def _details(rows: pd.DataFrame) -> list[str]:
    return [
        marks.hover(
            f"{row['hook']}, {probe_size(row['probe_layers'])} probe",
            f"{UNITS[row['kind']]}: {with_interval(row)}",
            f"readable: {verdict(row['readable'])}, learned: {verdict(row['learned'])}",
        )
        for row in rows.to_dict("records")
    ]


def _sites(part: Slice) -> list[Spec]:
    """Named rings around the hooks where a Tracr program first writes each form of the counter."""
    place = {hook: x for x, hook in enumerate(part.rows["hook"])}
    sites = matching(part.view.about("sites", part.key, "counter"), {"hook": list(place)})
    if sites.empty:
        return []
    x = [place[hook] for hook in sites["hook"]]
    y = part.rows["score"].iloc[x]
    rings = marks.series("sites", x, y, INK, symbol="circle-open", size=13, legend=False)
    names = {"text": list(sites["form"].str.replace("_", "-")), "textposition": "top center"}
    return [rings | names | {"mode": "markers+text", "textfont": {"size": 11}, "hoverinfo": "skip"}]
