"""What the commands print. Users' names and symbols are never read as markup."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 24


def say(text: str) -> None:
    Console().print(Text(text), soft_wrap=True)


def complain(text: str) -> None:
    Console(stderr=True).print(Text(text), soft_wrap=True)


def show_recognition(summary: Mapping[str, Any]) -> None:
    for share, count, which in (
        (summary["recognition"], summary["strings"], "strings not known from training"),
        (summary["recognition_seen"], summary["strings_seen"], "strings seen in training"),
    ):
        if count:
            say(f"Wholly right: {round(share * count):,} of {count:,} {which} ({share:.2%})")
    if recalls := {name[-1]: v for name, v in summary.items() if name.startswith("recall_")}:
        say("Recall by class: " + ", ".join(f"{name} {_cell(v)}" for name, v in recalls.items()))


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


def show_headlines(best: "pd.DataFrame", axes: Sequence[str]) -> None:
    varying = [name for name in ("target", "kind") if set(best[name]) - {"depth", "classify"}]
    shown = [*axes, "language", "model", "counter", *varying, "hook", "score"]
    shown += ["token_position", "untrained", "readable", "learned"]
    shown += ["used"] if best.used_nonzero.notna().any() or best.used.notna().any() else []
    hooks = best.hook.str.replace(r"blocks\.|hook_(resid_)?", "", regex=True)
    _show(best.assign(hook=hooks)[[*dict.fromkeys(shown), "recognition"]])
    if (best.protocol == "published").any():
        say("Published protocol: padding is scored and rows are split, which raises scores.")


def show_comparison(comparison: "pd.DataFrame") -> None:
    _show(comparison.loc[:, ~comparison.columns.str.endswith("_control")])
    say("First stack. Published and reproduced use the published protocol; the rest are strict.")


def _show(frame: "pd.DataFrame") -> None:
    table = Table(
        *(Column(Text(name)) for name in frame.columns), box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1)
    )
    for row in frame.head(_MOST_ROWS).to_dict("records"):
        table.add_row(*(Text(_cell(value)) for value in row.values()))
    # Wider than any table: a number cut short to fit would mislead.
    Console(width=400).print(table, crop=False)
    if len(frame) > _MOST_ROWS:
        say(f"... and {len(frame) - _MOST_ROWS} more rows, in the report")


def _cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.3f}" if isinstance(value, float) else str(value)
