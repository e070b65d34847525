"""The table on the first screen: each verdict, with the evidence for it beneath."""

import pandas as pd

from counterlens.plots import evidence
from counterlens.plots.headline import verdicts_in_words
from counterlens.plots.listings import Entry, Listing, ListingRow
from counterlens.plots.sweep import setting_name
from counterlens.plots.view import View, groups, matching
from counterlens.plots.wording import (
    PUBLISHED,
    STORED,
    UNITS,
    Row,
    counted,
    listed,
    number,
    percent,
    probe_name,
    target_name,
    twins_score,
)
from counterlens.results.summary import CANNOT_TELL, verdict_word
from counterlens.results.verdicts import FORMS, VERDICTS, best_probe
from counterlens.subjects.backend.names import short_name

_COLUMNS = {
    "Finding": "In what form is the counter stored?",
    "Readable": "Does a probe beat token and position alone?",
    "Learned": "Is it easier to read than in the same model untrained?",
    "Used": "Does the output follow when it is edited?",
    "Recognition": "Strings that the model gets wholly right",
}
_NO_FORM = "Cannot tell in what form."
_FALLS_SHORT = "falls short"


def findings(view: View) -> Listing:
    if view.has_many_models:
        return Listing("verdicts", {"Setting": ""} | _COLUMNS, _by_setting(view))
    rows = []
    for chosen in view.selections(view.verdicts, "model", *view.repeats, "counter", "target"):
        [row] = chosen.rows.to_dict("records")
        entries = [
            _name(view, row["model"], view.describe(row), row),
            _finding(view, row),
            _verdict(row["readable"], _readable(view, row)),
            _verdict(row["learned"], _learned(view, row)),
            _verdict(row["used"], _used(view, row)),
            _recognition(view, row),
        ]
        rows.append(ListingRow(view.tags(chosen.key), entries, _reasons(chosen.rows)))
    return Listing("verdicts", {"Model": ""} | _COLUMNS, rows)


def _reasons(verdicts: pd.DataFrame) -> list[str]:
    return list(verdicts["reason"].dropna().unique())


def _name(view: View, name: str, about: list[str], row: Row) -> Entry:
    if set(view.verdicts["target"]) != {"depth"}:
        about = [*about, target_name(row["target"])]
    warnings = [PUBLISHED] if row["protocol"] == "published" else []
    return Entry(
        name,
        "name setting" if view.has_many_models else "name",
        [" · ".join(about)],
        warnings,
        view.colours[row["model"]],
    )


def _verdict(verdict: bool | None, below: list[str]) -> Entry:
    word = verdict_word(verdict)
    return Entry(word, f"verdict {'unknown' if word == CANNOT_TELL else word}", below)


def _is(verdict: bool | None, wanted: bool) -> bool:
    return pd.notna(verdict) and verdict == wanted


def _finding(view: View, row: Row) -> Entry:
    if row["target"] not in FORMS:
        return Entry(verdicts_in_words(row), "finding")
    if pd.isna(form := row["stored_as"]):
        return Entry(_NO_FORM, "finding")
    hook = evidence.stored_at(view, row)
    there = view.about("scores", row | {"hook": hook}, "counter", "protocol", "hook")
    r2 = there.groupby("target")["r2"].first().dropna()
    below = [f"R² {number(r2[form], 2)} at {short_name(hook)}"] if form in r2 else []
    # Beside it goes the form that a reader would ask about next.
    rival = "depth_per_position" if form == "depth" else "depth"
    if rival in r2 and (form != "depth" or r2[rival] > r2[form] + 0.005):
        below.append(f"R² {number(r2[rival], 2)} for {STORED[rival]}")
    return Entry(f"Stores {STORED[form]}.", "finding", below)


def _readable(view: View, row: Row) -> list[str]:
    size = "" if row["probe_layers"] == 1 else f", {probe_name(row['probe_layers'])}"
    below = [f"{UNITS[row['kind']]} {number(row['score'])} at {short_name(row['hook'])}{size}"]
    if pd.notna(row["token_position"]):
        below.append(f"token and position {number(row['token_position'])}")
    if not row["majority"] <= row["token_position"] and pd.notna(row["majority"]):
        below.append(f"majority {number(row['majority'])}")
    if size and _is(row["readable"], True):
        # A large probe can work a counter out for itself, so say when only a large one reads it.
        linear = matching(evidence.probes(view, row), {"probe_layers": 1})
        if len(linear) and not linear["readable"].fillna(True).any():
            below.append(f"no linear probe reads it: {number(best_probe(linear)['score'])}")
    return below


def _learned(view: View, row: Row) -> list[str]:
    probe = evidence.learned_at(view, row)
    if pd.isna(probe["untrained"]):
        return []
    below, in_full = [], ""
    if (probe["hook"], probe["probe_layers"]) != (row["hook"], row["probe_layers"]):
        size = f", {probe_name(probe['probe_layers'])}"
        size *= probe["probe_layers"] != row["probe_layers"]
        below.append(f"at {short_name(probe['hook'])}{size}, not where it reads best:")
    if len(curve := evidence.learning_curve(view, probe)) > 1:
        first, in_full = curve.iloc[0], "in full: "
        few = counted(first["fitted_strings"], "string")
        below.append(f"on {few}: {number(first['score'])}, twins {number(first['untrained'])}")
    twins = "one twin" if _is(probe["twins"] == 1, True) else "twins"
    return [*below, f"{in_full}{number(probe['score'])}, {twins} {twins_score(probe)}"]


