"""The tables of a result, and CSV that is safe to open as a spreadsheet."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

MARGIN = 0.02  # by which a probe must beat a baseline for a verdict

_TEXT, _WHOLE, _REAL, _VERDICT = "str", "int64", "float64", "boolean"


def _columns(kind: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), kind)


_MODEL = _columns(_TEXT, "model language")
_PROBE = _MODEL | _columns(_TEXT, "protocol hook") | _columns(_WHOLE, "counter")
_SCORED = _PROBE | _columns(_WHOLE, "probe_layers") | _columns(_TEXT, "scored_on")
SCHEMAS: dict[str, dict[str, str]] = {
    "scores": _MODEL
    | {"hook": _TEXT, "counter": _WHOLE, "target": _TEXT, "kind": _TEXT, "probe_layers": _WHOLE}
    | {"protocol": _TEXT, "recipe": _TEXT, "seed": _WHOLE}
    | _columns(_REAL, "score low high new_prefix control selectivity")
    | _columns(_REAL, "majority token_position untrained")
    | _columns(_VERDICT, "readable learned")
    | _columns(_WHOLE, "rows")
    | _columns(_REAL, "validation r2 r2_token_position"),
    "models": _MODEL
    | _columns(_TEXT, "source task")
    | {"recognition": _REAL, "strings": "Int64", "recognition_seen": _REAL}
    | {"strings_seen": "Int64", "falls_short": _VERDICT},
    "breakdown": _SCORED
    | {"by": _TEXT, "value": _WHOLE, "rows": _WHOLE}
    | _columns(_REAL, "score majority token_position untrained model_accuracy"),
    "confusion": _SCORED | _columns(_WHOLE, "depth decoded rows"),
    "examples": _PROBE
    | _columns(_TEXT, "string depth decoded")
    | _columns(_WHOLE, "mistakes rank"),
}
# A spreadsheet takes a cell that starts so for a formula. The quote is escaped to be reversible.
_NEEDS_QUOTE = r"^(?=\s*[=+\-@]|['\t\r])"


def table(name: str, records: Iterable[Mapping[str, Any]] | pd.DataFrame = ()) -> pd.DataFrame:
    """Records as the table `name`: its own columns first and typed, then any others."""
    frame = pd.DataFrame(records)
    schema = SCHEMAS[name]
    return frame.reindex(columns=list(dict.fromkeys([*schema, *frame.columns]))).astype(schema)


def stack(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    given = list(frames)
    stacked = pd.concat([frame for frame in given if len(frame)] or given[:1], ignore_index=True)
    # A column that some frames lack comes out untyped, and would be saved as text.
    untyped = [name for name, dtype in stacked.dtypes.items() if dtype == "object"]
    return stacked.assign(**{name: stacked[name].convert_dtypes() for name in untyped})


def to_csv(frame: pd.DataFrame) -> str:
    return _on_text(frame, _NEEDS_QUOTE, "'").to_csv(index=False, lineterminator="\r\n")


def read_csv(path: Path, dtypes: Mapping[str, str]) -> pd.DataFrame:
    """The inverse of `to_csv`. Types are given, so that a model named 007 or NA keeps its name."""
    frame = pd.read_csv(
        path,
        dtype=dict(dtypes),
        usecols=list(dtypes),
        keep_default_na=False,
        na_values=[""],
    )
    return _on_text(frame, "^'", "")


def _on_text(frame: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    text = [name for name, dtype in frame.dtypes.items() if pd.api.types.is_string_dtype(dtype)]
    return frame.replace(dict.fromkeys(text, pattern), replacement, regex=True) if text else frame
