"""The rows of the other tables that stand behind a row of verdicts. No verdict is made here."""

import pandas as pd

from counterlens.plots.view import View, matching
from counterlens.plots.wording import Row
from counterlens.results.verdicts import best_probe


def probes(view: View, verdict: Row) -> pd.DataFrame:
    return view.about("scores", verdict, "counter", "target", "kind", "protocol")


def learned_at(view: View, verdict: Row) -> Row:
    """The best probe of those that say `learned`, or else the verdict's own."""
    if pd.isna(verdict["learned"]) or not verdict["learned"]:
        return verdict
    return best_probe(matching(probes(view, verdict), {"learned": True})).to_dict()


def learning_curve(view: View, probe: Row) -> pd.DataFrame:
    names = ("counter", "target", "kind", "protocol", "hook", "probe_layers")
    return view.about("curves", probe, *names).drop_duplicates("fitted_strings")


def stored_at(view: View, verdict: Row) -> str:
    """The best hook of those that hold the form in `stored_as`, or else the verdict's own."""
    holding = matching(probes(view, verdict), {"stored_as": verdict["stored_as"]})
    found = pd.notna(verdict["stored_as"]) and len(holding)
    return best_probe(holding)["hook"] if found else verdict["hook"]
