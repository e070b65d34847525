"""The tables of `intervene` and `heads`, on trained models of several kinds."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch

import counterlens as cl
from counterlens.analysis.causal import sites
from counterlens.analysis.causal.outputs import outputs_by_counter
from counterlens.analysis.causal.study import Labelled
from counterlens.subjects.subject import reader_for

MIDDLE = "blocks.0.hook_resid_mid"
COLUMNS = "model language hook counter target method effect low high placebo spill used rows"

EVEN_STEPS = """
name = "debt"
alphabet = ["borrow", "repay"]
counters = ["n"]
start = "s"
accept = [{ zero = ["n"] }]
rule = [
    { read = "borrow", add = { n = -2 } },
    { read = "repay", nonzero = ["n"], add = { n = 2 } },
]
"""


@pytest.fixture(scope="module")
def strings(shuffle2):
    return shuffle2.sample(1500, max_len=30)


@pytest.fixture(scope="module")
def effects(trained_shuffle2, shuffle2, strings):
    return cl.intervene(trained_shuffle2, shuffle2, strings)


def test_the_table(effects):
    assert list(effects) == COLUMNS.split()
    assert len(effects) == 3 * 2 * 2 * 3 and effects["used"].dtype == "boolean"
    shares = effects[["effect", "low", "high", "placebo", "spill"]]
    assert ((shares >= 0) & (shares <= 1)).all(axis=None)
    assert (effects["low"] <= effects["high"]).all()


def test_a_row_does_not_depend_on_the_others_or_on_global_state(
    effects, trained_shuffle2, shuffle2, strings
):
    state = torch.get_rng_state()
    options = {"hooks": MIDDLE, "counters": 1, "targets": "nonzero"}
    few = cl.intervene(trained_shuffle2, shuffle2, strings, **options)
    same = effects.query("hook == @MIDDLE and counter == 1 and target == 'nonzero'")
    pd.testing.assert_frame_equal(few, same.reset_index(drop=True), atol=0.003)
    assert torch.equal(state, torch.get_rng_state())
    assert not any(point.fwd_hooks for point in trained_shuffle2.hook_dict.values())


def test_running_from_tokens_gives_the_same_table(effects, trained_shuffle2, shuffle2, strings):
    model = copy.deepcopy(trained_shuffle2)
    model.add_hook("blocks.0.hook_resid_pre", lambda values, hook: values)
    plain = cl.intervene(model, shuffle2, strings, hooks=MIDDLE, counters=0)
    same = effects.query("hook == @MIDDLE and counter == 0").reset_index(drop=True)
    pd.testing.assert_frame_equal(plain, same, atol=0.003)


def test_hooks_inside_a_block_in_bfloat16(trained_shuffle2, shuffle2, strings):
    model = copy.deepcopy(trained_shuffle2).to(torch.bfloat16)
    hooks = ["blocks.0.attn.hook_z", "blocks.0.mlp.hook_post", "blocks.0.hook_mlp_out"]
    effects = cl.intervene(model, shuffle2, strings, hooks=hooks, counters=0, targets="nonzero")
    verdicts = effects.query("method == 'swap'")["used"]
    assert verdicts.iloc[0] and verdicts.iloc[1:].isna().all()


def test_too_few_strings_give_no_verdict(trained_shuffle2, shuffle2, strings):
    assert cl.intervene(trained_shuffle2, shuffle2, strings[::15])["used"].isna().all()
    assert cl.intervene(trained_shuffle2, shuffle2, strings[:5])["used"].isna().all()


@pytest.mark.parametrize("name", ["anbn", "anbncn", "boolean3"])
@pytest.mark.filterwarnings("ignore::counterlens.ShortfallWarning")
def test_other_machines(name):
    language = cl.language(name)
    model, strings = cl.train(language, steps=20), language.sample_up_to(600, max_len=30)
    assert len(cl.intervene(model, language, strings)) == 18 * language.n_counters
    assert len(cl.heads(model, language, strings)) == 4 * language.n_counters


def test_a_negative_counter_with_long_steps_moves_towards_zero(tmp_path, trained_dyck1):
    (tmp_path / "debt.toml").write_text(EVEN_STEPS)
    language = cl.language(tmp_path / "debt.toml")
    subject = cl.Subject(trained_dyck1, vocab={"borrow": 0, "repay": 1}, readout="sigmoid")
    strings = language.sample(1500, max_len=30)
    corpus = language.encode(strings)
    trace = language.trace(corpus)
    labelled = Labelled(corpus, trace.states, trace.counters)
    (outputs,) = outputs_by_counter(reader_for(subject, language), labelled)
    assert (outputs.own == [False, True]).all()
    chosen = sites.descents(corpus, outputs, outputs.shown, 50, np.random.default_rng(0))
    after = (outputs.values[chosen.rows] + chosen.moves).reshape(3, 2, 50)
    assert (after[:, 0] == 0).all() and (after[:, 1] == -2).all()
    effects = cl.intervene(subject, language, strings, hooks=MIDDLE, targets="nonzero")
    assert effects.query("method == 'swap'")["used"].all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "steer"}, "did you mean 'methods'"),
        ({"targets": ["position"]}, "key 'targets'"),
        ({"counters": [2]}, "no counter 2"),
        ({"hooks": ["blocks.0.attn.hook_pattern"]}, "one vector a position"),
        ({"strings": ["()", "(]"]}, "closes nothing"),
    ],
)
def test_bad_input(trained_shuffle2, shuffle2, options, message):
    with pytest.raises(cl.InputError, match=message):
        cl.intervene(trained_shuffle2, shuffle2, **options)


def test_heads_with_even_attention(trained_dyck1, dyck1):
    model = copy.deepcopy(trained_dyck1)

    def fixed_attention(pattern, hook):
        """Head 0 attends evenly, and the others to the current token, so they hold no count."""
        length = pattern.shape[-1]
        fixed = torch.eye(length).expand_as(pattern).clone()
        fixed[:, 0] = torch.ones(length, length).tril() / torch.arange(1, length + 1)[:, None]
        return fixed

    model.add_hook("blocks.0.attn.hook_pattern", fixed_attention)
    table = cl.heads(model, dyck1, dyck1.sample(1500, max_len=30))
    assert table["counts"].tolist() == [True, False, False, False]
    assert table["writes"].tolist() == pytest.approx([1, 0, 0, 0], abs=1e-3)
    assert table.loc[0, ["adds (", "adds )"]].tolist() == pytest.approx([1, -1], abs=0.05)
    assert table["uniformity"][0] == pytest.approx(1, abs=1e-5)
    assert table["uniformity"][1:].max() < 0.25
