"""A result as the figures see it: narrowed by keywords, and cut into the rows of each panel."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from counterlens.plots.panel import Caption
from counterlens.plots.wording import (
    PUBLISHED,
    UNITS,
    Row,
    axis_value,
    probe_name,
    target_name,
)
from counterlens.results.result import Result
from counterlens.results.summary import REPEATS, count_each, verdict_word
from counterlens.results.tables import REAL, SCHEMAS
from counterlens.results.verdicts import VERDICTS

# Okabe and Ito's palette, then Tol's muted one: both are safe for colour-blind readers.
_USUAL_COLOURS = {"trained": "#0072b2", "tracr": "#d55e00"}
_OTHER_COLOURS = ("#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#882255", "#999933")
_MOST_IN_DETAIL = 6
_AVERAGED = {name for columns in SCHEMAS.values() for name in columns if columns[name] == REAL}
_FILTERS = ("model", "language", "counter", "target", "probe_layers", "protocol")


def matching(table: pd.DataFrame, where: Mapping[str, Any]) -> pd.DataFrame:
    """The rows with the given value, or one of a list, in each given column that `table` has."""
    kept = np.ones(len(table), dtype=bool)
    for column, wanted in where.items():
        if column in table:
            choices = wanted if pd.api.types.is_list_like(wanted) else [wanted]
            kept &= table[column].isin(choices).to_numpy(dtype=bool)
    return table if kept.all() else table[kept]


def groups(table: pd.DataFrame, keys: Sequence[str]) -> Iterator[tuple[dict, pd.DataFrame]]:
    """Groups nested in the order of `keys`, each key's values in order of first appearance."""
    if table.empty:
        return
    found = [pd.factorize(table[key], use_na_sentinel=False) for key in keys]
    codes = np.column_stack([codes for codes, _ in found])
    distinct, group_of = np.unique(codes, axis=0, return_inverse=True)
    for group, own in enumerate(distinct):
        names = {key: values[code] for key, (_, values), code in zip(keys, found, own, strict=True)}
        yield names, table.take(np.flatnonzero(group_of == group))


def records(rows: pd.DataFrame) -> list[Row]:
    """Several times quicker than `to_dict` on a few rows of many columns."""
    names = list(rows.columns)
    return [dict(zip(names, values, strict=True)) for values in rows.to_numpy(dtype=object)]


def over_seeds(rows: pd.DataFrame, along: str, measure: str = "score") -> pd.DataFrame:
    """One row for each value of `along`, with its verdicts in words.

    Where several seeds share a value, numbers are their means, and `low` and `high` become the
    least and the greatest `measure` among them.
    """
    found, verdicts = defaultdict(list), [name for name in VERDICTS if name in rows]
    for row in records(rows):
        found[row[along]].append(row)
    pooled = []
    for seeds in found.values():
        row = {**seeds[0], "seeds": len(seeds)}
        for name in verdicts:
            words = [verdict_word(seed[name]) for seed in seeds]
            row[name] = words[0] if len(set(words)) == 1 else count_each(words)
        if len(seeds) > 1:
            known = {
                name: [seed[name] for seed in seeds if not math.isnan(seed[name])] or [math.nan]
                for name in _AVERAGED.intersection(row)
            }
            row |= {name: fmean(numbers) for name, numbers in known.items()}
            row |= {"low": min(known[measure]), "high": max(known[measure])}
        pooled.append(row)
    return pd.DataFrame(pooled, dtype=object)


