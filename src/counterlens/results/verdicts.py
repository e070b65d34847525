"""The table of verdicts: a row for each model, counter and target."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from counterlens.results.format_1 import NO_REASON
from counterlens.results.tables import COUNT, REAL, SCHEMAS, TEXT, VERDICT, typed

MARGIN = 0.02  # by which a probe must beat a baseline
# Added to an error before its logarithm, so that one wrong row in a thousand cannot decide.
ERROR_FLOOR = 0.002
CLEAR_EFFECT = 0.4  # of an edit, from which its failing a test is no evidence against use
FORMS = ("depth", "depth_per_position", "nonzero")  # of a counter, from most to least exact
VERDICTS = ("readable", "learned", "used")
EDITED_TARGETS = ("nonzero", "depth", "top", "distance")
SHOWN = "counter target hook score token_position untrained recognition"
SHOWN_COLUMNS = (*SHOWN.split(), *VERDICTS, "stored_as", "reason")
_EVIDENCE = (
    "counter_name kind probe_layers protocol low high majority untrained_sd twins fingerprint"
)
_TYPES = SCHEMAS["scores"] | {"recognition": REAL, "used": VERDICT, "twins": COUNT, "reason": TEXT}


def best_probe(probes: pd.DataFrame) -> pd.Series:
    """Of some rows of `scores`, the first that did best on the validation strings, never on the
    scored ones. It is a classifier where there is one."""
    probes = _of_deciding_kind(probes)
    return probes.iloc[probes["validation"].fillna(-np.inf).to_numpy().argmax()]


def verdict_table(
    scores: pd.DataFrame, effects: pd.DataFrame, models: pd.DataFrame, model_key: Sequence[str]
) -> pd.DataFrame:
    """`model_key` is the columns that tell one model from another."""
    key = [*model_key, "counter", "target"]
    tests, recognition = _grouped(effects, key), _grouped(models, model_key)
    rows = []
    asked = scores[~scores["rival"].fillna(False)]
    for (*names, _), probes in _grouped(asked, [*key, "protocol"]).items():
        model = recognition.get(tuple(names[:-2]))
        rate = np.nan if model is None else model["recognition"].iloc[0]
        rows.append(_verdict(probes, tests.get(tuple(names))) | {"recognition": rate})
    front = ["model", "language", *model_key]
    columns = list(dict.fromkeys([*front, *SHOWN_COLUMNS, *_EVIDENCE.split()]))
    types = {name: _TYPES.get(name, str(scores.dtypes.get(name))) for name in columns}
    return typed(pd.DataFrame(rows, columns=columns), types)


def _verdict(probes: pd.DataFrame, tests: pd.DataFrame | None) -> dict[str, Any]:
    best = best_probe(probes)
    learned, why_not_learned = _learned(_of_deciding_kind(probes), best)
    used, why_not_used = _used(best["target"], tests)
    stored_as, why_no_form = _stored_as(probes, best)
    reasons = [best["reason"] if pd.isna(best["readable"]) else "", why_not_learned]
    reasons += [why_not_used, why_no_form]
    reason = " ".join(dict.fromkeys(text for text in reasons if isinstance(text, str) and text))
    found = {"learned": learned, "used": used, "stored_as": stored_as, "reason": reason or None}
    return best.to_dict() | found


def _learned(probes: pd.DataFrame, best: pd.Series) -> tuple[Any, Any]:
    """Yes if any hook says so: the chance of a false yes was shared out among them."""
    if pd.isna(best["fitted_strings"]):
        return _learned_in_format_1(probes, best)
    if _is_true(best["readable"]) and probes["learned"].any():
        return True, ""
    return best["learned"], best["reason"] if pd.isna(best["learned"]) else ""


def _learned_in_format_1(probes: pd.DataFrame, best: pd.Series) -> tuple[Any, Any]:
    """The verdict as it was stored: one twin, at the best hook alone."""
    twins_best = probes["untrained"][probes["hook"] == best["hook"]].max()
    if _is_true(best["learned"]) and best["score"] - twins_best <= MARGIN:
        return None, "The one twin catches up with a probe of another size; run it again."
    return best["learned"], best["reason"] if pd.isna(best["learned"]) else ""


def _used(target: str, tests: pd.DataFrame | None) -> tuple[bool | None, str]:
    """Yes if any edit at any hook says so; empty if none can tell."""
    if target not in EDITED_TARGETS:
        return None, f"No causal test edits {target}; they edit {', '.join(EDITED_TARGETS)}."
    if tests is None:
        return None, "No causal test was run; examine runs them, or add intervene's table."
    if tests["used"].any():
        return True, ""
    deciding = tests[
        tests["method"] == ("steer" if (tests["method"] == "steer").any() else "erase")
    ]
    deciding = tests if deciding.empty else deciding
    # A clear effect that one hook cannot judge outweighs the lack of one at the others. Results of
    # format 1 keep the verdict that they had.
    undecided = deciding[deciding["used"].isna()]
    open_question = (undecided["low"] > CLEAR_EFFECT).any() and (
        undecided["reason"] != NO_REASON
    ).all()
    if tests["used"].notna().any() and not open_question:
        return False, ""
    # The hook with the largest effect has the reason that matters; of equals, the last.
    return None, undecided.sort_values("low", na_position="first", kind="stable")["reason"].iloc[-1]


def _stored_as(probes: pd.DataFrame, best: pd.Series) -> tuple[str | None, str]:
    if best["target"] not in FORMS or best["protocol"] != "strict":
        return None, ""
    if pd.isna(best["fitted_strings"]):
        return None, "This result is older than stored_as; run it again."
    # A hook at which the depth is read in some other form outranks one that has only the zero test.
    ranked = (*FORMS[:-1], "other", FORMS[-1])
    if found := [form for form in ranked if (probes["stored_as"] == form).any()]:
        return found[0], ""
    if _is_true(best["readable"]):
        return "other", ""
    if pd.isna(best["readable"]):
        return None, ""
    return None, "No form of the counter was found; other hooks or larger probes may find one."


def _of_deciding_kind(probes: pd.DataFrame) -> pd.DataFrame:
    classifiers = probes[probes["kind"] == "classify"]
    return classifiers if len(classifiers) else probes


def _is_true(verdict: Any) -> bool:
    return bool(pd.notna(verdict) and verdict)


def _grouped(frame: pd.DataFrame, key: Sequence[str]) -> dict[tuple[str, ...], pd.DataFrame]:
    """By the key's values as text, since an axis may be empty, and NaN equals nothing."""
    if frame.empty:
        return {}
    texts = [frame[name].astype(object).where(frame[name].notna(), "").map(str) for name in key]
    return dict(iter(frame.groupby(texts, sort=False)))
