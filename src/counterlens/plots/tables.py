"""The page's tables, as plain records for the template."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from counterlens.plots import sentences
from counterlens.plots.sweep import setting_axes, setting_name
from counterlens.plots.view import FILTERS, View, groups, tags
from counterlens.plots.wording import (
    BASELINES,
    CANNOT_TELL,
    PUBLISHED,
    counted,
    number,
    percent,
    verdict,
)

FALLS_SHORT = "falls short"
_VERDICTS = {"readable": "Readable", "learned": "Learned", "used": "Used"}
# A headline's probe is chosen for it, so the probe size and target filters leave it alone.
_HEADLINE_FILTERS = ("model", "language", "counter", "protocol")


@dataclass(frozen=True)
class Cell:
    text: str
    style: str = ""
    below: str = ""
    warnings: Sequence[str] = ()
    colour: str = ""


@dataclass(frozen=True)
class Table:
    name: str
    columns: Sequence[str]
    rows: list[tuple[dict[str, str], list[Cell]]]
    """Each row's filter values, and its cells."""


def verdicts(view: View) -> Table:
    """A row for each model and counter."""
    shown = _verdict_columns(view)
    rows = []
    for part in view.slices(view.headlines, "counter"):
        for row in part.rows.to_dict("records"):
            edited = not view.about("effects", row, "counter").empty
            where = " · ".join([row["language"], f"counter {row['counter']}", *view.settings(row)])
            cells = [
                Cell(row["model"], "name", where, _warnings(row), part.colour),
                *(_verdict(row[name], tested=name != "used" or edited) for name in shown),
                _recognition(view, row),
                Cell(sentences.finding(view, row), "sentence"),
            ]
            rows.append((tags(row, _HEADLINE_FILTERS), cells))
    return Table("verdicts", ["Model", *shown.values(), "Recognition", "Finding"], rows)


def sweep_verdicts(view: View) -> Table:
    """A row for each setting and counter, counting the seeds that earned each verdict."""
    shown = _verdict_columns(view)
    rows = []
    keys = ["protocol", "language", *setting_axes(view), "model", "counter"]
    for key, seeds in groups(view.headlines, keys):
        where = f"{key['language']} · counter {key['counter']}"
        low, high = seeds["score"].min(), seeds["score"].max()
        spread = f"{number(low)} to {number(high)}" if len(seeds) > 1 else "one seed"
        cells = [
            Cell(
                setting_name(view, key), "name", where, _warnings(key), view.colours[key["model"]]
            ),
            *(_tally(seeds[name]) for name in shown),
            _sweep_recognition(view, seeds),
            Cell(number(seeds["score"].mean()), "number", spread),
            *(Cell(number(seeds[name].mean()), "number") for name in BASELINES),
        ]
        rows.append((tags(key, _HEADLINE_FILTERS), cells))
    baselines = [name.capitalize() for name in BASELINES.values()]
    return Table("verdicts", ["Setting", *shown.values(), "Recognition", "Score", *baselines], rows)


def plain(name: str, table: pd.DataFrame, filters: Sequence[str] = tuple(FILTERS)) -> Table:
    """One of the result's tables as it is, to three decimals."""
    styles = {column: _style(table[column]) for column in table}
    rows = [
        (tags(row, filters), [Cell(_WRITERS[how](row[key]), how) for key, how in styles.items()])
        for row in table.to_dict("records")
    ]
    return Table(name, list(table.columns), rows)


_WRITERS: Mapping[str, Any] = {"number": number, "truth": verdict, "": str}


def _style(column: pd.Series) -> str:
    if pd.api.types.is_bool_dtype(column):
        return "truth"
    return "number" if pd.api.types.is_float_dtype(column) else ""


def _verdict_columns(view: View) -> dict[str, str]:
    edited = not view.result.effects.empty
    return {name: title for name, title in _VERDICTS.items() if name != "used" or edited}


def _warnings(row: Mapping[str, Any]) -> list[str]:
    return [PUBLISHED] if row["protocol"] == "published" else []


def _verdict(value: Any, tested: bool) -> Cell:
    if not tested:
        return Cell("not tested", "verdict unknown")
    return Cell(verdict(value), f"verdict {'unknown' if pd.isna(value) else verdict(value)}")


def _tally(values: pd.Series) -> Cell:
    known = values.dropna()
    if known.empty:
        return Cell(CANNOT_TELL, "verdict unknown")
    style = "yes" if known.all() else "mixed" if known.any() else "no"
    unknown = len(values) - len(known)
    doubt = f"{CANNOT_TELL} for {unknown} more" if unknown else ""
    return Cell(f"{known.sum()} of {len(known)}", f"verdict {style}", doubt)


def _recognition(view: View, row: Mapping[str, Any]) -> Cell:
    models = view.about("models", row)
    if models.empty:
        return Cell("not measured")
    rate, basis = sentences.recognition(models.iloc[0])
    return Cell(rate, "rate", basis, [FALLS_SHORT] if view.falls_short(row) else [])


def _sweep_recognition(view: View, seeds: pd.DataFrame) -> Cell:
    short = sum(view.falls_short(row) for row in seeds.to_dict("records"))
    warnings = [f"{FALLS_SHORT}: {counted(short, 'seed')}"] if short else []
    rates = seeds["recognition"].dropna()
    if rates.empty:
        return Cell("not measured", warnings=warnings)
    lowest = f"lowest {percent(rates.min())}" if len(rates) > 1 else ""
    return Cell(percent(rates.mean()), "rate", lowest, warnings)
