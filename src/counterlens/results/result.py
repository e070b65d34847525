"""What an analysis found: tables, the probes behind them, and how they were made."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from counterlens.exceptions import InputError, suggest
from counterlens.folders import PathLike, readable, saving
from counterlens.options import plain
from counterlens.public import public
from counterlens.results import store
from counterlens.results.lens import KeptLens, Lens, find_lens
from counterlens.results.ownership import labelled_as_in
from counterlens.results.summary import summarise
from counterlens.results.tables import COLUMN_FAMILIES, PROBE_KEY, SCHEMAS, WHOLE, stack, table
from counterlens.results.verdicts import verdict_table


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """pandas tables, with the fitted probes. Start at `verdicts`.

    docs/formats.md gives each table's columns. Any table but `scores` may be empty.
    """

    scores: pd.DataFrame
    models: pd.DataFrame = field(default_factory=partial(table, "models"))
    curves: pd.DataFrame = field(default_factory=partial(table, "curves"))
    breakdown: pd.DataFrame = field(default_factory=partial(table, "breakdown"))
    confusion: pd.DataFrame = field(default_factory=partial(table, "confusion"))
    examples: pd.DataFrame = field(default_factory=partial(table, "examples"))
    effects: pd.DataFrame = field(default_factory=partial(table, "effects"))
    heads: pd.DataFrame = field(default_factory=partial(table, "heads"))
    attention: pd.DataFrame = field(default_factory=partial(table, "attention"))
    geometry: pd.DataFrame = field(default_factory=partial(table, "geometry"))
    sites: pd.DataFrame = field(default_factory=partial(table, "sites"))
    comparison: pd.DataFrame = field(default_factory=partial(table, "comparison"))
    settings: Mapping[str, Any] = field(default_factory=dict)
    subjects: tuple[Mapping[str, Any], ...] = ()
    """How each model was read, and where its twins came from."""
    notes: tuple[str, ...] = ()
    """What was left out and why, and anything else to know before reading the verdicts."""
    axes: tuple[str, ...] = ()
    """Columns that, with model and language, tell models apart."""
    lenses: tuple[KeptLens, ...] = ()

    def __repr__(self) -> str:
        sizes = (f"{name}: {len(frame)} rows" for name, frame in self.tables.items() if len(frame))
        return f"Result({', '.join(sizes)})"

    @property
    def verdicts(self) -> pd.DataFrame:
        """A row for each model, counter and target: is it readable, learned and used, and in what
        form is it stored? An empty verdict means that the test cannot tell, and has a `reason`."""
        return verdict_table(self.scores, self.effects, self.models, self.model_key)

    def summary(
        self, *, over: str | Sequence[str] | None = None, digits: int | None = 3
    ) -> pd.DataFrame:
        """The verdicts over seeds, ready for `to_latex` and `to_markdown`.

        Args:
            over: The axes to average over: `seed` and `run` by default. Give "model" where each
                seed has a name of its own.
            digits: The decimals of each "mean ± standard deviation". None gives numbers instead,
                with each deviation in a column of its own.

        Returns:
            A row for each setting, counter and target, with `n` models behind it: their scores,
            each at its own best hook, and how many got each verdict, as in "yes (2), no (1)".
        """
        return summarise(self.verdicts, self.model_key, over, digits)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """By name. `verdicts` is not among them, since it follows from these."""
        return {name: getattr(self, name) for name in SCHEMAS}

    @property
    def model_key(self) -> list[str]:
        return list(dict.fromkeys([*self.axes, "model", "language"]))

    def lens(
        self,
        hook: str | None = None,
        counter: int | None = None,
        *,
        model: str | None = None,
        target: str | None = None,
        kind: str | None = None,
        probe_layers: int | None = None,
        **columns: Any,
    ) -> Lens:
        """One probe as a module, from its hook's activations to values.

        Give only what tells the probes apart. `columns` may be any other naming column of
        `scores`, such as `language` or an axis.
        """
        wanted = {"hook": hook, "counter": counter, "model": model, "target": target, "kind": kind}
        wanted = plain(wanted | {"probe_layers": probe_layers, **columns})
        return find_lens(self.lenses, {name: v for name, v in wanted.items() if v is not None})

    def adding(self, **tables: pd.DataFrame) -> "Result":
        """A copy with more rows, as in `result.adding(effects=intervene(...), heads=heads(...))`.

        Rows go to the model that made them, whatever either calls it. Those of a model that is
        not in this result are refused.
        """
        return replace(self, **{name: self._with_rows(name, rows) for name, rows in tables.items()})

    def with_axes(self, **values: Any) -> "Result":
        """A copy with constant columns, as in `with_axes(width=64)`, by which the report compares
        models after `concat`."""
        values = {name: self._checked_axis(name, plain(value)) for name, value in values.items()}
        filled = {name: frame for name, frame in self.tables.items() if len(frame)}
        return replace(
            self,
            axes=tuple(dict.fromkeys([*self.axes, *values])),
            lenses=tuple(KeptLens({**kept.key, **values}, kept.lens) for kept in self.lenses),
            subjects=tuple(
                {**subject, "axes": {**subject.get("axes", {}), **values}}
                for subject in self.subjects
            ),
            **{name: frame.assign(**values) for name, frame in filled.items()},
        )

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a result folder, whole or not at all. `overwrite` replaces an earlier result."""
        with saving(path, "result", overwrite) as folder:
            self.write_into(folder)

    def write_into(self, folder: Path) -> None:
        store.write(folder, vars(self), self.verdicts)

    def _with_rows(self, name: str, rows: Any) -> pd.DataFrame:
        if name not in SCHEMAS:
            raise InputError(f"a result has no table {name!r}; {suggest(name, SCHEMAS)}")
        if not isinstance(rows, pd.DataFrame):
            raise InputError(f"{name}= takes a table, and was given a {type(rows).__name__}")
        if rows.empty:
            return self.tables[name]
        needed = [column for column, kind in SCHEMAS[name].items() if kind == WHOLE]
        needed += ["model", "language"] if "model" in SCHEMAS[name] else []
        if missing := [column for column in needed if column not in rows]:
            raise InputError(f"this is not a table of {name}: it lacks {', '.join(missing)}")
        try:
            rows = table(name, rows)
        except (ValueError, TypeError) as error:
            raise InputError(f"this is not a table of {name}: {error}") from None
        if "model" in rows:
            rows = labelled_as_in(self.scores, self.model_key, rows)
        return stack(name, [self.tables[name], rows])

    def _checked_axis(self, name: str, value: Any) -> Any:
        is_number = isinstance(value, int | float) and abs(value) < 2**53
        if not (is_number or isinstance(value, str | None)):
            raise InputError(f"with_axes: {name}={value!r:.60} must be one number or one text")
        if name in self.axes and self.scores[name].nunique(dropna=False) > 1:
            raise InputError(
                f"with_axes: {name!r} already tells this result's models apart, and one value "
                "would merge them; choose another name"
            )
        is_taken = name.startswith(COLUMN_FAMILIES) or any(name in s for s in SCHEMAS.values())
        # These describe a model, as an axis does. The seed of the probes stays in `settings`.
        repeats = name in ("language", "task") and set(self.models[name]) == {value}
        if is_taken and not repeats and not (name == "seed" and isinstance(value, int)):
            raise InputError(
                f"with_axes: the tables already have a column {name!r}, which means something "
                f"else; choose another name, such as 'train_{name}'"
            )
        return value


