"""Invented results with every table filled, so that the plots are tested without a model."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from counterlens import Result, concat
from counterlens.results.tables import table

BASELINES = {"majority": 0.2, "token_position": 0.35, "untrained": 0.45}
PROBES = [("depth", "classify"), ("depth", "regress"), ("depth_per_position", "regress")]


def invent(
    model="trained",
    language="shuffle2",
    *,
    layers=1,
    counters=2,
    sizes=(1, 2),
    seed=0,
    protocol="strict",
    recognition=1.0,
    symbols="()",
    whole=True,
):
    """Scores are random; the embedding is unreadable, and validation favours the first block."""
    rng = np.random.default_rng([seed, *f"{model}{language}{protocol}".encode()])
    blocks = product(range(layers), ("mid", "post"))
    hooks = ["blocks.0.hook_resid_pre", *(f"blocks.{n}.hook_resid_{at}" for n, at in blocks)]
    who = {"model": model, "language": language}
    scores = []
    for hook, counter, (target, kind), size in product(hooks, range(counters), PROBES, sizes):
        late = hook != hooks[0]
        score = rng.uniform(0.6, 0.95) if late else rng.uniform(0.2, 0.3)
        verdict = late if protocol == "strict" else None
        scores.append(
            who
            | BASELINES
            | {"hook": hook, "counter": counter, "target": target, "kind": kind, "rows": 5000}
            | {"probe_layers": size, "protocol": protocol, "recipe": "fast", "seed": seed}
            | {"score": score, "low": score - 0.03, "high": score + 0.02, "new_prefix": score}
            | {"control": 0.1, "selectivity": score - 0.1, "readable": verdict, "learned": verdict}
            | {"validation": 0.9 - size / 100 if hook == hooks[1] else 0.5}
            | {"r2": (0.9 if target == "depth_per_position" else 0.5) + seed / 100}
            | {"r2_token_position": 0.25}
        )
    about = {"source": "trained", "task": "next", "recognition": recognition, "strings": 2000}
    models = table("models", [who | about | {"falls_short": recognition < 0.99}])
    result = Result(table("scores", scores), models)
    if not whole:
        return result
    for counter in range(counters):
        key = who | {"counter": counter}
        result = result.adding(**_causes(key, hooks, symbols))
        result = result.adding(**_failures(key | {"protocol": protocol}, hooks, symbols, rng))
    return result


def _causes(key, hooks, symbols):
    effects = []
    for hook, target, method in product(hooks, ("nonzero", "depth"), ("steer", "swap", "erase")):
        effect = 0.8 if hook == hooks[1] and (key["counter"] == 0 or target == "nonzero") else 0.03
        effects.append(
            key
            | {"hook": hook, "target": target, "method": method, "effect": effect}
            | {"low": effect - 0.02, "high": effect + 0.02, "placebo": 0.01, "spill": 0.0}
            | {"used": None if hook == hooks[-1] else effect > 0.5, "rows": 900}
        )
    heads = [
        key
        | {"layer": 0, "head": head, "writes": 0.9 - head * 0.8, "uniformity": 0.99}
        | {"probe_drop": 0.5, "output_drop": 0.4, "counts": head == 0}
        | {f"adds {symbols[0]}": 1.0, f"adds {symbols[1]}": -1.0}
        for head in range(2)
    ]
    return {
        "effects": pd.DataFrame(effects).astype({"used": "boolean"}),
        "heads": pd.DataFrame(heads).astype({"counts": "boolean"}),
    }


def _failures(key, hooks, symbols, rng):
    probe = key | {"hook": hooks[1], "probe_layers": 1}
    groups = {"all": [0], "depth": range(4), "position": range(1, 9), "changed": [0, 1]}
    breakdown = [
        probe
        | BASELINES
        | {"scored_on": scored_on, "by": by, "value": value, "rows": 100}
        | {"score": rng.uniform(0.5, 1), "model_accuracy": 0.99}
        for scored_on, lengths in (("held-out", (2, 4, 6, 8)), ("longer", (10, 12)))
        for by, values in (groups | {"length": lengths}).items()
        for value in values
    ]
    confusion = [
        probe | {"scored_on": "held-out", "depth": depth, "decoded": decoded, "rows": rows}
        for depth, decoded, rows in ((0, 0, 30), (1, 1, 15), (1, 2, 5), (2, 2, 4))
    ]
    opening, closing = symbols
    cases = [
        ([opening, opening, closing, closing], "1 2 1 0", "1 1 1 0", 1),
        ([opening, closing], "1 0", "1 0", 0),
    ]
    examples = [
        key
        | {"hook": hook, "string": " ".join(tokens), "depth": depth, "decoded": decoded}
        | {"mistakes": mistakes, "rank": rank}
        for hook in hooks
        for rank, (tokens, depth, decoded, mistakes) in enumerate(cases)
    ]
    tables = {"breakdown": breakdown, "confusion": confusion, "examples": examples}
    return {name: table(name, rows) for name, rows in tables.items()}


@pytest.fixture(scope="session", name="invent")
def invent_fixture():
    return invent


@pytest.fixture(scope="session")
def full():
    """Two models on two languages, with every table that a run or a reproduction makes."""
    parts = [
        invent(model, language, layers=layers, counters=counters)
        for language, counters in (("dyck1", 1), ("shuffle2", 2))
        for model, layers in (("trained", 1), ("tracr", 2))
    ]
    forms = {"counts": "0.hook_resid_post", "scalar": "1.hook_resid_mid"}
    sites = [
        {"model": "tracr", "language": "dyck1", "counter": 0, "form": form}
        | {"hook": f"blocks.{hook}", "coordinates": "3"}
        for form, hook in (forms | {"one_hot": "1.hook_resid_post"}).items()
    ]
    comparison = [
        {"language": "dyck1", "probe_layers": size, "published": 0.5 + size / 100}
        | {"reproduced": 0.55 + size / 100, "strict": 0.25 + size / 100}
        | BASELINES
        for size in (1, 2)
    ]
    return concat(parts).adding(sites=pd.DataFrame(sites), comparison=pd.DataFrame(comparison))


@pytest.fixture(scope="session")
def swept():
    """Four settings on three seeds; one model, with no positions and no BOS, falls short."""
    return concat(
        invent(
            language="dyck1",
            counters=1,
            sizes=(1,),
            seed=seed,
            recognition=0.5 if (positions, bos, seed) == ("none", False, 2) else 1.0,
            whole=False,
        ).with_axes(positions=positions, bos=bos, seed=seed)
        for positions, bos, seed in product(("sinusoidal", "none"), (False, True), range(3))
    )
