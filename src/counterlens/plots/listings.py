"""The page's tables, as plain records for the template."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from counterlens.plots.view import View, records
from counterlens.plots.wording import number
from counterlens.results.summary import verdict_word
from counterlens.results.verdicts import VERDICTS


@dataclass(frozen=True)
class Entry:
    text: str
    style: str = ""
    below: Sequence[str] = ()
    warnings: Sequence[str] = ()
    colour: str = ""


@dataclass(frozen=True)
class ListingRow:
    tags: dict[str, list[str]]
    """Its values for the page's filters."""
    entries: Sequence[Entry | str]
    remarks: Sequence[str] = ()


@dataclass(frozen=True)
class Listing:
    name: str
    columns: dict[str, str]
    """Each heading, with its explanation."""
    rows: Sequence[ListingRow]


def as_it_is(view: View, name: str, unfiltered: Sequence[str] = ()) -> Listing:
    """One of the result's tables, to three decimals."""
    table = view.table(name).drop(columns="fingerprint", errors="ignore")
    filtered = table[[column for column in view.filters if column in table]]
    tags = map(view.tags, records(filtered.drop(columns=list(unfiltered))))
    entries = zip(*(_written(table[column]) for column in table), strict=True)
    return Listing(name, dict.fromkeys(table, ""), list(map(ListingRow, tags, entries)))


def _written(column: pd.Series) -> list[str]:
    if column.name in VERDICTS:
        return list(map(verdict_word, column))
    write = number if pd.api.types.is_float_dtype(column) else str
    return ["–" if pd.isna(value) else write(value) for value in column.tolist()]
