"""One row for each model and counter: its best probe, and the three verdicts."""

from typing import Any

import numpy as np
import pandas as pd

from counterlens.results.result import Result
from counterlens.results.tables import MARGIN


def headlines(result: Result) -> pd.DataFrame:
    """The row of `scores` that did best on the inner validation split, never on the scored rows.

    It is a depth probe where there is one, and a classifier where there is one. `recognition` is
    the model's own; `used`, `used_nonzero` and `used_hooks` sum up its causal tests.
    `untrained_best` is the twin's best score at that hook, with a probe of any size.
    """
    key = result.model_key
    rows, twins = [], []
    for _, probes in result.scores.groupby([*key, "protocol", "counter"], sort=False, dropna=False):
        for column, preferred in (("target", "depth"), ("kind", "classify")):
            present = probes[column].tolist()
            probes = probes[probes[column] == (preferred if preferred in present else present[0])]
        rows.append(probes.index[probes.validation.fillna(-np.inf).to_numpy().argmax()])
        twins.append(probes.untrained[probes.hook == probes.hook[rows[-1]]].max())
    best = result.scores.loc[rows].reset_index(drop=True).assign(untrained_best=twins)
    # The model had its pick of sizes, so a lead that the twin's own pick would undo shows nothing.
    caught_up = best.learned.fillna(False) & (best.score - best.untrained_best <= MARGIN)
    best.loc[caught_up, "learned"] = pd.NA
    if len(result.models):
        best = best.merge(result.models[[*key, "recognition"]], on=key, how="left")
    if len(result.effects):
        groups = result.effects.groupby([*key, "counter"], sort=False, dropna=False)
        uses = [
            dict(zip([*key, "counter"], names, strict=True)) | _uses(tests)
            for names, tests in groups
        ]
        best = best.merge(pd.DataFrame(uses), on=[*key, "counter"], how="left")
    added = ["recognition", "used", "used_nonzero", "used_hooks"]
    best = best.reindex(columns=list(dict.fromkeys([*best.columns, *added])))
    best["used_hooks"] = best.used_hooks.astype(str).fillna("")
    return best.astype({"used": "boolean", "used_nonzero": "boolean"})


def _uses(tests: pd.DataFrame) -> dict[str, Any]:
    """Used if any test says so; empty if no test can tell."""
    decided = tests[tests.used.notna()]
    depth, nonzero = (decided[decided.target == target] for target in ("depth", "nonzero"))
    return {
        "used": bool(depth.used.any()) if len(depth) else None,
        "used_nonzero": bool(nonzero.used.any()) if len(nonzero) else None,
        "used_hooks": ", ".join(depth.hook[depth.used.astype(bool)].unique()),
    }
