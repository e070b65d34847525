"""The findings in plain words. Every verdict is read from the tables; none is made here."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from counterlens.plots.view import View, matching
from counterlens.plots.wording import (
    BASELINES,
    PUBLISHED,
    UNITS,
    counted,
    listed,
    number,
    percent,
    probe_size,
    with_interval,
)

Row = Mapping[str, Any]


def summary(headlines: pd.DataFrame) -> str:
    """One sentence for the whole result."""
    strict = headlines[headlines["protocol"] == "strict"]
    if strict.empty:
        return f"These scores follow the {PUBLISHED}, which gives no verdicts."
    tallies = []
    for column in ("readable", "learned", "used"):
        unknown = strict[column].isna().sum()
        if unknown < len(strict):
            doubt = f" (cannot tell for {unknown})" if unknown else ""
            tallies.append(f"{column} in {strict[column].sum()}{doubt}")
    probed = f"{counted(len(strict), 'counter')} probed"
    if not tallies:
        return f"With {probed}, we cannot tell whether any is readable."
    target = listed(strict["target"].unique())
    return f"Of {probed}, {target} is {listed(tallies)}."


def finding(row: Row, edited: bool) -> str:
    """What a row of `headlines` says; `edited` is whether the counter had causal tests."""
    return " ".join(filter(None, [_readable(row), _learned(row), _used(row) if edited else ""]))


def _readable(row: Row) -> str:
    measured = [name for name in ("token_position", "majority") if pd.notna(row[name])]
    against = [f"{number(row[name])} for {BASELINES[name]}" for name in measured]
    evidence = (
        f"a {probe_size(row['probe_layers'])} probe has {UNITS[row['kind']]} {with_interval(row)}"
        + (f", against {listed(against)}" if against else "")
    )
    target, hook = row["target"], row["hook"]
    if row["protocol"] == "published":
        return f"The {PUBLISHED} scores padding too and gives no verdict: at {hook}, {evidence}."
    if pd.isna(row["readable"]):
        why = "too few strings" if len(measured) == 2 else "a baseline is missing"
        return f"Cannot tell whether {target} is readable ({why}): at {hook}, {evidence}."
    if row["readable"]:
        return f"The {target} is readable at {hook}: {evidence}."
    return f"The {target} is not readable: at the best hook, {hook}, {evidence}."


def _learned(row: Row) -> str:
    readable = pd.notna(row["readable"]) and row["readable"]
    if pd.isna(row["untrained"]):
        return "Cannot tell whether it is learned, with no untrained twin." if readable else ""
    twin = f"untrained twin has {number(row['untrained'])}"
    if not readable or pd.isna(row["learned"]):
        return f"An {twin}."
    return f"It is {'learned' if row['learned'] else 'not shown to be learned'}: an {twin}."


def _used(row: Row) -> str:
    if pd.notna(row["used"]) and row["used"]:
        hooks = row["used_hooks"].split(", ")
        more = f" and {counted(len(hooks) - 1, 'other hook')}" if len(hooks) > 1 else ""
        return f"The model uses the depth at {hooks[0]}{more}."
    unknown = pd.isna(row["used"])
    depth = (
        "Cannot tell whether it uses the depth" if unknown else "No edit shows the depth is used"
    )
    if pd.notna(row["used_nonzero"]) and row["used_nonzero"]:
        return f"{depth}, but the model does use whether it is above zero."
    return f"{depth}."


def recognition(model: Row) -> tuple[str, str]:
    """A row of `models` as a figure and what it was measured on."""
    if pd.notna(model["recognition"]):
        return percent(model["recognition"]), f"of {counted(model['strings'], 'unseen string')}"
    if pd.notna(model["recognition_seen"]):
        seen = counted(model["strings_seen"], "training string")
        return "no unseen strings", f"{percent(model['recognition_seen'])} of {seen}"
    return "not measured", ""


def scalar_balances(view: View) -> list[tuple[Row, str]]:
    """For each Tracr counter, what linear probes read where it is one number and no one-hot."""
    found = []
    for site in matching(view.table("sites"), {"form": "scalar"}).to_dict("records"):
        rows = view.about("scores", site, "counter", "hook")
        rows = matching(rows, {"target": "depth", "probe_layers": 1, "protocol": "strict"})
        if rows.empty:
            continue
        scores = {"regress": rows["r2"].iloc[0]} | dict(
            zip(rows["kind"], rows["score"], strict=True)
        )
        readings = [
            f"a linear {probe} has {UNITS[kind]} {number(scores[kind])}"
            for kind, probe in (("classify", "classifier"), ("regress", "regression"))
            if pd.notna(scores.get(kind))
        ]
        sentence = (
            f"{site['model']}, {site['language']}, counter {site['counter']}: {site['hook']} holds "
            f"the balance as one number, before any one-hot; there {listed(readings)}."
        )
        found.append((site, sentence))
    return found
