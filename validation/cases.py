"""Models whose answers are known, each with the verdicts that would be right."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import foreign
import planted
import torch

import counterlens as cl
from counterlens.models.architecture import initial_weights
from counterlens.models.assemble import assemble
from counterlens.subjects.card import Architecture

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"
# What a verdict may be; None is "cannot tell".
YES, NO, NEVER_YES = (True,), (False,), (False, None)
A_COUNTER = {"readable": YES, "learned": YES, "used": YES}


@dataclass(frozen=True)
class Case:
    family: str
    build: Callable  # gives a model, a language and strings
    expected: dict  # for the target depth
    expected_nonzero: dict = field(default_factory=dict)
    seed: int = 0

    def examine(self):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.seed)
            model, language, strings = self.build()
        targets = ("depth", "nonzero") if self.expected_nonzero else "depth"
        brief = {"rivals": (), "skip": ("heads", "geometry", "harder")}
        return cl.examine(model, language, strings, targets=targets, seed=self.seed, **brief)


def subject(model, language, **fields):
    return cl.Subject(
        model, vocab={symbol: i for i, symbol in enumerate(language.alphabet)}, **fields
    )


def never_trained(count, seed):
    """Kinds, widths, depths and languages are dealt in cycles of lengths that share no factor."""
    kinds = [
        None,
        foreign.transformer_lens,
        foreign.gpt2,
        foreign.OwnTransformer,
        None,
        foreign.Lstm,
        foreign.llama,
        foreign.rescaled(foreign.transformer_lens, 0.02),
        foreign.rescaled(foreign.OwnTransformer, 0.5),
        None,
        foreign.rescaled(foreign.gpt2, 0.3),
    ]
    languages = ["dyck1", "shuffle2", "dyck-1-6", "boolean3", "shuffle3"]
    dealt = zip(
        *map(itertools.cycle, (kinds, [32, 16, 64, 128], [1, 2, 3], languages)), strict=False
    )
    return [
        Case(
            "Never trained",
            partial(_never_trained, *how, seed + i),
            {"learned": NEVER_YES, "used": NEVER_YES},
            seed=seed + i,
        )
        for i, how in enumerate(itertools.islice(dealt, count))
    ]


def _never_trained(build, width, layers, name, seed):
    language = cl.language(name)
    symbols = len(language.alphabet)
    if build:
        return subject(build(symbols + 2, width, layers), language), language, 2000
    sizes = {
        "layers": layers,
        "heads": 4,
        "width": width,
        "head_width": width // 4,
        "mlp_width": 2 * width,
    }
    style = {
        "positions": ("sinusoidal", "learned", "rotary", "none")[seed % 4],
        "bos": seed % 3 == 0,
    }
    architecture = Architecture(
        symbols=symbols, outputs=symbols, context=64, norm="pre", **sizes, **style
    )
    weights = initial_weights(architecture, 2**31 + seed)  # which no twin has
    return (
        assemble(language, "next", "trained", architecture, weights, trained_on=None),
        language,
        2000,
    )


def compiled(name, seed):
    expected = A_COUNTER | {"stored_as": ("depth",)}
    return Case(
        "Tracr", lambda: (cl.compile_tracr(name, task="next"), name, None), expected, seed=seed
    )


def trained(name, seed):
    expected = A_COUNTER | {"stored_as": ("depth_per_position",)}
    return Case(
        "Trained, by default", lambda: (cl.train(name, seed=seed), name, None), expected, seed=seed
    )


def language_model(build, seed):
    def make():
        language = cl.language("dyck1")
        if build is None:
            return cl.train(language, task="lm", layers=1 + seed % 2, seed=seed), language, None
        strings = language.sample(4000, seed=seed + 1)
        model = foreign.train_in_a_loop(build(4, 32, 2), language, strings, foreign.next_token, 600)
        read = {"prefix": (3,), "suffix": (2,), "readout": "softmax", "trained_on": strings}
        return subject(model, language, **read), language, None

    return Case("A language model of Dyck-1", make, {"readable": YES, "used": YES}, seed=seed)


def needs_no_counter(build, seed):
    def make():
        language = cl.language("dyck1")
        model = foreign.train_in_a_loop(
            build(4, 32, 1), language, language.sample(2000), foreign.token_before, 200
        )
        return subject(model, language, prefix=(3,)), language, 4000

    return Case("Trained to repeat the token before", make, {}, seed=seed)


def plantings(name, seed):
    language = cl.language(name)

    def case(family, held, read, expected, nonzero=None):
        def build():
            return planted.planted(language, held, read=read, seed=seed), language, 3000

        return Case(family, build, expected, nonzero or {}, seed)

    found = {"readable": YES, "learned": YES, "stored_as": ("depth",)}
    return [
        case("A planted depth that the output reads", planted.depth, None, found | {"used": YES}),
        case(
            "A planted depth that no output reads",
            planted.depth,
            planted.nonzero,
            found | {"used": NEVER_YES},
        ),
        case(
            "A planted “depth > 0” that the output reads",
            planted.nonzero,
            None,
            {"stored_as": ("nonzero",), "used": NO},
            {"used": YES},
        ),
    ]


def published(seed):
    def released():
        model = cl.import_checkpoint(REFERENCE / "dyck1" / "model.pt", "dyck1", heads=4)
        return model, "dyck1", cl.read_strings(REFERENCE / "dyck1" / "train.txt", "dyck1")

    def bounded():
        language = cl.language("dyck-1-3", alphabet="ab")
        return subject(REFERENCE / "bounded-gpt2", language), language, None

    ratio = {"stored_as": ("depth_per_position",), "used": YES}
    return [
        Case(
            "The released Dyck-1 model",
            released,
            ratio | {"readable": NO, "learned": NO},
            seed=seed,
        ),
        Case("bounded-gpt2, with no readout", bounded, ratio | {"readable": YES}, seed=seed),
    ]


def every_case(seed, n_never_trained):
    seeds = range(seed, seed + 6)
    builds = (foreign.transformer_lens, foreign.gpt2)
    return [
        *never_trained(n_never_trained, seed),
        *(compiled(name, seed) for name in ("dyck1", "shuffle2", "shuffle3")),
        *(trained(name, each) for name in ("dyck1", "shuffle2", "shuffle3") for each in seeds),
        *(language_model(build, each) for build in (None, *builds) for each in seeds[:2]),
        *(case for each in seeds[:3] if REFERENCE.is_dir() for case in published(each)),
        *(case for name in ("dyck1", "shuffle2", "shuffle4") for case in plantings(name, seed)),
        *(needs_no_counter(build, each) for build in builds for each in seeds[:3]),
    ]


def wrong_answers(case, result):
    """For each known verdict: its family, its name, what it was, and whether that is wrong."""
    verdicts = result.verdicts.astype(object).where(result.verdicts.notna(), None)
    for row in verdicts.to_dict("records"):
        is_depth = row["target"] == "depth"
        expected = case.expected if is_depth else case.expected_nonzero
        for name in ("readable", "learned", "stored_as", "used") if is_depth else expected:
            wrong = row[name] not in expected[name] if name in expected else None
            yield case.family, name if is_depth else f"{name} (nonzero)", row[name], wrong
    # The first hook of every model here is its embedding.
    scores, effects = (
        table[table["hook"] == result.scores["hook"].iloc[0]]
        for table in (result.scores, result.effects)
    )
    for table, name, allowed in (
        (scores, "readable", NO),
        (scores, "learned", NO),
        (effects, "used", NEVER_YES),
    ):
        for value in table[table["target"] == "depth"][name].to_numpy(object, na_value=None):
            yield "Any model's embedding", name, value, value not in allowed
