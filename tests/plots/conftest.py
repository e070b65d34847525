"""Small, real results. A test that needs a special case changes a few of their values."""

import shutil
import warnings
from dataclasses import replace
from itertools import product

import pytest

import counterlens as cl

MID = "blocks.0.hook_resid_mid"
ONLY_PROBES = ("causal", "heads", "geometry", "harder")


def briefly_trained(language, steps):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.ShortfallWarning)
        return cl.train(language, steps=steps)


@pytest.fixture(scope="session")
def model():
    return briefly_trained("shuffle2", 400)


@pytest.fixture(scope="session")
def short_strings(shuffle2):
    return shuffle2.sample(700, min_len=10, max_len=16)


@pytest.fixture(scope="session")
def full(model):
    """A trained model beside Tracr's on Shuffle-2, with every table that `run` makes."""
    tracr = cl.compile_tracr("shuffle2", max_len=16, task="next")
    hooks = ["blocks.0.hook_resid_pre", "blocks.[01].hook_resid_mid", "blocks.[01].hook_resid_post"]
    options = {"hooks": hooks, "kinds": ("classify", "regress"), "rivals": "depth_per_position"}
    return cl.examine({"trained": model, "tracr": tracr}, "shuffle2", 900, **options)


@pytest.fixture(scope="session")
def seeds(model, short_strings):
    """One counter, probed on three seeds."""
    options = {"counters": 0, "rivals": "depth_per_position", "skip": ONLY_PROBES}
    return [cl.examine(model, "shuffle2", short_strings, seed=s, **options) for s in range(3)]


@pytest.fixture(scope="session")
def small(seeds):
    return seeds[0]


@pytest.fixture(scope="session")
def swept(seeds):
    """Four settings on three seeds. Those of width 8 read nothing, and one of them falls short."""
    parts = []
    for width, bos, seed in product((8, 32), (False, True), range(3)):
        part = seeds[seed]
        scores, models = part.scores.copy(), part.models.copy()
        if width == 8:
            scores["score"] /= 2
            scores.loc[:, ["readable", "learned"]] = False
        is_short = (width, bos, seed) == (8, False, 2)
        models.loc[:, ["recognition", "falls_short"]] = 0.5 if is_short else 1.0, is_short
        changed = replace(part, scores=scores, models=models)
        parts.append(changed.with_axes(width=width, bos=bos, seed=seed))
    return cl.concat(parts)


@pytest.fixture(scope="session")
def sizes(model, short_strings):
    """Two sizes of probe, without twins."""
    options = {"hooks": MID, "counters": 0, "baselines": ("control", "majority", "token_position")}
    return cl.probe(model, "shuffle2", short_strings, probe_layers=(1, 2), **options)


@pytest.fixture(scope="session")
def published(model, short_strings):
    """As `reproduce` makes them: the published protocol, and a row of the paper's table."""
    options = {"hooks": MID, "counters": 0, "baselines": ("control", "majority")}
    result = cl.probe(model, "shuffle2", short_strings, protocol="published", **options)
    row = result.scores[["language", "probe_layers", "majority", "score"]]
    return result.adding(
        comparison=row.rename(columns={"score": "reproduced"}).assign(published=0.755)
    )


@pytest.fixture(scope="session")
def shuffle6():
    options = {"hooks": MID, "counters": 5, "baselines": "majority", "rivals": ()}
    skip = ("causal", "geometry", "harder")
    return cl.examine(briefly_trained("shuffle6", 150), "shuffle6", 700, skip=skip, **options)


@pytest.fixture(scope="session")
def chromium():
    """Its path, and the flags that keep it off the network."""
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    off = ("gpu", "quic", "background-networking", "component-update", "sync")
    return path, ["--no-first-run", *(f"--disable-{name}" for name in off)]
