"""How numbers, probes and targets are written, in figures and on the page alike."""

import html
import textwrap
from collections.abc import Iterable
from itertools import chain
from typing import Any

import pandas as pd

from counterlens.results.summary import FORM_NAMES

Row = dict[str, Any]
PUBLISHED = "published protocol"
AS_IN_VERDICTS = "as in the verdicts"  # the first entry of a menu
UNITS = {"classify": "accuracy", "regress": "R²"}
BASELINES = {
    "untrained": "untrained twins",
    "token_position": "token and position",
    "majority": "majority",
}
STORED = {
    "depth": "depth itself",
    "depth_per_position": "depth ÷ position",
    "nonzero": "only whether depth is above zero",
    "other": "depth in some other form",
}
_TARGETS = FORM_NAMES | {"top": "top of stack", "distance": "distance to top"}


def literal(text: object) -> str:
    """Text that plotly shows as it is: its labels read HTML tags, $TeX$ and %{templates}."""
    return html.escape(str(text), quote=False).replace("$", "&#36;").replace("%{", "&#37;{")


def wrapped(lines: Iterable[str], characters: int) -> str:
    """As plotly markup, since plotly breaks no line by itself."""
    pieces = (
        [line] if len(line) <= characters else textwrap.wrap(line, characters) for line in lines
    )
    return "<br>".join(literal(piece) for piece in chain(*pieces) if piece)


def number(value: float | None, digits: int = 3) -> str:
    return "–" if pd.isna(value) else f"{value:z.{digits}f}"


def percent(share: float) -> str:
    """Rounded down, so that a model with mistakes never shows 100%, nor a shortfall 99%."""
    return f"{int(share * 1000 + 1e-6) / 10:g}%"


def with_interval(row: Row, column: str = "score") -> str:
    if pd.isna(row.get("low")):
        return number(row[column])
    seeds = f" over {row['seeds']} seeds" if row.get("seeds", 1) > 1 else ""
    return f"{number(row[column])} ({number(row['low'])} to {number(row['high'])}{seeds})"


def twins_score(row: Row) -> str:
    spread = row.get("untrained_sd")
    return number(row["untrained"]) + ("" if pd.isna(spread) else f" ± {number(spread)}")


def target_name(target: str) -> str:
    return _TARGETS.get(target, target)


def probe_name(layers: int) -> str:
    return "linear probe" if layers == 1 else f"{layers}-layer probe"


def axis_value(value: object) -> str:
    """An axis that some models lack has gaps, which turn its whole numbers into floats."""
    if isinstance(value, str):
        return value
    if pd.isna(value):
        return "default"
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str], last_joint: str = "and") -> str:
    *rest, last = items
    return f"{', '.join(rest)} {last_joint} {last}" if rest else last