@public
def load_result(path: PathLike) -> Result:
    """Open a result folder of this or any earlier release.

    Args:
        path: The folder, as `Result.save`, `examine(out=...)` or a command wrote it.
    """
    return Result(**store.read(readable(path)))


@public
def concat(results: Iterable[Result]) -> Result:
    """One result from several, with all of their rows, probes and notes.

    Models that share a name are told apart by an axis: `seed`, or `run` if their seeds are equal.

    Args:
        results: Give each its own values with `with_axes`, for the report to compare them by.
    """
    parts = list(results) if isinstance(results, Iterable) else []
    if not parts or not all(isinstance(part, Result) for part in parts):
        raise InputError(f"concat takes a list of one or more results, not {results!r:.60}")
    if _is_ambiguous(parts) and all(part.scores["seed"].nunique() == 1 for part in parts):
        by_seed = [part.with_axes(seed=part.scores["seed"].iloc[0]) for part in parts]
        parts = parts if _is_ambiguous(by_seed) else by_seed
    if _is_ambiguous(parts):
        axis = "run"
        while any(axis in part.axes for part in parts):
            axis += "_"
        parts = [part.with_axes(**{axis: number}) for number, part in enumerate(parts, 1)]
    return _join(parts)


def _join(parts: list[Result]) -> Result:
    axes = tuple(dict.fromkeys(axis for part in parts for axis in part.axes))
    own = [_tables_along(part, axes) for part in parts]
    tables = {name: stack(name, (each[name] for each in own)) for name in SCHEMAS}
    # An axis has one type in every table, whichever of the parts have rows there.
    types = tables["scores"].dtypes[list(axes)].to_dict()
    for name, frame in tables.items():
        if len(frame):
            tables[name] = frame.reindex(columns=[*dict.fromkeys([*frame, *axes])]).astype(types)
    if len(tables["models"]):
        key = [*axes, "model", "language"]
        tables["models"] = tables["models"].drop_duplicates(key, ignore_index=True)
    tables["sites"] = tables["sites"].drop_duplicates(ignore_index=True)
    return Result(
        **tables,
        settings=parts[0].settings if len(parts) == 1 else {"parts": [p.settings for p in parts]},
        subjects=tuple(subject for part in parts for subject in part.subjects),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        axes=axes,
        lenses=tuple(kept for part in parts for kept in part.lenses),
    )


def _tables_along(part: Result, axes: Sequence[str]) -> dict[str, pd.DataFrame]:
    """Every result knows its seed and its task, so where another makes one an axis, it can too."""
    tables = part.tables
    for axis in set(axes) - set(part.model_key):
        source = part.scores if axis in part.scores else part.models
        if axis in source:
            values = source[[*part.model_key, axis]].drop_duplicates()
            for name, frame in tables.items():
                if len(frame) and "model" in frame and axis not in frame:
                    tables[name] = frame.merge(values, how="left")
    return tables


def _is_ambiguous(parts: list[Result]) -> bool:
    """Whether one name would stand for two models, or one probe would have two rows."""
    key = list(dict.fromkeys(column for part in parts for column in part.model_key))
    # Models without a fingerprint may be one or two, so they are kept apart.
    scores = stack(
        "scores",
        (
            part.scores.assign(fingerprint=part.scores["fingerprint"].fillna(f"part {index}"))
            for index, part in enumerate(parts)
        ),
    )
    models = scores[[*key, "fingerprint"]].drop_duplicates()
    return bool(models.duplicated(key).any() or scores.duplicated([*key, *PROBE_KEY]).any())
