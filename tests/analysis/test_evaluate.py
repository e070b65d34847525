import numpy as np
import pytest
import torch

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
