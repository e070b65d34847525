"""The findings in plain words. Every verdict is read from the tables; none is made here."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from counterlens.plots.view import View, groups, matching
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
from counterlens.results.result import Result
from counterlens.results.verdicts import best_probe

Row = Mapping[str, Any]
_MOST_NAMES = 4


def summary(view: View) -> list[str]:
    """The whole result in a sentence a model name, so that a control never pads a tally."""
    strict = matching(view.headlines, {"protocol": "strict"})
    if strict.empty:
        return [f"These scores follow the {PUBLISHED}, which gives no verdicts."]
    if strict["model"].nunique() > _MOST_NAMES or view.summarised:
        models = len(strict[view.result.model_key].drop_duplicates())
        return [_tally(f"Across {counted(models, 'model')}", strict)]
    return [_tally(f"In “{key['model']}”", rows) for key, rows in groups(strict, ["model"])]


def _tally(where: str, rows: pd.DataFrame) -> str:
    target = listed(rows["target"].unique())
    if rows["readable"].isna().all():
        return f"{where}, we cannot tell whether {target} is readable."
    clauses: list[str] = []
    for column in ("readable", "learned", "used"):
        unknown = rows[column].isna().sum()
        if unknown < len(rows):
            out_of = "" if clauses else f" of {counted(len(rows), 'counter')}"
            doubt = f" (cannot tell for {unknown})" if unknown else ""
            clauses.append(f"{column} for {rows[column].sum()}{out_of}{doubt}")
    return f"{where}, {target} is {listed(clauses)}."


def cautions(result: Result) -> list[str]:
    """What a reader must know before trusting the summary."""
    found = list(result.notes)
    if short := result.models["falls_short"].sum():
        found.append(
            f"Short of 99% recognition: {short} of {counted(len(result.models), 'model')}. Probes "
            "of a model that has not learned its task say little about how that task is done."
        )
    if (result.scores["protocol"] == "published").any():
        found.append(
            f"Scores marked “{PUBLISHED}” include the padding and split rows, not strings. They "
            "check the paper's table, and do not show that a model keeps a counter."
        )
    return found


def finding(view: View, row: Row) -> str:
    """What a row of `headlines` says."""
    form = f"Stored as {row['stored_as']}." if pd.notna(row["stored_as"]) else ""
    reason = row["reason"] if pd.notna(row["reason"]) else ""
    parts = [form, _readable(row), _learned(row), _not_linear(view, row), reason]
    return " ".join(filter(None, parts))


def _not_linear(view: View, row: Row) -> str:
    """A large probe can work a counter out for itself, so say when only a large one reads it."""
    probes = view.about("scores", row, "counter", "target", "kind", "protocol")
    linear = matching(probes, {"probe_layers": 1})
    if pd.isna(row["readable"]) or not row["readable"] or linear.empty:
        return ""
    if linear["readable"].fillna(True).any():
        return ""
    return f"No linear probe reads it: the best has {number(best_probe(linear)['score'])}."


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
        why = "too little held-out data" if len(measured) == 2 else "a baseline is missing"
        return f"Cannot tell whether {target} is readable ({why}): at {hook}, {evidence}."
    if row["readable"]:
        return f"The {target} is readable, best at {hook}: {evidence}."
    return f"The {target} is not readable: at the best hook, {hook}, {evidence}."


def _learned(row: Row) -> str:
    return "" if pd.isna(row["untrained"]) else f"Untrained twins have {number(row['untrained'])}."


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
