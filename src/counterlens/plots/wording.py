"""How numbers, hooks, probes and verdicts are written, in figures and on the page alike."""

import html
from collections.abc import Iterable
from typing import Any

import pandas as pd

PUBLISHED = "published protocol"
CANNOT_TELL = "cannot tell"
UNITS = {"classify": "accuracy", "regress": "R²"}
BASELINES = {
    "untrained": "untrained twin",
    "token_position": "token and position",
    "majority": "majority",
}


def literal(text: object) -> str:
    """Text that plotly shows as it is: its labels read HTML tags, and TeX between dollars."""
    return html.escape(str(text), quote=False).replace("$", "&#36;")


def number(value: float | None, digits: int = 3) -> str:
    return "–" if pd.isna(value) else f"{value:z.{digits}f}"


def percent(share: float) -> str:
    """Rounded down, so that a model with mistakes never shows 100%, nor a shortfall 99%."""
    return f"{int(share * 1000 + 1e-6) / 10:g}%"


def with_interval(row: Any, column: str = "score") -> str:
    bounds = "" if pd.isna(row["low"]) else f" ({number(row['low'])} to {number(row['high'])})"
    return number(row[column]) + bounds


def verdict(value: Any) -> str:
    return CANNOT_TELL if pd.isna(value) else "yes" if value else "no"


def probe_size(layers: int) -> str:
    return "linear" if layers == 1 else f"{layers}-layer"


def setting(name: str, value: object) -> str:
    return f"{name}={'default' if pd.isna(value) else value}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str]) -> str:
    *rest, last = items
    return f"{', '.join(rest)} and {last}" if rest else last
