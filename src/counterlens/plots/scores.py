"""Panels of probe scores: by hook, by strings fitted, by counter, by probe size and by target."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from counterlens.plots import evidence, heat_map, marks
from counterlens.plots.panel import INK, Json, Panel, Plot
from counterlens.plots.view import Selection, View, groups, matching, over_seeds, records
from counterlens.plots.wording import (
    AS_IN_VERDICTS,
    UNITS,
    Row,
    counted,
    listed,
    number,
    target_name,
    with_interval,
)
from counterlens.results.summary import CANNOT_TELL
from counterlens.results.verdicts import ERROR_FLOOR, FORMS, best_probe
from counterlens.subjects.backend.names import short_name

_PROBE = ("target", "kind", "probe_layers")
_TICKS = {"yes": " ✓", "no": "", CANNOT_TELL: " ?"}
_SMALL_SAMPLES = 2  # the first points of a learning curve, on which `learned` is decided


def deciding(view: View) -> pd.DataFrame:
    """The scores that the verdicts are chosen among: no rival's, and no second kind of probe."""
    scores, names = view.table("scores"), ["model", "language", "target", "kind"]
    return scores.merge(view.verdicts[names].drop_duplicates())


def by_hook(view: View) -> list[Panel]:
    return [_by_hook(chosen, AS_IN_VERDICTS) for chosen in view.selections(deciding(view), *_PROBE)]


def others_by_hook(view: View) -> list[Panel]:
    """What `by_hook` leaves out, for the page to offer in a menu."""
    main = set(view.verdicts[["target", "kind"]].itertuples(index=False))
    return [
        _by_hook(chosen, f"{UNITS[kind]} for {target_name(target)}")
        for chosen in view.selections(view.table("scores"), *_PROBE)
        for target, kind in [(chosen.key["target"], chosen.key["kind"])]
        if (target, kind) not in main
    ]


def _by_hook(chosen: Selection, choice: str) -> Panel:
    hooks, traces = marks.hook_places(chosen.rows), marks.counter_legend(chosen)
    for line in marks.lines(chosen):
        rows = over_seeds(line.rows, "hook")
        x = np.array([hooks[hook] for hook in rows["hook"]])
        scores = _scores(line, rows, x + line.shift)
        traces += line.own([*marks.baselines(rows, x, line.colour), *scores])
    plot = marks.hook_plot([*traces, *_sites(chosen, hooks)], hooks, UNITS[chosen.key["kind"]])
    unfiltered = () if choice == AS_IN_VERDICTS else ("target", "probe_layers")
    return Panel(
        chosen.caption(chosen.seeds_note(), {"Score": choice}, unfiltered=unfiltered), plot
    )


def _scores(line: marks.Line, rows: pd.DataFrame, x: np.ndarray) -> list[Json]:
    details = [_details(line, row) for row in records(rows)]
    trace = marks.series(
        line.model, x, rows["score"], line.colour, details=details, symbol=line.symbol
    )
    return marks.with_spread(trace, rows)


def _details(line: marks.Line, row: Row) -> str:
    texts = [line.label, row["hook"], f"{UNITS[row['kind']]}: {with_interval(row)}"]
    texts += marks.baseline_details(row)
    if "readable" in row:
        texts.append(f"readable: {row['readable']}; learned: {row['learned']}")
    else:
        texts.append(f"fitted on {counted(row['fitted_strings'], 'string')}")
    return marks.hover(*texts)


def _sites(chosen: Selection, hooks: dict[str, float]) -> list[Json]:
    """Above the plot, the hooks at which a Tracr program first writes each form of the counter."""
    own = {"model": chosen.rows["model"].unique(), "hook": list(hooks)}
    sites = matching(chosen.view.about("sites", chosen.key), own)
    traces = []
    for key, rows in groups(sites.drop_duplicates(["model", "hook"]), ["model"]):
        names, x = rows["form"].str.replace("_", "-"), rows["hook"].map(hooks)
        font = {"size": 10, "color": chosen.view.colours[key["model"]]}
        trace = marks.labels(names, x, [1.025] * len(x), "top center")
        traces.append(trace | {"textfont": font, "meta": {"model": [key["model"]]}})
    return traces