def _used(view: View, row: Row) -> list[str]:
    edits, below = view.about("effects", row, "counter"), []
    if pd.notna(row["used"]):
        # Only edits that gave this verdict are evidence for it.
        own = matching(edits, {"target": row["target"], "used": row["used"]})
        edit = own.sort_values("effect", ascending=False, kind="stable").iloc[0]
        others = own["hook"].nunique() - 1
        where = f"at {short_name(edit['hook'])}"
        if others:
            where = f"{where} and {others} more" if row["used"] else f"at most, {where}"
        below = [
            f"effect {number(edit['effect'], 2)}, placebo {number(edit['placebo'], 2)}",
            where + ("" if edit["method"] == "steer" else f", by {edit['method']}"),
        ]
        if pd.isna(edit["effect"]):  # the verdict was clear before any edit
            below = _reasons(own)
    zero_test = matching(edits, {"target": "nonzero", "used": True})
    if row["target"] == "depth" and not _is(row["used"], True) and len(zero_test):
        below.append("It does use whether depth is above zero.")
    return below


def _recognition(view: View, row: Row) -> Entry:
    rates = []
    for model in view.about("models", row).head(1).to_dict("records"):
        kinds = {
            "": "unseen strings" if _is(model["unseen"], True) else "strings",
            "_longer": "strings longer than any trained on",
            **({"_seen": "training strings"} if pd.isna(model["recognition"]) else {}),
        }
        rates = [
            (percent(rate), f"of {model[f'strings{ending}']:,} {kind}")
            for ending, kind in kinds.items()
            if pd.notna(rate := model[f"recognition{ending}"])
        ]
    (first, basis), *others = rates or [("not measured", "")]
    warnings = [_FALLS_SHORT] if view.falls_short(row) else []
    return Entry(first, "rate", [basis, *map(" ".join, others)], warnings)


def _by_setting(view: View) -> list[ListingRow]:
    """A row for each setting, counter and target, whose verdicts count seeds."""
    rows = []
    for chosen in view.selections(view.verdicts, "model", "counter", "target", "kind"):
        key, seeds = chosen.key, chosen.rows
        means, scores = seeds[["score", "token_position", "untrained"]].mean(), seeds["score"]
        spread = [f"from {number(scores.min())} to {number(scores.max())}"] * (len(seeds) > 1)
        below = {
            "readable": [
                f"{UNITS[key['kind']]} {number(means['score'])}",
                *spread,
                f"token and position {number(means['token_position'])}",
            ],
            "learned": [f"{number(means['score'])}, twins {number(means['untrained'])}"],
        }
        about = view.describe({"language": key["language"], "counter": key["counter"]})
        entries = [
            _name(view, setting_name(view, key), about, key),
            _forms_of_seeds(seeds),
            *(_count_of_seeds(seeds[name], below.get(name, [])) for name in VERDICTS),
            _recognition_of_seeds(view, seeds),
        ]
        rows.append(ListingRow(view.tags(key), entries, _reasons(seeds)))
    return rows


def _forms_of_seeds(seeds: pd.DataFrame) -> Entry:
    forms = [
        STORED[key["stored_as"]]
        + ("" if len(own) == len(seeds) else f" in {len(own)} of {len(seeds)} seeds")
        for key, own in groups(seeds.dropna(subset="stored_as"), ["stored_as"])
    ]
    text = f"Stores {listed(forms)}." if forms else _NO_FORM
    return Entry(text if seeds["target"].iloc[0] in FORMS else "–", "finding")


def _count_of_seeds(verdicts: pd.Series, below: list[str]) -> Entry:
    known = verdicts.dropna()
    if known.empty:
        return _verdict(None, below)
    unknown = len(verdicts) - len(known)
    style = "mixed" if unknown or 0 < known.sum() < len(known) else verdict_word(known.all())
    doubt = [f"{CANNOT_TELL} for {unknown} more"] if unknown else []
    return Entry(
        f"{known.sum()} of {counted(len(known), 'seed')}", f"verdict {style}", doubt + below
    )


def _recognition_of_seeds(view: View, seeds: pd.DataFrame) -> Entry:
    short = sum(view.falls_short(row) for row in seeds.to_dict("records"))
    warnings = [f"{_FALLS_SHORT}: {counted(short, 'seed')}"] if short else []
    rates = seeds["recognition"].dropna()
    if rates.empty:
        return Entry("not measured", "rate", warnings=warnings)
    lowest = [f"lowest {percent(rates.min())}"] if len(rates) > 1 else []
    return Entry(percent(rates.mean()), "rate", lowest, warnings)
