"""Where a depth probe fails, and whether it holds on longer or deeper strings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from counterlens.analysis.inputs import prepare
from counterlens.analysis.probe import Strings, probe
from counterlens.exceptions import InputError
from counterlens.languages.language import Language
from counterlens.results.result import Result
from counterlens.subjects.subject import reader_for


@dataclass(frozen=True, eq=False)
class Errors:
    """Tables for each counter's best hook. `score` is the probe's accuracy, `error` is the rest,
    and `model_accuracy` is the model's own on the same positions."""

    result: Result

    @property
    def overall(self) -> pd.DataFrame:
        return self._by("all").drop(columns="all")

    @property
    def by_depth(self) -> pd.DataFrame:
        return self._by("depth")

    @property
    def by_position(self) -> pd.DataFrame:
        return self._by("position")

    @property
    def by_length(self) -> pd.DataFrame:
        return self._by("length")

    @property
    def by_change(self) -> pd.DataFrame:
        """Tokens that changed the counter apart from those that did not."""
        return self._by("changed").astype({"changed": bool})

    @property
    def confusion(self) -> pd.DataFrame:
        """Rows by counter and true depth, with a column for each depth decoded."""
        return self.result.confusion.pivot_table(
            "rows", ["counter", "depth"], "decoded", aggfunc="sum", fill_value=0
        )

    @property
    def worst(self) -> pd.DataFrame:
        """Strings with their true and decoded depths, most mistakes first."""
        examples = self.result.examples.merge(self.overall[["counter", "hook"]])
        return examples.drop(columns="rank").sort_values(
            "mistakes", ascending=False, kind="stable", ignore_index=True
        )

    def _by(self, name: str) -> pd.DataFrame:
        rows = self.result.breakdown[self.result.breakdown.by == name]
        rows = rows.drop(columns="by").rename(columns={"value": name})
        return rows.assign(error=1 - rows.score).reset_index(drop=True)


def errors(
    model: Any,
    language: Language,
    strings: Strings = None,
    *,
    fit_max_length: int | None = None,
    fit_max_depth: int | None = None,
    **options: Any,
) -> Errors:
    """Fit a depth classifier and tabulate its mistakes. It takes `probe`'s options.

    With `fit_max_length` or `fit_max_depth`, it is fitted on the strings within the bound and
    scored on all the others; with `test_strings`, on those.
    """
    if fixed := {"targets", "kinds", "protocol"} & set(options):
        raise InputError(f"errors classifies depth under the strict protocol: drop {min(fixed)}=")
    if fit_max_length is not None or fit_max_depth is not None:
        if "test_strings" in options:
            raise InputError("give either test_strings or a bound to fit within, not both")
        corpus = prepare(language, strings, options.get("seed", 0), [reader_for(model, language)])
        depths = corpus.max_depths(language.trace(corpus).counters)
        within = np.ones(len(corpus), dtype=bool)
        for sizes, bound in ((corpus.lengths, fit_max_length), (depths, fit_max_depth)):
            within &= True if bound is None else sizes <= bound
        if within.all() or not within.any():
            raise InputError(
                f"{'every' if within.any() else 'no'} string is within the bound: their lengths "
                f"run from {corpus.lengths.min()} to {corpus.lengths.max()}, and their greatest "
                f"depths from {depths.min()} to {depths.max()}"
            )
        strings = corpus.select(np.flatnonzero(within)).strings()
        options["test_strings"] = corpus.select(np.flatnonzero(~within)).strings()
    options.setdefault("baselines", ("majority", "token_position", "untrained"))
    return Errors(probe(model, language, strings, **options))
