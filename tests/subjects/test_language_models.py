"""Models of the next token's probability, with BOS, end and padding tokens."""

import numpy as np
import pytest
import torch
from stock import (
    BOS,
    BRIEFLY,
    END,
    VOCAB,
    Counting,
    hugging_face_model,
    ids_of,
    next_token_logits,
    stock_model,
    train_in_a_plain_loop,
)

import counterlens as cl

READ = {"vocab": VOCAB, "prefix": BOS, "suffix": END, "readout": "softmax"}


def is_right(logits, string):
    """The rule, a position at a time."""
    depth = 0
    following = [*map(VOCAB.get, string[1:]), END]
    for symbol, token, chances in zip(string, following, logits.softmax(-1), strict=True):
        depth += 1 if symbol == "(" else -1
        legal = chances[VOCAB["("]] + chances[VOCAB[")"] if depth else END]
        if chances[token] <= 1 - legal:
            return False
    return True


def test_the_token_that_follows_must_be_likelier_than_all_illegal_ones_together(dyck1):
    def noisy(depth, lowest):
        waves = torch.arange(depth.shape[1])[:, None] * torch.arange(10) + 3 * depth[..., None]
        return next_token_logits(depth, lowest) / 4 + 2 * waves.sin()

    model, strings = Counting(noisy), dyck1.sample(150, max_len=12)
    expected = [is_right(model(ids_of(string, [BOS]))[0, 1:], string) for string in strings]
    assert cl.evaluate(cl.Subject(model, **READ), dyck1, strings).correct.tolist() == expected
    assert 15 < sum(expected) < 135


@pytest.mark.parametrize("fields", [{}, {"task": "lm"}, {"task": "lm", "readout": None}])
def test_a_correct_model_is_always_right_and_a_table_of_frequencies_never(dyck1, fields):
    correct = cl.recognition(cl.Subject(Counting(next_token_logits), **READ | fields), dyck1, 200)
    assert (correct["task"], correct["recognition"], correct["falls_short"]) == ("lm", 1, False)
    frequencies = torch.zeros(10).index_put_(
        (torch.tensor([7, 3, END]),), torch.tensor([9.0, 9, 1])
    )
    table = Counting(lambda depth, _: frequencies.log().expand(*depth.shape, 10))
    assert cl.recognition(cl.Subject(table, **READ | fields), dyck1, 200)["recognition"] == 0


def test_the_end_token_is_scored_but_not_after_a_string_that_stops_short(dyck1):
    def never_ends(depth, lowest):
        return next_token_logits(depth, lowest).index_fill(-1, torch.tensor(END), -99)

    table = cl.evaluate(cl.Subject(Counting(never_ends), **READ), dyck1, ["(())", "(()", "()("])
    assert table.correct.tolist() == [False, True, True]


def test_seen_unseen_and_longer_strings_each_have_their_own_rate(dyck1):
    def loses_count(depth, lowest):
        return next_token_logits(depth * (torch.arange(depth.shape[1]) <= 12), lowest)

    usual, longer = dyck1.sample(100, max_len=12), ["(" * n + ")" * n for n in range(8, 18)]
    subject = cl.Subject(Counting(loses_count), **READ, trained_on=iter(["", *usual[:60] * 2]))
    found = cl.recognition(subject, dyck1, [*usual, *longer])
    assert [found[f"strings{which}"] for which in ("", "_seen", "_longer")] == [40, 60, 10]
    assert [found[f"recognition{which}"] for which in ("", "_seen", "_longer")] == [1, 1, 0]
    assert found["unseen"] and not found["falls_short"]
    assert cl.recognition(subject, dyck1, longer)["recognition"] == 0

    unknown = cl.Subject(subject.model, **READ)
    assert not cl.recognition(unknown, dyck1, usual)["unseen"]
    assert cl.evaluate(unknown, dyck1, usual)[["trained_on", "longer"]].isna().all(axis=None)
    cause = cl.recognition(unknown, dyck1, [*usual, *longer])["likely_cause"]
    assert "strings of up to 12 tokens" in cause and "trained_on=" in cause


