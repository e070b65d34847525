"""What the commands print. Users' names and symbols are never read as markup."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 24


def say(text: str) -> None:
    Console().print(Text(text), soft_wrap=True)


def complain(text: str) -> None:
    Console(stderr=True).print(Text(text), soft_wrap=True)


def show_recognition(summary: Mapping[str, Any]) -> None:
    for ending, which in (
        ("", "unseen strings" if summary["unseen"] else "distinct strings"),
        ("_seen", "strings seen in training"),
        ("_longer", "strings longer than any seen in training"),
    ):
        if count := summary[f"strings{ending}"]:
            share = summary[f"recognition{ending}"]
            say(f"Wholly right: {round(share * count):,} of {count:,} {which} ({share:.2%})")
    recalls = [
        f"{name[7:]} {_text(v)}" for name, v in summary.items() if name.startswith("recall_")
    ]
    if recalls:
        say(f"Recall by class: {', '.join(recalls)}")


def show_training(details: Mapping[str, Any]) -> None:
    which = "held-out" if details["recognition_held_out"] else "training"
    say(
        f"Wholly right after {details['steps']:,} steps: {details['recognition']:.2%} of "
        f"{details['recognition_strings']:,} {which} strings"
    )


def show_sites(sites: "pd.DataFrame") -> None:
    spans = [
        f"{at[0]}..{at[-1]}" if len(at) > 2 else " ".join(map(str, at)) for at in sites.coordinates
    ]
    _show(sites.assign(coordinates=spans).rename(columns={"hook": "from hook"}))


def show_verdicts(verdicts: "pd.DataFrame") -> None:
    """Reasons are too long for a column, so each is numbered and given once below the table."""
    reasons = list(verdicts["reason"].head(_MOST_ROWS).dropna().unique())
    numbers = verdicts["reason"].map({reason: f"({n})" for n, reason in enumerate(reasons, 1)})
    shown = verdicts.assign(reason=numbers).loc[:, :"reason"]
    _show(shown if reasons else shown.drop(columns="reason"), naming=list(shown).index("hook"))
    for number, reason in enumerate(reasons, 1):
        say(f"({number}) {reason}")


def show_comparison(comparison: "pd.DataFrame") -> None:
    _show(comparison.loc[:, ~comparison.columns.str.endswith("_control")], naming=2)
    say("First stack. Published and reproduced use the published protocol; the rest are strict.")


def show_shortfalls(models: "pd.DataFrame") -> None:
    short = models[models["falls_short"].fillna(False)]
    if len(short):
        which = (
            f"{len(short)} of the {len(models)} models get" if len(models) > 1 else "The model gets"
        )
        say(f"{which} too few strings wholly right for the verdicts to say much about the task.")


def _show(frame: "pd.DataFrame", naming: int = 0) -> None:
    """A table too wide for the terminal comes in parts, each with the first `naming` columns.
    No cell is cut short, since a number would then mislead."""
    cells = frame.head(_MOST_ROWS).to_dict("list")
    columns = [[str(name), *map(_text, values)] for name, values in cells.items()]
    columns = [[cell.ljust(max(map(len, column)) + 2) for cell in column] for column in columns]
    console, parts = Console(), [columns[: naming + 1]]
    for column in columns[naming + 1 :]:
        width = sum(len(shown[0]) for shown in (*parts[-1], column))
        if console.is_terminal and width > console.width:
            parts.append(columns[:naming])
        parts[-1].append(column)
    for part in parts:
        header, *rows = ("".join(row).rstrip() for row in zip(*part, strict=True))
        console.print(Text(f"\n{header}", style="bold"), soft_wrap=True)
        say("\n".join(rows))
    more = len(frame) - _MOST_ROWS
    say(f"... and {more} more rows, in the report" if more > 0 else "")


def _text(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.3f}" if isinstance(value, float) else str(value)
