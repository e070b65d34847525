"""CSV that is safe to open as a spreadsheet, and reads back exactly."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from counterlens.results.tables import TEXT

# A spreadsheet takes a cell that starts so for a formula. The quote is escaped to be reversible.
_NEEDS_QUOTE = r"^(?=\s*[=+\-@]|['\t\r])"
_TRUTHS = {"true": True, "false": False}


def column_types(frame: pd.DataFrame) -> dict[str, str]:
    return {
        name: TEXT if pd.api.types.is_string_dtype(dtype) else str(dtype)
        for name, dtype in frame.dtypes.items()
    }


def to_csv(frame: pd.DataFrame) -> str:
    quoted = {
        name: frame[name].astype("string").str.replace(_NEEDS_QUOTE, lambda _: "'", regex=True)
        for name, kind in column_types(frame).items()
        if kind == TEXT
    }
    return frame.assign(**quoted).to_csv(index=False, lineterminator="\r\n")


def read_csv(path: Path, types: Mapping[str, str]) -> pd.DataFrame:
    """The inverse of `to_csv`. Types are given, so that a model named 007 or NA keeps its name."""
    cells = pd.read_csv(
        path, dtype=object, usecols=list(types), keep_default_na=False, na_values=[""]
    )
    columns = {}
    for name, kind in types.items():
        try:
            columns[name] = _parsed(cells[name], kind)
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(f"its column {name!r} does not hold {kind} values ({error})") from None
    return pd.DataFrame(columns)


def _parsed(cells: pd.Series, kind: str) -> pd.Series:
    if kind in (TEXT, "object", "string"):
        text = cells.map(lambda cell: cell.removeprefix("'"), na_action="ignore")
        return text.astype(TEXT).where(cells.notna())
    if kind in ("bool", "boolean"):
        return cells.map(lambda cell: _TRUTHS[cell.lower()], na_action="ignore").astype(kind)
    # numpy rounds correctly, where the parser of pandas before 3.1 can miss the last digit.
    return pd.Series(cells.to_numpy().astype(np.float64)).astype(kind)