class View:
    """A *setting* is a model's name with its values of the axes. Its *seeds* are the models that
    differ only in `seed` or `run`; figures average over them wherever that means something."""

    def __init__(self, result: Result, where: Mapping[str, Any] | None = None) -> None:
        self.result = result
        self.where = dict(where or {})
        self.repeats = [axis for axis in result.axes if axis in REPEATS]
        self.axes = [axis for axis in result.axes if axis not in ("language", *REPEATS)]
        self.filters = [*_FILTERS, *self.axes]
        self._tables: dict[str, pd.DataFrame] = {}
        self._indexes: dict[tuple, dict[tuple, list[int]]] = {}  # a page makes hundreds of look-ups

    def table(self, name: str) -> pd.DataFrame:
        if name not in self._tables:
            rows = matching(self.result.tables[name], self.where)
            # pandas slices text of its own type column by column, and objects all at once.
            texts = [column for column in rows if isinstance(rows[column].dtype, pd.StringDtype)]
            self._tables[name] = rows.astype(dict.fromkeys(texts, object)).copy()
        return self._tables[name]

    def about(self, table: str, row: Row, *also: str) -> pd.DataFrame:
        """The rows of a table for the model that `row` names, which agree with it in `also`."""
        rows = self.table(table)
        names = tuple(n for n in (*self.result.model_key, *also) if n in row and n in rows)
        if (table, names) not in self._indexes:
            index = self._indexes[table, names] = defaultdict(list)
            for place, values in enumerate(zip(*(rows[n].tolist() for n in names), strict=True)):
                index[tuple(map(axis_value, values))].append(place)
        return rows.take(self._indexes[table, names][tuple(axis_value(row[n]) for n in names)])

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """Of the probes that are selected. A rival target has them too, if it is asked for."""
        scores = self.table("scores")
        scores = scores.assign(rival=False) if "target" in self.where else scores
        return replace(self.result, scores=scores).verdicts

    @cached_property
    def has_many_models(self) -> bool:
        """Too many for a row of verdicts each."""
        models = self.result.scores[self.result.model_key].drop_duplicates()
        return bool(self.axes or self.repeats) and len(models) > _MOST_IN_DETAIL

    @cached_property
    def has_many_settings(self) -> bool:
        """Too many for figures of their own."""
        settings = self.result.scores[["language", *self.axes]].drop_duplicates()
        return bool(self.axes) and len(settings) > _MOST_IN_DETAIL

    @cached_property
    def colours(self) -> dict[str, str]:
        """Taken from the whole result, so that no selection changes a model's colour."""
        names = list(self.result.scores["model"].unique())
        spare = [colour for name, colour in _USUAL_COLOURS.items() if name not in names]
        others = cycle([*spare[:1], *_OTHER_COLOURS])
        return {name: _USUAL_COLOURS.get(name) or next(others) for name in names}

    @cached_property
    def counter_names(self) -> dict[tuple[str, int], str]:
        """By language and number. A counter that is called just "depth" needs no name."""
        columns = self.result.scores[["language", "counter", "counter_name"]]
        named = columns.sort_values("counter_name", na_position="first").drop_duplicates()
        names = {
            (language, counter): f"counter {counter}" if pd.isna(name) else name
            for language, counter, name in named.to_numpy()
        }
        return {key: "" if name == "depth" else name for key, name in names.items()}

    def counter_name(self, row: Row) -> str:
        return self.counter_names.get((row["language"], row["counter"]), "")

    def counter_label(self, counter: int) -> str:
        """For a menu that serves every language: the number, and the name if there is just one."""
        names = {name for (_, own), name in self.counter_names.items() if own == counter}
        name = names.pop() if len(names) == 1 else ""
        return str(counter) if name in ("", f"counter {counter}") else f"{counter}: {name}"

    def describe(self, row: Row) -> list[str]:
        """The language, counter and axes that `row` names."""
        counter = self.counter_name(row) if "counter" in row else ""
        return [*filter(None, [row["language"], counter]), *self.axis_values(row)]

    def axis_values(self, row: Row) -> list[str]:
        axes = (*self.axes, *self.repeats)
        return [f"{axis}={axis_value(row[axis])}" for axis in axes if axis in row]

    def falls_short(self, row: Row) -> bool:
        """Whether any model that `row` names is short of its task."""
        names = [name for name in self.result.model_key if name in row]
        return any(
            all(axis_value(model[name]) == axis_value(row[name]) for name in names)
            for model in self._short
        )

    @cached_property
    def _short(self) -> list[Row]:
        return matching(self.table("models"), {"falls_short": True}).to_dict("records")

    def tags(self, row: Row) -> dict[str, list[str]]:
        return {name: [axis_value(row[name])] for name in self.filters if name in row}

    def selections(self, table: pd.DataFrame, *by: str) -> Iterator["Selection"]:
        """The rows of each panel: apart by protocol, language and axes, and then by `by`."""
        if "protocol" in table:
            table = table.sort_values("protocol", ascending=False, kind="stable")  # strict first
        recipe = ["recipe"] if "recipe" in table and table["recipe"].nunique() > 1 else []
        keys = ["protocol", "language", *self.axes, *recipe, *by]
        for key, rows in groups(table, [key for key in keys if key in table]):
            yield Selection(self, key, rows)


@dataclass(frozen=True)
class Selection:
    """The rows of one panel, and the values that they share."""

    view: View
    key: dict[str, Any]
    rows: pd.DataFrame

    @property
    def colour(self) -> str:
        return self.view.colours[self.key["model"]]

    def caption(
        self,
        note: str = "",
        choices: Mapping[str, str] | None = None,
        *,
        unfiltered: Sequence[str] = (),
        remarks: Sequence[str] = (),
    ) -> Caption:
        """`unfiltered` names the filters that must not hide the panel."""
        view, key = self.view, self.key
        tags = {
            name: list(map(axis_value, [key[name]] if name in key else self.rows[name].unique()))
            for name in view.filters
            if (name in key or name in self.rows) and name not in unfiltered
        }
        title = [*([key["model"]] if "model" in key else []), *view.describe(key)]
        notes = [f"{UNITS[key['kind']]} for {target_name(key['target'])}"] if "kind" in key else []
        notes += [note] if note else []
        notes += [probe_name(key["probe_layers"])] if "probe_layers" in key else []
        notes += [f"{key['recipe']} recipe"] if "recipe" in key else []
        notes += [f"⚠ {PUBLISHED}"] if key.get("protocol") == "published" else []
        if short := [m for m in tags.get("model", ()) if view.falls_short(key | {"model": m})]:
            is_one = all(axis in key for axis in (*view.axes, *view.repeats))
            notes.append(
                f"⚠ {short[0] if is_one and len(short) == 1 else 'a model here'} falls short"
            )
        seed = {axis.capitalize(): axis_value(key[axis]) for axis in view.repeats if axis in key}
        stem = re.sub(r"\W+", "-", " ".join(map(axis_value, key.values()))).removeprefix("strict-")
        menus = {**seed, **(choices or {})}
        return Caption(" · ".join(title), ", ".join(notes), stem, tags, menus, remarks)

    def seeds_note(self) -> str:
        repeats = [axis for axis in self.view.repeats if axis not in self.key]
        count = len(set(zip(*(map(axis_value, self.rows[axis]) for axis in repeats), strict=True)))
        return f"over {count} {repeats[0]}s" if count > 1 else ""
