"""The words at the top of the page. Every verdict is read from the tables; none is made here."""

from collections import Counter
from collections.abc import Iterable, Sequence

import pandas as pd

from counterlens.plots.view import View, groups, matching
from counterlens.plots.wording import PUBLISHED, STORED, Row, counted, listed, sentence, target_name
from counterlens.results.format_1 import OLD_METHOD
from counterlens.results.result import Result
from counterlens.results.summary import CANNOT_TELL, verdict_word
from counterlens.results.verdicts import FORMS, VERDICTS

_MOST_NAMES = 3
_MIXED = "mixed"


def headline(view: View) -> list[str]:
    """What is stored, and then the verdicts. Each model is counted apart, so that Tracr never pads
    a tally."""
    strict = matching(view.verdicts, {"protocol": "strict"})
    if strict.empty:
        return [f"These scores follow the {PUBLISHED}, which gives no verdicts."]
    models = {f"“{key['model']}”": rows for key, rows in groups(strict, ["model"])}
    models = models if len(models) <= _MOST_NAMES else {"": strict}
    forms, tallies = [], []
    for name, rows in models.items():
        if form := _forms(view, matching(rows, {"target": FORMS})):
            forms.append(f"{name} stores {form}" if name else f"the models store {form}")
        tally = "; ".join(_tally(view, own) for _, own in groups(rows, ["target"]))
        tallies.append(f"in {name}, {tally}" if name else tally)
    if view.repeats and any(_units(view, rows)[0] == "setting" for rows in models.values()):
        seeds = counted(len(strict[view.repeats].drop_duplicates()), view.repeats[0])
        counters = " on every counter" if strict["counter"].nunique() > 1 else ""
        tallies.append(f"there are {seeds}; a setting counts where they all agree{counters}")
    return [sentence(text) for text in ("; ".join(forms), *tallies) if text]


def verdicts_in_words(row: Row) -> str:
    """As in "Depth is readable and used, but not learned."."""
    words = {name: verdict_word(row[name]) for name in VERDICTS}
    return sentence(_in_words(target_name(row["target"]), words))


def _in_words(target: str, verdicts: dict[str, str], where: str = "") -> str:
    yes, no, unknown = (
        [name for name, word in verdicts.items() if word == wanted]
        for wanted in ("yes", "no", CANNOT_TELL)
    )
    known = [listed(yes)] if yes else []
    known += [f"not {listed(no, 'or')}"] if no else []
    if not known:
        return f"the tests {CANNOT_TELL} whether {target} is {listed(unknown, 'or')}"
    doubt = f" ({CANNOT_TELL} whether {listed(unknown, 'or')})" if unknown else ""
    return f"{target} is {', but '.join(known)}{',' if no and where else ''}{where}{doubt}"


def _units(view: View, rows: pd.DataFrame) -> tuple[str, list[str]]:
    """What is counted, and the columns that tell one from another."""
    settings = ["language", "model", *view.axes]
    if len(rows[settings].drop_duplicates()) > 1 and (view.axes or view.repeats):
        return "setting", settings
    if view.repeats and len(rows[view.repeats].drop_duplicates()) > 1:
        return view.repeats[0], view.repeats
    if rows["model"].nunique() > 1:
        return "model", settings
    return "counter", [*settings, "counter"]


def _agreed(rows: pd.DataFrame, key: Sequence[str], words: Iterable[str]) -> Counter[str]:
    """How many units have each word in all of their rows."""
    by_unit = rows.assign(word=list(words)).groupby(list(key), sort=False, dropna=False)["word"]
    return Counter(own[0] if len(own) == 1 else _MIXED for own in by_unit.unique())


def _forms(view: View, rows: pd.DataFrame) -> str:
    rows = rows.drop_duplicates([*view.result.model_key, "counter"])
    if rows["stored_as"].isna().all():
        return ""
    unit, key = _units(view, rows)
    counts = _agreed(rows, key, rows["stored_as"].map(STORED).fillna("no form that could be found"))
    if len(counts) == 1 and _MIXED not in counts:
        return next(iter(counts)) + (_in_all(counts.total(), unit) if unit != "counter" else "")
    (first, most), *rest = (
        ("more than one form" if form == _MIXED else form, count)
        for form, count in counts.most_common()
    )
    clauses = [f"{first} in {most} of {counted(counts.total(), unit)}"]
    return listed(clauses + [f"{form} in {count}" for form, count in rest])


def _tally(view: View, rows: pd.DataFrame) -> str:
    target, (unit, key) = target_name(rows["target"].iloc[0]), _units(view, rows)
    counts = {name: _agreed(rows, key, map(verdict_word, rows[name])) for name in VERDICTS}
    total = counts["readable"].total()
    if all(len(own) == 1 and _MIXED not in own for own in counts.values()):
        words = {name: next(iter(own)) for name, own in counts.items()}
        return _in_words(target, words, _in_all(total, unit))
    clauses: list[str] = []
    unknown = [name for name, own in counts.items() if own[CANNOT_TELL] == total]
    for name, own in counts.items():
        if name not in unknown:
            out_of = "" if clauses else f" of {counted(total, unit)}"
            rest = [f"{word} in {own[word]}" for word in (_MIXED, CANNOT_TELL) if own[word]]
            clauses.append(f"{name} in {own['yes']}{out_of}" + f" ({', '.join(rest)})" * bool(rest))
    doubt = (
        f", and the tests {CANNOT_TELL} whether it is {listed(unknown, 'or')}" if unknown else ""
    )
    return f"{target} is {listed(clauses)}{doubt}"


def _in_all(count: int, unit: str) -> str:
    return {1: "", 2: f" in both {unit}s"}.get(count, f" in all {count} {unit}s")


def cautions(result: Result) -> list[str]:
    """What a reader must know before trusting the verdicts. What holds for them all comes first."""
    found = [note for note in result.notes if note == OLD_METHOD]
    if short := result.models["falls_short"].sum():
        found.append(
            f"Short of 99% recognition: {short} of {counted(len(result.models), 'model')}. Probes "
            "of a model that has not learned its task say little about how that task is done."
        )
    if (result.scores["protocol"] == "published").any():
        found.append(
            f"Scores marked “{PUBLISHED}” include the padding and split rows, not strings. They "
            "check the paper's table, and do not show that a model keeps a counter."
        )
    return list(dict.fromkeys([*found, *result.notes]))


def twins_tried(result: Result) -> list[str]:
    """A sentence for each origin of untrained twins, with its models where they differ in that."""
    found = list(groups(result.models.dropna(subset="twins_from"), ["twins_from"]))
    return [
        (f"Those of {listed(rows['model'].unique())}" if len(found) > 1 else "They")
        + f" come from {listed(key['twins_from'].split('; '))}."
        for key, rows in found
    ]
