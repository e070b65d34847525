"""The verdicts of several seeds as one small table, for a paper."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from counterlens.exceptions import InputError, suggest
from counterlens.results.verdicts import VERDICTS

REPEATS = ("seed", "run")  # the axes along which one experiment is repeated; `concat` adds them
CANNOT_TELL = "cannot tell"
FORM_NAMES = {
    "depth": "depth",
    "depth_per_position": "depth ÷ position",
    "nonzero": "above zero",
    "other": "other",
}
_MEASURES = {
    "score": "score",
    "token_position": "token and position",
    "untrained": "untrained",
    "recognition": "recognition",
}


def summarise(
    verdicts: pd.DataFrame,
    model_key: Sequence[str],
    over: str | Sequence[str] | None,
    digits: int | None,
) -> pd.DataFrame:
    """`Result.summary`, which describes the arguments."""
    pooled = REPEATS if over is None else [over] if isinstance(over, str) else over
    for name in () if over is None else pooled:
        if name not in model_key:
            raise InputError(f"summary: no axis is called {name!r}; {suggest(name, model_key)}")
    if digits is not None and not (pd.api.types.is_integer(digits) and digits >= 0):
        raise InputError(f"summary: digits={digits!r} must be a whole number from 0, or None")

    key = [name for name in dict.fromkeys(["model", "language", *model_key]) if name not in pooled]
    key += ["counter", "target"]
    # A column that could say only "depth" is left out.
    implied = {"counter": verdicts["counter_name"], "target": verdicts["target"]}
    unsaid = [name for name, values in implied.items() if (values == "depth").all()]
    # Accuracy and R², or two protocols, are never averaged together.
    key += [name for name in ("kind", "protocol") if verdicts[name].nunique() > 1]
    rows = []
    for _, seeds in verdicts.groupby(key, sort=False, dropna=False):
        first = seeds.iloc[0]
        row = {name.replace("_", " "): _label(first, name) for name in key if name not in unsaid}
        row["n"] = len(seeds)
        for column, name in _MEASURES.items():
            row |= _mean_and_spread(name, seeds[column], digits)
        row |= {name: count_each(map(verdict_word, seeds[name])) for name in VERDICTS}
        forms = seeds["stored_as"].map(FORM_NAMES)
        rows.append(row | {"stored as": count_each(forms.fillna("–")) if forms.count() else "–"})
    return pd.DataFrame(rows)


def verdict_word(verdict: Any) -> str:
    return CANNOT_TELL if pd.isna(verdict) else "yes" if verdict else "no"


def count_each(words: Iterable[str]) -> str:
    """As in "yes (2), no (1)", the commonest first."""
    counts = pd.Series(list(words)).value_counts()
    return ", ".join(f"{word} ({count})" for word, count in counts.items())


def _label(row: pd.Series, column: str) -> Any:
    value = row[column]
    if column == "counter" and pd.notna(row["counter_name"]):
        value = row["counter_name"]
    if column == "target":
        value = FORM_NAMES.get(value, value)
    if pd.isna(value):
        return "default"
    # LaTeX would stop at an underscore, and would print a float with six decimals.
    if isinstance(value, float):
        return f"{value:.12g}"
    return value.replace("_", " ") if isinstance(value, str) else value


def _mean_and_spread(name: str, values: pd.Series, digits: int | None) -> dict[str, Any]:
    mean, spread = values.mean(), values.std()
    if digits is None:
        return {name: mean, f"{name} sd": spread}
    parts = (f"{value:z.{digits}f}" for value in (mean, spread) if pd.notna(value))
    return {name: " ± ".join(parts) or "–"}
