"""The dashboard: a result's page, to write to a file or to show in a notebook."""

import html
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from counterlens.exceptions import InputError
from counterlens.folders import PathLike, write_report
from counterlens.plots.page import render
from counterlens.plots.wording import listed
from counterlens.results.result import Result

_EFFECT_COLUMNS = ("model", "hook", "target", "method", "effect", "placebo", "used")


@dataclass(frozen=True, repr=False)
class Dashboard:
    """A result's report. As the last line of a notebook's cell, it shows itself."""

    result: Result

    def html(self) -> str:
        """The whole page. It needs no other file and no network."""
        return render(self.result)

    def write(self, path: PathLike, overwrite: bool = False) -> Path:
        """Write the page, whole or not at all, and return its path.

        An earlier report is replaced, and any other file only with `overwrite`. A table or a model
        that counterlens saved is never replaced, nor is a write-protected file.
        """
        return write_report(path, self.html(), overwrite)

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and its copy of plotly apart from the notebook's.
        return (
            f'<iframe title="counterlens report" srcdoc="{html.escape(self.html())}" '
            'style="width:100%;height:800px;border:0"></iframe>'
        )

    def __repr__(self) -> str:
        return f"<Dashboard of {len(self.result.scores)} probes; .write(path) saves it>"


def dashboard(result: Result, effects: pd.DataFrame | None = None) -> Dashboard:
    """The report of a result, as one page that needs no network.

    Args:
        result: From `examine`, `probe`, `compare`, `concat` or `load_result`.
        effects: The table from `intervene`, for a result that has none of its own.

    Returns:
        A Dashboard, whose `write` saves the page.
    """
    if not isinstance(result, Result):
        raise InputError(
            f"dashboard takes a Result, from examine, probe or load_result, and was given a "
            f"{type(result).__name__}"
        )
    if effects is None:
        return Dashboard(result)
    if missing := [name for name in _EFFECT_COLUMNS if name not in getattr(effects, "columns", ())]:
        raise InputError(f"effects= takes the table from intervene; this lacks {listed(missing)}")
    return Dashboard(result.adding(effects=effects))