def by_strings(view: View) -> list[Panel]:
    """The learning curves behind `learned`."""
    curves = [
        evidence.learning_curve(view, evidence.learned_at(view, verdict))
        for verdict in view.verdicts.to_dict("records")
    ]
    # With few strings there is one sample, and no curve.
    if not (curves := [curve for curve in curves if len(curve) > 1]):
        return []
    return [_by_strings(chosen) for chosen in view.selections(pd.concat(curves), *_PROBE, "model")]


def _by_strings(chosen: Selection) -> Panel:
    sizes = sorted(chosen.rows["fitted_strings"].unique())
    edges = {"x": [sizes[0] / 1.15, sizes[_SMALL_SAMPLES - 1] * 1.15], "legendgroup": ""}
    traces = [
        marks.band(edges, np.zeros(2), np.ones(2), marks.GREY, 0.08),
        marks.labels([" learned is decided here"], edges["x"][:1], [0.1], "top right"),
        *marks.counter_legend(chosen),
    ]
    for line in marks.lines(chosen):
        rows = over_seeds(line.rows, "fitted_strings").sort_values("fitted_strings")
        # Seeds stop at different sizes, and a mean of fewer of them would jump.
        rows = rows[rows["seeds"] == rows["seeds"].max()]
        x = rows["fitted_strings"].to_numpy(dtype=float)
        twins = [trace | {"connectgaps": True} for trace in marks.baselines(rows, x, line.colour)]
        traces += line.own([*twins, *_scores(line, rows, x * 2 ** (line.shift / 2))])
    axis: Json = {"title": {"text": "strings that the probe is fitted on"}, "type": "log"}
    axis |= {"tickvals": marks.values(sizes), "tickformat": ",d"}
    hooks = f"at {listed(map(short_name, chosen.rows['hook'].unique()), 'or')}"
    caption = chosen.caption(f"{hooks} {chosen.seeds_note()}".strip(), unfiltered=["probe_layers"])
    return Panel(caption, _stretched(marks.unit_plot(traces, axis, UNITS[chosen.key["kind"]])))


def _stretched(plot: Plot) -> Plot:
    """Scores on the scale that `learned` compares them on, that of the logarithm of the error."""

    def errors(scores: Iterable[float | None]) -> list[float | None]:
        return [None if score is None else 1 - score + ERROR_FLOOR for score in scores]

    ticks = [0, 0.5, 0.8, 0.9, 0.95, 0.98, 0.99, 1]
    yaxis = {
        "title": {"text": f"{plot.yaxis['title']['text']}, stretched near 1"},
        "type": "log",
        "tickvals": errors(ticks),
        "ticktext": list(map(str, ticks)),
        "range": [math.log10(1 - plot.yaxis["range"][0]), math.log10(0.85 * ERROR_FLOOR)],
    }
    traces = [trace | {"y": errors(trace["y"])} for trace in plot.traces]
    return replace(plot, traces=traces, yaxis=yaxis, left=56)


def by_counter(view: View) -> list[Panel]:
    panels = []
    for chosen in view.selections(deciding(view), *_PROBE, "model"):
        rows = pd.concat(over_seeds(own, "hook") for _, own in groups(chosen.rows, ["counter"]))
        ticks = [_TICKS.get(readable, " ?") for readable in rows["readable"]]
        written = [
            number(score, 2) + tick for score, tick in zip(rows["score"], ticks, strict=True)
        ]
        shades, texts = heat_map.by_hook(
            *(heat_map.pivoted(rows, "hook", "counter", c) for c in (list(rows["score"]), written))
        )
        names = [view.counter_name(chosen.key | {"counter": n}) or "depth" for n in texts]
        plot = heat_map.heat_map(shades, texts.set_axis(names, axis=1), chosen.colour)
        panels.append(Panel(chosen.caption(chosen.seeds_note()), plot))
    return panels


