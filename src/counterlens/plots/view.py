"""A result as the figures see it: narrowed to a selection and cut into one slice a panel."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import Any

import pandas as pd

from counterlens.plots.panel import Panel, Plot
from counterlens.plots.wording import PUBLISHED, UNITS, probe_size, setting
from counterlens.results.result import Result

# Okabe and Ito's palette, then Tol's muted one: both are safe for colour-blind readers.
_USUAL_COLOURS = {"trained": "#0072b2", "tracr": "#d55e00"}
_OTHER_COLOURS = ("#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255", "#999933")
_MOST_MODELS_IN_DETAIL = 6
FILTERS = {
    "model": "Model",
    "language": "Language",
    "counter": "Counter",
    "probe_layers": "Probe layers",
    "target": "Target",
    "protocol": "Protocol",
}


def matching(table: pd.DataFrame, where: Mapping[str, Any]) -> pd.DataFrame:
    """The rows with the given value, or one of a list, in each given column that `table` has."""
    for column, wanted in where.items():
        if column in table:
            choices = wanted if pd.api.types.is_list_like(wanted) else [wanted]
            table = table[table[column].isin(choices)]
    return table


def groups(table: pd.DataFrame, keys: Sequence[str]) -> Iterator[tuple[dict, pd.DataFrame]]:
    """Groups nested in the order of `keys`, each key's values in order of first appearance."""
    if table.empty:
        return
    ranks = [pd.factorize(table[key], use_na_sentinel=False)[0] for key in keys]
    for _, rows in table.groupby(ranks if len(ranks) > 1 else ranks[0]):
        yield {key: rows[key].iloc[0] for key in keys}, rows


def tags(row: Any, names: Sequence[str] = tuple(FILTERS)) -> dict[str, str]:
    return {name: str(row[name]) for name in names if name in row}


@dataclass(frozen=True)
class Slice:
    """The rows of one panel, and the values that they share."""

    view: "View"
    key: dict[str, Any]
    rows: pd.DataFrame

    @property
    def colour(self) -> str:
        return self.view.colours[self.key["model"]]

    def panel(
        self, plot: Plot, note: str = "", choice: str = "", free: Sequence[str] = ()
    ) -> Panel:
        """`free` names the filters that must not hide this panel."""
        key = self.key
        title = [str(key[name]) for name in ("model", "language") if name in key]
        title += [f"counter {key['counter']}"] if "counter" in key else []
        title += self.view.settings(key)
        notes = [note] if note else []
        if "kind" in key:
            notes.append(f"{UNITS[key['kind']]} for {key['target']}")
        if "probe_layers" in key:
            notes.append(f"{probe_size(key['probe_layers'])} probe")
        if key.get("protocol") == "published":
            notes.append(f"⚠ {PUBLISHED}")
        if self.view.falls_short(key):
            notes.append("⚠ model falls short")
        filters = [name for name in FILTERS if name not in free]
        return Panel(" · ".join(title), ", ".join(notes), plot, tags(key, filters), choice)


class View:
    def __init__(self, result: Result, where: Mapping[str, Any] | None = None) -> None:
        self.result = result
        self.where = where or {}
        self.axes = [axis for axis in result.axes if axis != "language"]
        # Joined results may differ in these without their being axes.
        varied = [name for name in ("recipe", "seed") if result.scores[name].nunique() > 1]
        self.conditions = list(dict.fromkeys([*self.axes, *varied]))

    def table(self, name: str) -> pd.DataFrame:
        return matching(self.result.tables[name], self.where)

    @cached_property
    def summarised(self) -> bool:
        """Whether this is a sweep of too many models for a sentence and a panel each."""
        models = self.result.scores[self.result.model_key].drop_duplicates()
        return bool(self.result.axes) and len(models) > _MOST_MODELS_IN_DETAIL

    @cached_property
    def headlines(self) -> pd.DataFrame:
        return matching(self.result.verdicts, self.where)

    @cached_property
    def colours(self) -> dict[str, str]:
        """Taken from the whole result, so that no selection changes a model's colour."""
        tables = (self.result.scores, self.result.effects, self.result.heads)
        names = dict.fromkeys(name for table in tables for name in table.get("model", ()))
        spare = [colour for name, colour in _USUAL_COLOURS.items() if name not in names]
        others = cycle([*spare[:1], *_OTHER_COLOURS])
        return {name: _USUAL_COLOURS.get(name) or next(others) for name in names}

    def settings(self, key: Mapping[str, Any]) -> list[str]:
        return [setting(name, key[name]) for name in self.conditions if name in key]

    def about(self, table: str, key: Any, *also: str) -> pd.DataFrame:
        """The rows of another table that describe the model that `key` names."""
        names = (*self.result.model_key, *also)
        return matching(self.result.tables[table], {n: key[n] for n in names if n in key})

    def falls_short(self, key: Any) -> bool:
        """Whether any model that `key` names is short of its task."""
        names = [name for name in self.result.model_key if name in key]
        return "model" in key and any(
            all(str(model[name]) == str(key[name]) for name in names) for model in self._short
        )

    @cached_property
    def _short(self) -> list[dict[str, Any]]:
        return matching(self.result.models, {"falls_short": True}).to_dict("records")

    def slices(self, table: pd.DataFrame, *by: str, first: Sequence[str] = ()) -> Iterator[Slice]:
        """A slice for each model and each value of `first` and `by`; models end up side by side."""
        if "protocol" in table:
            table = table.sort_values("protocol", ascending=False, kind="stable")  # strict first
        keys = [*first, "protocol", "language", *by, *self.conditions, "model"]
        for key, rows in groups(table, [key for key in dict.fromkeys(keys) if key in table]):
            yield Slice(self, key, rows)
