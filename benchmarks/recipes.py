"""Do both training recipes lead to the same verdicts?

Run as `python benchmarks/recipes.py [LANGUAGE...]`. Exits non-zero if the recipes disagree on
any counter's verdicts.
"""

import sys

import pandas as pd

import counterlens as cl

RECIPES = ("fast", "paper")
SEEDS = (0, 1, 2)
VERDICTS = ["readable", "learned"]


def probe_both(language, seed):
    models = {recipe: cl.train(language, recipe=recipe, seed=seed) for recipe in RECIPES}
    return cl.compare(models, language, seed=seed)


def report(title, table, keys, columns):
    """Print the recipes side by side, and return whether their verdicts all agree."""
    wide = table.pivot(index=keys, columns="model", values=[*columns, *VERDICTS])
    fast, paper = (wide.xs(recipe, axis=1, level="model")[VERDICTS] for recipe in RECIPES)
    same = (fast.astype(str) == paper.astype(str)).all(axis=1)
    print(f"\n{title}: the same verdicts in {same.sum()} of {len(same)}")
    wide["same", ""] = same
    print(wide.to_string(float_format="{:.3f}".format))
    return bool(same.all())


def main(names):
    results = [probe_both(cl.language(name), seed) for name in names for seed in SEEDS]
    scores = pd.concat(result.scores for result in results)
    best = pd.concat(result.verdicts for result in results)
    keys = ["language", "seed", "counter"]
    report("Every hook", scores, ["hook", *keys], ["score"])
    return 0 if report("Best hook", best, keys, ["recognition", "score"]) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["dyck1", "shuffle2"]))
