"""The columns of each table of a result. docs/formats.md says what they mean."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

TEXT, WHOLE, REAL, VERDICT = "str", "int64", "float64", "boolean"
COUNT = "Int64"  # a whole number that may be unknown


def _columns(kind: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), kind)


_MODEL = _columns(TEXT, "model language")
_COUNTER = _MODEL | {"hook": TEXT, "counter": WHOLE}
_PROBE = _COUNTER | _columns(TEXT, "target kind") | {"probe_layers": WHOLE, "protocol": TEXT}
_DECODED = _MODEL | _columns(TEXT, "protocol hook") | _columns(WHOLE, "counter")
_SCORED = _DECODED | {"probe_layers": WHOLE, "scored_on": TEXT}
_OF_MODELS: dict[str, dict[str, str]] = {
    "scores": _PROBE
    | {"recipe": TEXT, "seed": WHOLE}
    | _columns(REAL, "score low high new_prefix control selectivity")
    | _columns(REAL, "majority token_position untrained")
    | _columns(VERDICT, "readable learned")
    | {"rows": WHOLE}
    | _columns(REAL, "validation r2 r2_token_position untrained_sd")
    | _columns(COUNT, "twins fitted_strings")
    | _columns(TEXT, "stored_as reason counter_name")
    | {"rival": VERDICT},
    "models": _MODEL
    | _columns(TEXT, "source task")
    | {"recognition": REAL, "strings": COUNT, "recognition_seen": REAL, "strings_seen": COUNT}
    | {"falls_short": VERDICT, "recognition_longer": REAL, "strings_longer": COUNT}
    | {"unseen": VERDICT, "causal": VERDICT}
    | _columns(TEXT, "likely_cause twins_from"),
    "curves": _PROBE
    | {"fitted_strings": WHOLE}
    | _columns(REAL, "score validation untrained untrained_sd")
    | {"twins": COUNT},
    "breakdown": _SCORED
    | {"by": TEXT, "value": WHOLE, "rows": WHOLE}
    | _columns(REAL, "score majority token_position untrained model_accuracy")
    | {"fit_limit": COUNT},
    "confusion": _SCORED | _columns(WHOLE, "depth decoded rows"),
    "examples": _DECODED
    | _columns(TEXT, "string depth decoded")
    | _columns(WHOLE, "mistakes rank")
    | {"probe_layers": COUNT},
    "effects": _COUNTER
    | _columns(TEXT, "target method")
    | _columns(REAL, "effect low high placebo spill")
    | {"used": VERDICT, "rows": WHOLE, "natural_change": REAL, "reason": TEXT},
    "heads": _MODEL
    | _columns(WHOLE, "counter layer head")
    | _columns(REAL, "writes uniformity probe_drop output_drop")
    | {"counts": VERDICT}
    | _columns(REAL, "top_attention top_mask_drop random_mask_drop"),
    "attention": _MODEL | _columns(WHOLE, "layer head") | _columns(TEXT, "string percent"),
    "geometry": _COUNTER
    | _columns(WHOLE, "depth position rows")
    | _columns(REAL, "pc1 pc2 pc1_share pc2_share"),
    "sites": _MODEL | {"counter": WHOLE} | _columns(TEXT, "form hook coordinates"),
}
SCHEMAS: dict[str, dict[str, str]] = {
    **{name: columns | {"fingerprint": TEXT} for name, columns in _OF_MODELS.items()},
    "comparison": {"language": TEXT, "probe_layers": WHOLE}
    | _columns(REAL, "published reproduced strict")
    | _columns(REAL, "published_control reproduced_control strict_control")
    | _columns(REAL, "majority token_position untrained"),
}
# Tables have further columns whose names start so: one for each symbol, or each class of answer.
COLUMN_FAMILIES = ("adds ", "recall_")
PROBE_KEY = ("hook", "counter", "target", "kind", "probe_layers", "protocol", "recipe")


def table(name: str, records: Iterable[Mapping[str, Any]] | pd.DataFrame = ()) -> pd.DataFrame:
    """Records as the table `name`: its own columns first and typed, then any others."""
    frame = pd.DataFrame(records).reset_index(drop=True)
    return typed(frame, SCHEMAS[name])


def typed(frame: pd.DataFrame, schema: Mapping[str, str]) -> pd.DataFrame:
    columns = {}
    for name, values in frame.reindex(columns=list(dict.fromkeys([*schema, *frame]))).items():
        kind = schema.get(name)
        if kind is None or values.dtype == kind != TEXT:
            columns[name] = values
        else:
            # Before version 3, pandas would turn a missing text into "nan".
            columns[name] = values.astype(kind).where(values.notna())
    return pd.DataFrame(columns)


def stack(name: str, frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    filled = [frame for frame in frames if len(frame)]
    if not filled:
        return table(name)
    stacked = pd.concat(filled, ignore_index=True)
    # A true-or-false axis that some frames lack comes out untyped, and would be saved as text.
    for column in stacked.columns.difference(SCHEMAS[name]):
        if pd.api.types.infer_dtype(stacked[column]) == "boolean":
            stacked[column] = stacked[column].astype(VERDICT if stacked[column].hasnans else bool)
    return table(name, stacked)
