"""What an analysis found: tables, the probes behind them, and how they were made."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from counterlens.exceptions import InputError
from counterlens.folders import PathLike, readable, saving
from counterlens.results import store
from counterlens.results.lens import KeptLens, Lens, find_lens
from counterlens.results.tables import stack, table

PROBE_KEY = ("hook", "counter", "target", "kind", "probe_layers", "protocol", "recipe")


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """docs/formats.md gives each table's columns. Any table but `scores` may be empty."""

    scores: pd.DataFrame
    models: pd.DataFrame = field(default_factory=partial(table, "models"))
    breakdown: pd.DataFrame = field(default_factory=partial(table, "breakdown"))
    confusion: pd.DataFrame = field(default_factory=partial(table, "confusion"))
    examples: pd.DataFrame = field(default_factory=partial(table, "examples"))
    effects: pd.DataFrame = field(default_factory=pd.DataFrame)
    heads: pd.DataFrame = field(default_factory=pd.DataFrame)
    sites: pd.DataFrame = field(default_factory=pd.DataFrame)
    comparison: pd.DataFrame = field(default_factory=pd.DataFrame)
    settings: Mapping[str, Any] = field(default_factory=dict)
    axes: tuple[str, ...] = ()  # columns that, with model and language, tell models apart
    lenses: tuple[KeptLens, ...] = ()

    def __repr__(self) -> str:
        sizes = (f"{name}: {len(frame)} rows" for name, frame in self.tables.items() if len(frame))
        return f"Result({', '.join(sizes)})"

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: v for name, v in vars(self).items() if isinstance(v, pd.DataFrame)}

    @property
    def model_key(self) -> list[str]:
        return list(dict.fromkeys([*self.axes, "model", "language"]))

    def lens(self, hook: str | None = None, counter: int | None = None, **which: Any) -> Lens:
        """One probe as a module. `model`, `target`, `kind`, `probe_layers` and any other naming
        column of `scores` are needed only where the result has several."""
        wanted = {"hook": hook, "counter": counter, **which}
        return find_lens(self.lenses, {name: v for name, v in wanted.items() if v is not None})

    def adding(self, **tables: pd.DataFrame) -> "Result":
        """With these rows added, as in `result.adding(effects=intervene(...))`."""
        return replace(self, **{n: stack([self.tables[n], rows]) for n, rows in tables.items()})

    def with_axes(self, **values: Any) -> "Result":
        """Labelled with constant columns, by which the dashboard compares models."""
        return replace(
            self,
            axes=tuple(dict.fromkeys([*self.axes, *values])),
            lenses=tuple(KeptLens({**kept.key, **values}, kept.lens) for kept in self.lenses),
            **{name: frame.assign(**values) for name, frame in self.tables.items() if len(frame)},
        )

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        with saving(path, "result", overwrite) as folder:
            self.write_into(folder)

    def write_into(self, folder: Path) -> None:
        store.write(folder, self.tables, self.settings, self.axes, self.lenses)


def load_result(path: PathLike) -> Result:
    return Result(**store.read(readable(path)))


def concat(results: Iterable[Result]) -> Result:
    """One result from several. Models that share a name are told apart by `seed`, or by `run`."""
    parts = list(results)
    if not parts:
        raise InputError("there are no results to concatenate")
    joined = _join(parts)
    if _is_ambiguous(joined) and all(part.scores.seed.nunique() == 1 for part in parts):
        joined = _join([part.with_axes(seed=int(part.scores.seed.iloc[0])) for part in parts])
    if _is_ambiguous(joined):
        axis = "run" + "_" * sum(name.startswith("run") for name in joined.axes)
        joined = _join([part.with_axes(**{axis: n}) for n, part in enumerate(parts, 1)])
    return joined


def _join(parts: list[Result]) -> Result:
    axes = tuple(dict.fromkeys(axis for part in parts for axis in part.axes))
    tables = {name: stack(part.tables[name] for part in parts) for name in parts[0].tables}
    for name in ("models", "sites"):
        tables[name] = tables[name].drop_duplicates(ignore_index=True)
    for name, frame in tables.items():
        if len(frame):
            tables[name] = frame.reindex(columns=list(dict.fromkeys([*frame.columns, *axes])))
    return Result(
        **tables,
        settings=parts[0].settings if len(parts) == 1 else {"parts": [p.settings for p in parts]},
        axes=axes,
        lenses=tuple(kept for part in parts for kept in part.lenses),
    )


def _is_ambiguous(result: Result) -> bool:
    key = result.model_key
    if result.scores.duplicated([*key, *PROBE_KEY]).any():
        return True
    return bool(len(result.models) and result.models.duplicated(key).any())
