import numpy as np
import pytest
import torch
from stock import VOCAB, Counting

import counterlens as cl


def test_evaluate_equals_running_each_string(dyck1, trained_dyck1):
    strings = dyck1.sample(30, max_len=300) + dyck1.sample(5, max_len=6)
    table = cl.evaluate(trained_dyck1, dyck1, strings)
    assert list(table) == ["string", "length", "max_depth", "correct", "trained_on", "longer"]
    assert table.string.tolist() == strings
    assert table.max_depth.tolist() == [int(dyck1.counters(s).max()) for s in strings]
    expected = [torch.equal(trained_dyck1(s)[0] > 0, dyck1.next_tokens(s)) for s in strings]
    assert table.correct.tolist() == expected
    assert 0 < sum(expected) < len(strings)


def test_the_headline_leaves_out_strings_trained_on(dyck1):
    strings = dyck1.sample(300)
    with pytest.warns(cl.ShortfallWarning):
        model = cl.train(dyck1, strings=strings[:200], steps=5)
    table = cl.evaluate(model, dyck1, strings)
    assert table.trained_on.tolist() == [True] * 200 + [False] * 100
    summary = cl.recognition(model, dyck1, strings)
    assert (summary["strings"], summary["strings_seen"], summary["falls_short"]) == (100, 200, True)
    assert summary["recognition"] == table.correct[200:].mean()


def test_status_has_a_recall_for_each_class(dyck1, tracr_dyck1):
    strings = ["()", "())(", "(("]
    assert cl.evaluate(tracr_dyck1, dyck1, strings).correct.all()
    never_f = cl.Subject(tracr_dyck1, task="status", readout=lambda x: x.argmax(-1).clamp(max=1))
    table = cl.evaluate(never_f, dyck1, strings)
    assert table.tokens_F.tolist() == [0, 2, 0]
    np.testing.assert_array_equal(table.recall_F, [np.nan, 0, np.nan])
    summary = cl.recognition(never_f, dyck1, strings)
    assert [summary[f"recall_{name}"] for name in "TPF"] == [1, 1, 0]
    probed = cl.probe(never_f, dyck1, dyck1.sample(200), hooks="hook_embed", baselines=())
    assert probed.models.falls_short.item()


def test_an_illegal_string_is_refused_for_the_next_task(dyck1, trained_dyck1):
    with pytest.raises(cl.InputError, match="closes nothing"):
        cl.evaluate(trained_dyck1, dyck1, [")("])


def test_copies_of_a_string_count_once(dyck1, trained_dyck1):
    strings = ["()", *dyck1.sample(520, min_len=4, max_len=30), "(" * 150 + ")" * 150]
    copies = strings + ["()", strings[-1]] * 400
    assert len(cl.evaluate(trained_dyck1, dyck1, copies)) == len(copies)
    once, often = (cl.recognition(trained_dyck1, dyck1, given) for given in (strings, copies))
    assert often == once and once["strings"] + once["strings_seen"] == 521
    options = {"hooks": "blocks.0.hook_resid_mid", "baselines": ("majority", "token_position")}
    once, often = (cl.probe(trained_dyck1, dyck1, given, **options) for given in (strings, copies))
    assert often.scores.equals(once.scores) and often.models.equals(once.models)


def test_a_readout_changes_neither_a_models_task_nor_its_bos(dyck1, tracr_dyck1):
    found = cl.recognition(cl.Subject(tracr_dyck1, readout="sigmoid"), dyck1, 50)
    assert (found["task"], found["recognition"]) == ("status", 1)
    assert found["fingerprint"] == cl.recognition(tracr_dyck1, dyck1, 5)["fingerprint"]


@pytest.mark.parametrize("task", ["depth", "lm", "accept"])
def test_a_task_that_a_model_was_not_made_for_is_never_ignored(dyck1, trained_dyck1, task):
    with pytest.raises(cl.InputError, match=f"made for the next task, and task='{task}' needs"):
        cl.probe(cl.Subject(trained_dyck1, task=task), dyck1)


def test_anyones_model_is_read_for_the_task_that_is_named(dyck1):
    subject = cl.Subject(Counting(lambda depth, _: depth + 0.3), vocab=VOCAB, task="depth")
    assert cl.evaluate(subject, dyck1, 50).correct.all()
    with pytest.raises(cl.InputError, match="cannot read the status task from 1 logits"):
        cl.evaluate(cl.Subject(subject.model, vocab=VOCAB, task="status"), dyck1, 50)
    with pytest.raises(cl.InputError, match="task='lm' is read by its softmax"):
        cl.Subject(subject.model, task="lm", readout="sigmoid")


def test_a_language_is_a_models_own_by_its_rules_and_not_by_its_name(trained_dyck1, tmp_path):
    def language(name, step):
        (tmp_path / "it.toml").write_text(f"""
            name = "{name}"
            alphabet = ["(", ")"]
            counters = ["n"]
            accept = [{{ zero = "n" }}]
            rule = [{{ read = "(", add.n = {step} }}, {{ read = ")", nonzero = "n", add.n = -1 }}]
        """)
        return cl.language(tmp_path / "it.toml")

    assert cl.recognition(trained_dyck1, language("brackets", 1), 100)["recognition"] > 0.9
    impostor = language("dyck1", 2)
    with pytest.raises(cl.InputError, match="made for another language of that name"):
        cl.evaluate(trained_dyck1, impostor, 100)
    models = cl.probe(trained_dyck1, impostor, 20, hooks="hook_embed", baselines=()).models
    assert models[["task", "recognition"]].isna().all(axis=None)
