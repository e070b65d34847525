"""The table on the first screen: each verdict, with the evidence for it beneath."""

import pandas as pd

from counterlens.plots import evidence
from counterlens.plots.headline import verdicts_in_words
from counterlens.plots.listings import Entry, Listing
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
    with_interval,
)
from counterlens.results.summary import CANNOT_TELL, verdict_word
from counterlens.results.verdicts import VERDICTS, best_probe
from counterlens.subjects.backend.names import short_name

_COLUMNS = {
    "Finding": "In what form is the counter stored?",
    "Readable": "Does a probe beat token and position alone?",
    "Learned": "Is it easier to read than in the same model untrained?",
    "Used": "Does the output follow when it is edited?",
    "Recognition": "Strings that the model gets wholly right",
}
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
        rows.append((view.tags(chosen.key), entries))
    return Listing("verdicts", {"Model": ""} | _COLUMNS, rows)


def _name(view: View, name: str, about: list[str], row: Row) -> Entry:
    if set(view.verdicts["target"]) != {"depth"}:
        about = [*about, target_name(row["target"])]
    warnings = [PUBLISHED] if row["protocol"] == "published" else []
    return Entry(name, "name", [" · ".join(about)], warnings, view.colours[row["model"]])


def _verdict(verdict: bool | None, below: list[str]) -> Entry:
    word = verdict_word(verdict)
    return Entry(word, f"verdict {'unknown' if word == CANNOT_TELL else word}", below)


def _is(verdict: bool | None, wanted: bool) -> bool:
    return pd.notna(verdict) and verdict == wanted


def _finding(view: View, row: Row) -> Entry:
    reason = [row["reason"]] if pd.notna(row["reason"]) else []
    if pd.isna(row["stored_as"]):
        words = verdicts_in_words(row)
        return Entry(f"{words[0].upper()}{words[1:]}.", "finding", reason)
    hook = evidence.stored_at(view, row)
    lines = view.about("scores", row | {"hook": hook}, "counter", "protocol", "hook")
    r2 = lines.groupby("target")["r2"].first().dropna()
    form = "depth" if row["stored_as"] == "other" else row["stored_as"]
    below = [f"R² {number(r2[form], 2)} at {short_name(hook)}"] if form in r2 else []
    if row["stored_as"] == "other":
        below = [f"as a straight line, only {text}" for text in below]
    elif form != "depth" and "depth" in r2:
        below.append(f"{number(r2['depth'], 2)} for depth itself")
    return Entry(f"Stores {STORED[row['stored_as']]}.", "finding", below + reason)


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
    below = []
    if (probe["hook"], probe["probe_layers"]) != (row["hook"], row["probe_layers"]):
        size = f", {probe_name(probe['probe_layers'])}"
        size *= probe["probe_layers"] != row["probe_layers"]
        below.append(f"at {short_name(probe['hook'])}{size}, not where it reads best")
    curve = evidence.learning_curve(view, probe).dropna(subset="untrained")
    for first in curve.head(1).to_dict("records"):
        few = counted(first["fitted_strings"], "string")
        below.append(f"on {few}: {number(first['score'])}, twins {number(first['untrained'])}")
    twins = "one twin" if _is(probe["twins"] == 1, True) else "twins"
    return [*below, f"in full: {number(probe['score'])}, {twins} {twins_score(probe)}"]


def _used(view: View, row: Row) -> list[str]:
    edits = view.about("effects", row, "counter")
    own = matching(edits, {"target": row["target"]}).dropna(subset="effect")
    # Only edits that gave this verdict are evidence for it.
    own = own.iloc[:0] if pd.isna(row["used"]) else matching(own, {"used": row["used"]})
    below = []
    for edit in own.nlargest(1, "effect").to_dict("records"):
        others = own["hook"].nunique() - 1 if row["used"] else 0
        more = f" and {others} more" if others else ""
        below += [
            f"effect {number(edit['effect'], 2)}, placebo {number(edit['placebo'], 2)}",
            f"at {short_name(edit['hook'])}{more}",
        ]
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


def _by_setting(view: View) -> list[tuple[dict[str, list[str]], list[Entry]]]:
    """A row for each setting, counter and target, whose verdicts count seeds."""
    rows = []
    for chosen in view.selections(view.verdicts, "model", "counter", "target", "kind"):
        key, seeds = chosen.key, chosen.rows
        scores = {"score": seeds["score"].mean(), "low": seeds["score"].min()}
        scores |= {"high": seeds["score"].max()}
        mean = with_interval(scores) if len(seeds) > 1 else number(scores["score"])
        below = {
            "readable": [
                f"{UNITS[key['kind']]} {mean}",
                f"token and position {number(seeds['token_position'].mean())}",
            ],
            "learned": [f"twins {number(seeds['untrained'].mean())}"],
        }
        about = view.describe({"language": key["language"], "counter": key["counter"]})
        entries = [
            _name(view, setting_name(view, key), about, key),
            _forms_of_seeds(seeds),
            *(_count_of_seeds(seeds[name], below.get(name, [])) for name in VERDICTS),
            _recognition_of_seeds(view, seeds),
        ]
        rows.append((view.tags(key), entries))
    return rows


def _forms_of_seeds(seeds: pd.DataFrame) -> Entry:
    forms = [
        STORED[key["stored_as"]]
        + ("" if len(own) == len(seeds) else f" in {len(own)} of {len(seeds)} seeds")
        for key, own in groups(seeds.dropna(subset="stored_as"), ["stored_as"])
    ]
    text = f"Stores {listed(forms)}." if forms else "–"
    return Entry(text, "finding", list(seeds["reason"].dropna().unique()))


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