def test_a_bad_training_string_is_named_even_where_none_is_needed(dyck1):
    subject = cl.Subject(Counting(next_token_logits), **READ, trained_on=["", "()", "(]"])
    with pytest.raises(cl.InputError, match=r"trained_on\[2\]"):
        cl.activations(subject, dyck1, 5, hook="stream")


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"readout": "sigmoid"}, "readout='softmax'"),
        ({"readout": 0.3}, "readout='softmax'"),
        ({"readout": "sigmoid", "suffix": None}, f"readout='softmax', suffix=({END},)"),
        ({"suffix": None}, f"readout='softmax', suffix=({END},)"),
        ({"suffix": 5}, f"readout='softmax', suffix=({END},)"),
    ],
)
def test_a_wrong_reading_is_named_as_the_likely_cause(dyck1, mistake, cause):
    found = cl.recognition(cl.Subject(Counting(next_token_logits), **READ | mistake), dyck1, 100)
    assert found["falls_short"] and f"with {cause} it gets 100%" in found["likely_cause"]


def test_a_forgotten_bos_is_named_and_a_poor_model_gets_no_excuse(dyck1, tracr_dyck1):
    found = cl.recognition(cl.Subject(tracr_dyck1, prefix=()), dyck1, 50)
    assert "with prefix=(3,) it gets 100%" in found["likely_cause"]
    assert cl.recognition(cl.Subject(stock_model(), **READ), dyck1, 50)["likely_cause"] is None


def test_trying_other_readings_leaves_the_rest_of_the_work_alone(dyck1):
    subject = cl.Subject(Counting(next_token_logits), **READ | {"readout": "sigmoid"})
    result = cl.examine(subject, dyck1, 600, hooks="stream", baselines=(), rivals=(), skip="causal")
    assert "readout='softmax'" in result.notes[0]
    assert set(result.breakdown.fingerprint) == set(result.scores.fingerprint)
    assert result.breakdown.fit_limit.notna().any()


def test_the_manifest_says_how_each_model_was_read(dyck1, tmp_path):
    def above_zero(logits):
        return logits[..., [7, 3]] > 0

    model, strings = Counting(next_token_logits), dyck1.sample(40, max_len=12)
    models = {
        "lm": cl.Subject(model, **READ, trained_on=strings[:30], hooks="stream"),
        "mine": cl.Subject(model, vocab={"(": np.int64(7), ")": 3}, readout=above_zero),
    }
    cl.compare(models, dyck1, strings, baselines="untrained").save(tmp_path / "r")
    lm, mine = cl.load_result(tmp_path / "r").subjects
    assert lm.pop("fingerprint") != mine["fingerprint"]
    assert lm == {
        "model": "lm", "language": "dyck1", "class": "Counting", "vocab": VOCAB, "prefix": [BOS],
        "suffix": [END], "task": "lm", "readout": "softmax", "answer_at": None,
        "hooks": ["stream"], "training_strings": 30, "twins_from": ["torch's initialisation"],
    }  # fmt: skip
    assert (mine["vocab"], mine["prefix"]) == (VOCAB, [])
    assert mine["readout"] == "the function above_zero"


@pytest.mark.slow
@pytest.mark.parametrize("make", [stock_model, lambda **sizes: hugging_face_model(noise=0)])
def test_a_model_from_a_plain_loop_reads_and_uses_its_depth(dyck1, make):
    seen = dyck1.sample(4000, max_len=24)
    model = train_in_a_plain_loop(make(n_layers=1), seen, steps=1500)
    subject = cl.Subject(model, **READ, trained_on=seen)
    result = cl.examine(subject, dyck1, dyck1.sample(3000, max_len=24, seed=1), **BRIEFLY)
    verdict = result.verdicts.iloc[0]
    assert verdict.recognition > 0.95 and verdict.readable and verdict.used
