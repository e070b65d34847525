"""`make validate`: examine every model whose answer is known, and count the wrong verdicts."""

import argparse
import sys
import warnings

import pandas as pd
from cases import REFERENCE, every_case, wrong_answers
from scipy.stats import binom

import counterlens as cl

COLUMNS = ("readable", "learned", "stored_as", "used")
WORDS = {True: "yes", False: "no", None: "cannot tell"}
ALLOWED_RATE = 0.05  # of never-trained models called learned


def cell(rows):
    """Such as "yes 28, no 2; 2 wrong"."""
    counts = rows["value"].value_counts()
    said = ", ".join(f"{value} {count}" for value, count in counts.items())
    return said if rows["wrong"].isna().all() else f"{said}; **{int(rows['wrong'].sum())} wrong**"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=7000, help="the first of the seeds")
    parser.add_argument("--never-trained", type=int, default=88, help="how many such models")
    parser.add_argument("--only", default="", help="part of a family's name")
    options = parser.parse_args()
    warnings.simplefilter("ignore", cl.ShortfallWarning)
    records, models = [], {}
    for case in every_case(options.seed, options.never_trained):
        if options.only in case.family:
            result = case.examine()
            found = list(wrong_answers(case, result))
            records += found
            models[case.family] = models.get(case.family, 0) + 1
            if any(wrong for *_, wrong in found):
                print(f"{case.family}, seed {case.seed}:", file=sys.stderr)
                print(result.verdicts.loc[:, :"stored_as"].to_string(), file=sys.stderr, flush=True)
    table = pd.DataFrame(records, columns=["family", "verdict", "value", "wrong"], dtype=object)
    table["value"] = [WORDS.get(value, value) for value in table["value"]]
    table.loc[(table["verdict"] == "stored_as") & (table["value"] == WORDS[None]), "value"] = "none"

    print("| Models | How many | " + " | ".join(f"`{name}`" for name in COLUMNS) + " |")
    print("| --- " * (2 + len(COLUMNS)) + "|")
    families = [*models, "Any model's embedding"]
    for family in families:
        rows = table[table["family"] == family]
        cells = [
            "<br>".join(
                verdict.removeprefix(name).strip(" ()") + ": " * (verdict != name) + cell(own)
                for verdict, own in rows[rows["verdict"].str.startswith(name)].groupby("verdict")
            )
            for name in COLUMNS
        ]
        print(f"| {family} | {models.get(family, sum(models.values()))} | {' | '.join(cells)} |")
    known = table[table["wrong"].notna()]
    rates = known.groupby(known["verdict"].str.split().str[0])["wrong"].agg(["sum", "count"])
    print(
        "\nWrong:", "; ".join(f"{name} {r['sum']} of {r['count']}" for name, r in rates.iterrows())
    )
    if not REFERENCE.is_dir():
        print("The published models are left out: ../shared/reference is absent.")

    # `learned` is a test at 5%, so it alone may be wrong, and only as often as chance explains.
    by_chance = (known["family"] == "Never trained") & (known["verdict"] == "learned")
    allowed = binom.ppf(0.95, by_chance.sum(), ALLOWED_RATE)
    sys.exit(int(known["wrong"][~by_chance].any() or known["wrong"][by_chance].sum() > allowed))


if __name__ == "__main__":
    main()