def by_size(view: View) -> list[Panel]:
    scores = deciding(view)
    if scores["probe_layers"].nunique() < 2:
        return []
    panels = []
    for chosen in view.selections(scores, "target", "kind", "counter", "model"):
        sizes = chosen.rows.groupby("hook")["probe_layers"].transform("nunique")
        if sizes.max() < 2:
            continue
        hook = best_probe(chosen.rows[sizes == sizes.max()])["hook"]
        rows = over_seeds(matching(chosen.rows, {"hook": hook}), "probe_layers")
        rows = rows.sort_values("probe_layers")
        [line], x = marks.lines(chosen), np.arange(len(rows))
        traces = [*marks.baselines(rows, x, line.colour), *_scores(line, rows, x)]
        if rows["control"].notna().any():
            gap = marks.series("selectivity", x, rows["selectivity"], INK, width=1, symbol="cross")
            traces += [marks.baseline("control", x, rows["control"]), gap]
        axis = marks.named_axis(list(rows["probe_layers"]), "probe layers (1 is linear)")
        note = f"at {short_name(hook)} {chosen.seeds_note()}".strip()
        plot = marks.unit_plot(traces, axis, UNITS[chosen.key["kind"]])
        panels.append(Panel(chosen.caption(note, unfiltered=["probe_layers"]), plot))
    return panels


def by_target(view: View) -> list[Panel]:
    # r2 comes from a linear regression whatever the probe, so any row of a target will do.
    scores = view.table("scores").dropna(subset="r2")
    scores = scores.iloc[np.argsort(~scores["target"].isin(FORMS).to_numpy(), kind="stable")]
    panels = []
    for chosen in view.selections(scores, "counter", "model"):
        rows = chosen.rows.drop_duplicates([*view.repeats, "hook", "target"])
        if rows["target"].nunique() < 2:
            continue
        rows = rows.assign(is_form=rows["stored_as"] == rows["target"])
        means = rows.groupby(["hook", "target"], sort=False)[["r2", "is_form"]].mean().reset_index()
        written = [
            f"<b>{number(r2, 2)} ✓</b>" if is_form == 1 else number(r2, 2)
            for r2, is_form in zip(means["r2"], means["is_form"], strict=True)
        ]
        shades, texts = heat_map.by_hook(
            *(heat_map.pivoted(means, "hook", "target", cells) for cells in (means["r2"], written))
        )
        lookup = rows.groupby("target")["r2_token_position"].mean()
        texts.loc["token and position"] = lookup.map(lambda value: number(value, 2))
        shades.loc["token and position"] = 0.0
        names = [target_name(target).replace("_", " ") for target in texts]
        plot = heat_map.heat_map(shades, texts.set_axis(names, axis=1), chosen.colour)
        caption = chosen.caption(
            f"R² of a linear regression {chosen.seeds_note()}".strip(),
            unfiltered=["target", "probe_layers"],
            remarks=_scalar_balance(chosen),
        )
        panels.append(Panel(caption, plot))
    return panels


def _scalar_balance(chosen: Selection) -> list[str]:
    """What linear probes read where a Tracr program has the counter as one number."""
    sites = matching(chosen.view.about("sites", chosen.key, "counter"), {"form": "scalar"})
    linear = {"hook": sites["hook"], "target": "depth", "kind": "classify", "probe_layers": 1}
    return [
        f"{short_name(row['hook'])} holds the balance as one number, before any one-hot. There a "
        f"linear classifier has accuracy {number(row['score'])}, and a linear regression R² "
        f"{number(row['r2'])}."
        for row in matching(chosen.rows, linear).head(1).to_dict("records")
    ]
