"""The causal tests, on models whose use of the counter is known."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from planted import EMBEDDING, LAST, MIDDLE, depth, nonzero, planted, top

import counterlens as cl
from counterlens.analysis.causal.design import Design
from counterlens.analysis.causal.pairs import Pairing
from counterlens.analysis.causal.sample import EditSample
from counterlens.analysis.examinee import examinee
from counterlens.options import Computed

EVEN_STEPS = """
name = "debt"
alphabet = ["borrow", "repay"]
counters = ["n"]
accept = [{ zero = ["n"] }]
rule = [
    { read = "borrow", add = { n = -2 } },
    { read = "repay", nonzero = ["n"], add = { n = 2 } },
]
"""
# Dyck-1 no deeper than 3, with the room that is left as a counter of its own.
WITH_ROOM = """
name = "room"
alphabet = ["a", "b"]
counters = ["depth", "room"]
start = "new"
accept = [{ state = "on", zero = ["depth"] }]
rule = [
    { state = "new", read = "a", add = { depth = 1, room = 2 }, goto = "on" },
    { state = "on", read = "a", nonzero = ["room"], add = { depth = 1, room = -1 } },
    { state = "on", read = "b", nonzero = ["depth"], add = { depth = -1, room = 1 } },
]
"""


def from_text(tmp_path, text):
    (tmp_path / "language.toml").write_text(text)
    return cl.language(tmp_path / "language.toml")


def effects_of(model, language, strings=1500, **options):
    effects = cl.intervene(model, language, strings, **{"hooks": MIDDLE, "counters": 0} | options)
    assert (effects["used"].notna() | effects["reason"].notna()).all()
    return effects.set_index(["target", "method"]).sort_index()


@pytest.fixture(scope="module")
def strings(shuffle2):
    return shuffle2.sample(1500, max_len=30)


@pytest.fixture(scope="module")
def effects(trained_shuffle2, shuffle2, strings):
    return cl.intervene(trained_shuffle2, shuffle2, strings)


def test_the_table(effects):
    assert len(effects) == 3 * 2 * 2 * 3 and effects["used"].dtype == "boolean"
    shares = effects[["effect", "low", "high", "placebo", "spill"]]
    assert ((shares >= 0) & (shares <= 1)).all(axis=None)
    assert (effects["low"] <= effects["high"]).all()
    decided = effects[effects["used"].notna()]
    assert set(decided["hook"]) == {MIDDLE} and decided["used"].all()
    assert set(decided.query("target == 'depth'")["method"]) == {"steer"}
    assert (effects.query("hook == @EMBEDDING")["effect"] == 0).all()
    assert effects.query("hook == @LAST")["reason"].str.contains("already computed").all()


def test_a_row_does_not_depend_on_the_others_or_on_global_state(
    effects, trained_shuffle2, shuffle2, strings
):
    state = torch.get_rng_state()
    few = cl.intervene(
        trained_shuffle2, shuffle2, strings, hooks=MIDDLE, counters=1, targets="nonzero"
    )
    same = effects.query("hook == @MIDDLE and counter == 1 and target == 'nonzero'")
    pd.testing.assert_frame_equal(few, same.reset_index(drop=True), atol=0.003)
    assert torch.equal(state, torch.get_rng_state())
    assert not any(point.fwd_hooks for point in trained_shuffle2.hook_dict.values())


def test_running_from_tokens_gives_the_same_table(effects, trained_shuffle2, shuffle2, strings):
    model = copy.deepcopy(trained_shuffle2)
    model.add_hook(EMBEDDING, lambda values, hook: values)
    plain = cl.intervene(model, shuffle2, strings, hooks=MIDDLE, counters=0)
    same = effects.query("hook == @MIDDLE and counter == 0").reset_index(drop=True)
    pd.testing.assert_frame_equal(plain, same, atol=0.003)


def test_the_effect_equals_its_definition_worked_out_by_hand(dyck1):
    """The output sees half of an edit: what is planted is the depth twice over, but for the bit."""

    def held(tokens, pairs):
        return depth(tokens, pairs) / 8 + 0.4 * nonzero(tokens, pairs)

    row = effects_of(planted(dyck1, held), dyck1).loc["depth", "steer"]

    def closes(n, edit=0):
        return 1 / (1 + np.exp(6 - 12 * ((n + edit) / 8 + 0.4 * (n > 0))))

    moves = [(0, 2), (2, -2), (1, 2), (3, -2), (2, 2), (4, -2), (3, 2), (5, -2)]
    natural = np.array([closes(n + step) - closes(n) for n, step in moves])
    edited = np.array([closes(n, step) - closes(n) for n, step in moves])
    assert row.effect == pytest.approx(
        1 - ((edited - natural) ** 2).sum() / (natural**2).sum(), abs=0.003
    )


@pytest.mark.parametrize("name", ["dyck1", "shuffle2", "shuffle8", "boolean3", "dyck-2-3"])
def test_an_edit_asks_only_for_states_that_occur(name):
    language = cl.language(name)
    model = cl.Subject(
        torch.nn.Sequential(torch.nn.Embedding(16, 4), torch.nn.Linear(4, 16)),
        vocab={s: i for i, s in enumerate(language.alphabet)},
    )
    with examinee(model, language, 3000, Computed()) as found:
        sample = EditSample(found)
        pairs = Pairing(sample, Design(sample.fitted), language).pairs(0, "depth")
    corpus, depths = sample.tried.corpus, sample.tried.counters[:, 0]
    for same in (corpus.positions, corpus.symbols):
        assert (same[pairs.rows] == same[pairs.donors]).all()
    assert (depths[pairs.rows] == pairs.before).all() and (
        depths[pairs.donors] == pairs.after
    ).all()
    step = 1 if name == "boolean3" else 2
    assert set(pairs.after - pairs.before) == {step, -step}


@pytest.mark.parametrize("max_len", [12, 50])
@pytest.mark.parametrize("fading", [False, True])
def test_the_bit_alone_is_used_for_nonzero_and_not_for_depth(shuffle2, max_len, fading):
    def held(tokens, pairs):
        strength = 0.9 + 2 / torch.arange(1, tokens.shape[1] + 1)[:, None] if fading else 1
        return nonzero(tokens, pairs) * strength

    effects = effects_of(planted(shuffle2, held), shuffle2, shuffle2.sample(2500, max_len=max_len))
    assert effects.loc["nonzero", "used"].all()
    assert effects.loc["depth", "used"].dropna().to_dict() == {"steer": False}
    assert effects.loc["depth", "steer"].effect <= 0.02


def test_no_readout_is_needed(dyck1):
    model = planted(dyck1, depth)
    del model.counterlens
    row = effects_of(cl.Subject(model, vocab={"(": 0, ")": 1}), dyck1).loc["depth", "steer"]
    assert row.used and row.effect > 0.99


def test_small_logits_count_where_the_answers_are_right(dyck1):
    model = planted(dyck1, depth)
    model.add_hook(LAST, lambda stream, hook: stream)
    with torch.no_grad():
        for weight in model.unembed.parameters():
            weight /= 200
    row = effects_of(model, dyck1).loc["depth", "steer"]
    assert row.natural_change < 0.25 and row.used


def test_an_output_that_ignores_the_counter_is_a_no(dyck1):
    effects = effects_of(planted(dyck1, lambda *given: depth(*given) + 2), dyck1)
    assert not effects["used"].any() and effects["used"].notna().all()
    assert effects["reason"].str.contains("hardly depends").all()


def test_a_model_that_answers_with_the_depth(dyck1):
    subject = cl.Subject(
        planted(dyck1, depth),
        task="depth",
        readout=lambda x: (x[..., 1:] / 12 + 0.5).round().long(),
    )
    row = effects_of(subject, dyck1).loc["depth", "steer"]
    assert row.used and row.effect == 1


def test_a_planted_top_is_used_only_where_the_output_reads_it():
    language = cl.language("dyck3")
    read, ignored = (
        effects_of(planted(language, top, read=how), language, targets="top") for how in (None, top)
    )
    assert read["used"].all() and read.loc["top", "steer"].effect > 0.99
    assert ignored["used"].tolist() == [False, False] and (ignored["effect"] < 0.01).all()


def test_hooks_inside_a_block_in_bfloat16(trained_shuffle2, shuffle2, strings):
    model = copy.deepcopy(trained_shuffle2).to(torch.bfloat16)
    hooks = ["blocks.0.attn.hook_z", "blocks.0.mlp.hook_post", "blocks.0.hook_mlp_out"]
    verdicts = cl.intervene(
        model, shuffle2, strings, hooks=hooks, counters=0, targets="nonzero", methods="swap"
    )["used"]
    assert verdicts.iloc[0] and verdicts.iloc[1:].isna().all()


@pytest.mark.parametrize("count", [5, 20])
def test_too_few_strings_give_no_verdict(trained_shuffle2, shuffle2, strings, count):
    effects = effects_of(trained_shuffle2, shuffle2, strings[:count])
    assert effects["used"].isna().all() and effects["reason"].str.contains("give more").all()


@pytest.mark.parametrize(("name", "max_len"), [("anbn", 160), ("anbncn", 240), ("boolean3", 50)])
def test_trained_models_of_other_machines_use_every_counter(name, max_len):
    language = cl.language(name)
    strings = language.sample_up_to(3000, max_len=max_len)
    effects = cl.intervene(
        cl.train(language, strings),
        language,
        strings,
        hooks=MIDDLE,
        methods="steer",
        targets="depth",
    )
    assert effects["used"].tolist() == [True] * language.n_counters
    assert effects["effect"].min() > 0.8


def test_a_negative_counter_with_long_steps(tmp_path, trained_dyck1):
    subject = cl.Subject(trained_dyck1, vocab={"borrow": 0, "repay": 1}, readout="sigmoid")
    row = effects_of(subject, from_text(tmp_path, EVEN_STEPS)).loc["depth", "steer"]
    assert row.used and row.effect > 0.95


def test_counters_that_fix_each_other_are_one_variable(tmp_path, reference):
    subject = cl.Subject(reference / "bounded-gpt2", vocab={"a": 0, "b": 1}, readout="sigmoid")
    effects = cl.intervene(subject, from_text(tmp_path, WITH_ROOM), 2000, hooks=MIDDLE)
    decided = effects.query("target == 'nonzero' or method == 'steer'")
    assert decided["used"].tolist() == [True] * 8 and decided["spill"].max() < 0.1


def test_tracr_uses_its_balance_until_the_zero_test_and_then_only_the_bit(
    tracr_shuffle2_next, shuffle2, strings
):
    balance = cl.counter_sites(tracr_shuffle2_next).query("form == 'scalar'")["hook"].iloc[0]
    late = "blocks.5.hook_resid_mid"
    effects = cl.intervene(
        tracr_shuffle2_next, shuffle2, strings, hooks=[balance, late], methods="steer"
    )
    used = effects.groupby(["hook", "target"])["used"].agg(list)
    assert used[balance, "depth"] == used[late, "nonzero"] == [True, True]
    assert used[late, "depth"] == [False, False]
    steered = effects.query("hook == @balance and target == 'depth'")
    assert steered["effect"].min() >= 0.95 and steered[["placebo", "spill"]].max(axis=None) <= 0.1


def test_a_post_norm_models_use_of_depth_shows_before_its_norm(reference, shuffle2):
    model = cl.import_checkpoint(reference / "shuffle2" / "model.pt", shuffle2, heads=1)
    strings = cl.read_strings(reference / "shuffle2" / "train.txt", shuffle2)
    effects = cl.intervene(model, shuffle2, strings, methods="steer", targets="depth")
    assert effects.query("hook == 'blocks.0.hook_attn_out'")["used"].tolist() == [True, True]


class Balanced(torch.nn.Module):
    """Accepts where the balance at the end token is zero. `idle` holds it too, and is not read."""

    def __init__(self):
        super().__init__()
        self.counted, self.idle = torch.nn.Identity(), torch.nn.Identity()

    def forward(self, ids):
        balance = torch.tensor([1.0, -1.0, 0.0])[ids].cumsum(1)[..., None]
        stream = torch.cat([balance, torch.nn.functional.one_hot(ids.roll(1, 1), 12)], -1)
        self.idle(stream.clone())
        return 1 - self.counted(stream)[:, -1, :1].abs()


def test_a_classifier_is_judged_by_the_accuracy_that_erasing_loses(dyck1):
    rng = np.random.default_rng(0)
    strings = dyck1.sample(1000, min_len=10, max_len=30)
    strings += [
        text[:i] + "(" + text[i + 1 :]
        for text in strings
        for i in [rng.choice([i for i, s in enumerate(text) if s == ")"])]
    ]
    subject = cl.Subject(Balanced(), vocab={"(": 0, ")": 1}, suffix=(2,), task="accept")
    effects = cl.intervene(subject, dyck1, strings, targets="depth").set_index("hook")
    assert set(effects["method"]) == {"erase"}
    assert effects["used"].to_dict() == {"idle": False, "counted": True}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "steer"}, "did you mean 'methods'"),
        ({"targets": ["position"]}, "key 'targets'"),
        ({"targets": "top"}, "needs a stack language"),
        ({"counters": [2]}, "no counter 2"),
        ({"hooks": ["blocks.0.attn.hook_pattern"]}, "one vector a position"),
        ({"strings": ["()", "(]"]}, "closes nothing"),
    ],
)
def test_bad_input(trained_shuffle2, shuffle2, options, message):
    with pytest.raises(cl.InputError, match=message):
        cl.intervene(trained_shuffle2, shuffle2, **options)
