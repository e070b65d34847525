"""Models with one answer for a whole string."""

import json

import pytest
import torch
from stock import BOS, END, HAS_HOOKED_TRANSFORMER, VOCAB, Counting, membership_logit, stock_model

import counterlens as cl

STRINGS = ["(())()", ")(", "((()))()()", "()", "(()", "())(()", "()()()", "((", "(()())"]


def two_logits(depth, lowest):
    return torch.stack([torch.ones_like(depth), 1 + membership_logit(depth, lowest)], dim=-1)


def answering_first(depth, lowest):
    """As a bidirectional model does at its start token. Elsewhere it says the opposite."""
    logit = (membership_logit(depth, lowest) + depth / 100)[:, -1:]
    return torch.cat([logit, -logit.expand(-1, depth.shape[1] - 1)], dim=1)


def pooled(answer):
    return lambda depth, lowest: answer(depth, lowest)[:, -1]


def classifier(answer, **fields):
    return cl.Subject(Counting(answer), vocab=VOCAB, task="accept", **fields)


@pytest.mark.parametrize(
    ("answer", "fields"),
    [
        (two_logits, {"readout": "softmax"}),
        (two_logits, {"suffix": END}),
        (two_logits, {"suffix": (END, 0), "answer_at": -3}),
        (lambda *counts: membership_logit(*counts)[..., None], {"readout": "sigmoid"}),
        (membership_logit, {}),
        (pooled(two_logits), {}),
        (pooled(membership_logit), {"readout": "sigmoid"}),
        (answering_first, {"prefix": BOS, "answer_at": 0}),
        (lambda *counts: -two_logits(*counts), {"readout": lambda logits: logits.argmin(1)}),
        (pooled(membership_logit), {"readout": lambda logits: logits.squeeze() > 0}),
    ],
)
def test_every_kind_of_answer_is_read_on_strings_of_mixed_lengths(dyck1, answer, fields):
    table = cl.evaluate(classifier(answer, **fields), dyck1, STRINGS)
    assert table.correct.all()
    assert table.tokens_member.tolist() == [int(dyck1.accepts(string)) for string in STRINGS]


def test_a_model_that_accepts_everything_or_checks_only_the_total_falls_short(dyck1):
    everything = classifier(lambda depth, _: torch.ones_like(depth))
    found = cl.recognition(everything, dyck1, 400)
    assert (found["recall_member"], found["recall_nonmember"]) == (1, 0)
    assert found["recognition"] == pytest.approx(0.5, abs=0.1)
    total_only = classifier(lambda depth, _: membership_logit(depth, 0 * depth))
    assert cl.recognition(total_only, dyck1, 400)["recall_nonmember"] < 0.7
    probed = cl.probe(everything, dyck1, dyck1.sample(60), hooks="stream", baselines=())
    assert probed.models.falls_short.item()


def test_the_wrong_place_of_the_answer_is_named(dyck1):
    found = cl.recognition(classifier(answering_first, prefix=BOS), dyck1, 100)
    assert "with answer_at=0 it gets 100%" in found["likely_cause"]


def test_illegal_strings_have_their_running_balance(dyck1):
    rows, vectors = cl.activations(classifier(two_logits), dyck1, ["())((", "))"], hook="stream")
    assert rows.depth.tolist() == vectors[:, 0].tolist() == [1, 0, -1, 0, 1, -1, -2]


def test_a_planted_count_is_readable_below_zero_and_its_erasure_costs_the_answer(dyck1):
    subject = classifier(pooled(two_logits), hooks="stream")
    result = cl.examine(subject, dyck1, 800, baselines=("majority", "token_position"), rivals=())
    verdict = result.verdicts.iloc[0]
    assert verdict.recognition == 1 and verdict.readable
    assert verdict.stored_as == "depth" and result.confusion.depth.min() < 0
    assert set(result.effects.method) == {"erase"} and result.effects.effect.min() > 0.8


@pytest.mark.parametrize(
    ("answer", "fields", "message"),
    [
        (two_logits, {"answer_at": 1}, "answer_at=1 lies inside the strings"),
        (two_logits, {"prefix": BOS, "answer_at": 2}, "answer_at=2 lies inside"),
        (two_logits, {"answer_at": -2}, "answer_at=-2 lies inside"),
        (two_logits, {"readout": 0.5}, "cannot read the accept task"),
        (lambda depth, _: depth[..., None].expand(-1, -1, 5), {}, "from 5 logits.*a function"),
        (two_logits, {"readout": lambda logits: logits.softmax(1)[:, 1]}, "gave torch.float32"),
        (two_logits, {"readout": lambda logits: logits > 0}, r"gave shape \(2, 2\)"),
        (two_logits, {"readout": lambda logits: logits.argmax(1) - 1}, "0 for nonmember, 1 for"),
    ],
)
def test_an_answer_that_cannot_be_read_is_refused(dyck1, answer, fields, message):
    with pytest.raises(cl.InputError, match=message):
        cl.activations(classifier(answer, **fields), dyck1, STRINGS, hook="stream")


def test_a_classifier_that_is_not_called_one_is_told_so(dyck1):
    for answer, fields in ((pooled(two_logits), {}), (two_logits, {"answer_at": 0})):
        subject = cl.Subject(Counting(answer), vocab=VOCAB, readout="softmax", **fields)
        with pytest.raises(cl.InputError, match="task='accept'"):
            cl.evaluate(subject, dyck1, STRINGS)


@pytest.fixture(scope="module")
def published(reference):
    if not HAS_HOOKED_TRANSFORMER:
        pytest.skip("the published classifier is a HookedTransformer")
    folder = reference / "bracket-classifier"
    sizes = {"n_layers": 3, "d_model": 56, "d_head": 28, "d_mlp": 56, "n_ctx": 42}
    model = stock_model(**sizes, d_vocab=5, d_vocab_out=2, attention_dir="bidirectional")
    file = folder / "brackets_model_state_dict.pt"
    model.load_state_dict(torch.load(file, weights_only=True, map_location="cpu"), strict=False)
    labelled = json.loads((folder / "brackets_data.json").read_text())[:3000]
    fields = {"vocab": {"(": 3, ")": 4}, "prefix": 0, "task": "accept", "answer_at": 0}
    return model, fields, [string for string, _ in labelled]


def test_the_published_classifier_needs_its_end_token(published, dyck1):
    model, fields, strings = published
    assert cl.evaluate(cl.Subject(model, **fields, suffix=2), dyck1, strings[:300]).correct.all()
    without = cl.recognition(cl.Subject(model, **fields), dyck1, strings[:100])
    assert "with suffix=(2,) it gets 100%" in without["likely_cause"]


@pytest.mark.slow
def test_the_published_classifier_counts_from_the_right(published, dyck1, tmp_path):
    model, fields, strings = published
    subject = cl.Subject(model, **fields, suffix=2, readout="softmax")
    result = cl.examine(subject, dyck1, strings, out=tmp_path / "out")
    assert result.verdicts.recognition.item() >= 0.99 and not result.models.causal.item()
    assert any("counts depth from the right" in note for note in result.notes)
    assert "from the right" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
