"""The edits themselves, against least squares and plain hook runs."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression

import counterlens as cl
from counterlens.analysis.causal.directions import Design
from counterlens.analysis.causal.editor import Editor
from counterlens.analysis.causal.study import Labelled

MIDDLE = "blocks.0.hook_resid_mid"


@pytest.fixture(scope="module")
def synthetic(shuffle2):
    """Activations linear in both depths and the token, with noise in the last four features."""
    corpus = shuffle2.encode(shuffle2.sample(600, min_len=12, max_len=16))
    trace = shuffle2.trace(corpus)
    rng = np.random.default_rng(0)
    values = trace.counters @ rng.normal(size=(2, 10)) + rng.normal(size=(4, 10))[corpus.symbols]
    values[:, 6:] += rng.normal(size=(len(values), 4))
    design = Design(Labelled(corpus, trace.states, trace.counters))
    activations = torch.from_numpy(values).float()
    return corpus, trace.counters, activations, Editor(design, "hook", activations)


def test_a_direction_is_the_least_squares_slope_at_its_position(synthetic):
    corpus, counters, activations, editor = synthetic
    rows = corpus.positions == 7
    tokens = np.eye(4)[corpus.symbols]
    inputs = np.column_stack([counters, counters[:, 1] > 0, tokens])
    expected = LinearRegression().fit(inputs[rows], activations[rows].double()).coef_[:, 0]
    regression = editor.design.regression(0, "depth")
    found = editor.steer(regression, np.array([7]), np.array([-2]))
    np.testing.assert_allclose(found[0], -2 * expected, atol=1e-4)
    assert regression.covers(np.array([0, 7, 99])).tolist() == [False, True, False]


@pytest.mark.parametrize("target", ["depth", "nonzero"])
def test_nothing_linear_is_left_after_erasing(synthetic, target):
    corpus, counters, activations, editor = synthetic
    eraser = editor.eraser(0, target)
    erased = activations + editor.erase(eraser, corpus.positions, corpus.symbols, activations)
    labels = counters[:, 0] if target == "depth" else counters[:, 0] > 0
    cells = np.eye(64)[corpus.positions * 4 + corpus.symbols]

    def explained(*inputs):
        inputs = np.column_stack(inputs)
        return LinearRegression().fit(inputs, labels).score(inputs, labels)

    assert explained(cells, activations) > explained(cells) + 0.1
    assert explained(cells, erased.numpy().round(3)) < explained(cells) + 0.005


def test_placebos_come_from_the_unexplained_variation_with_both_signs(synthetic):
    bases = synthetic[3].random_bases(2, seed=0)
    assert bases[..., :6].abs().max() < 1e-3
    assert bases.sum(0).abs().max() < 1e-6
    torch.testing.assert_close(bases @ bases.mT, torch.eye(2).expand(20, 2, 2))


def may_close(model, string, hook, function):
    logits = model.run_with_hooks(model.to_tokens(string), fwd_hooks=[(hook, function)])
    return (logits[0, -len(string) :, 1::2] > 0).tolist()


@pytest.fixture(scope="module")
def tracr(tracr_shuffle2_next, shuffle2):
    hook = cl.counter_sites(tracr_shuffle2_next).query("form == 'scalar'")["hook"].iloc[0]
    strings = shuffle2.sample(400, min_len=10, max_len=16)

    def run(string, **options):
        function = cl.edit(tracr_shuffle2_next, shuffle2, strings, hook=hook, **options)
        return may_close(tracr_shuffle2_next, string, hook, function)

    return run


def test_steering_by_hand_moves_one_counter_at_one_position(tracr, shuffle2):
    string = "(([(])))"
    expected = shuffle2.next_tokens(string)[:, 1::2].tolist()
    assert tracr(string, position=5, by=-1) == expected
    expected[5] = [False, False]
    assert tracr(string, position=5, by=-2) == expected


def test_swapping_by_hand_gives_the_donors_answer_for_that_counter(tracr):
    string, donor = "()[[[]]]", "(([()]))"
    assert tracr(string, method="swap", on=string, donor=donor, position=5)[5] == [True, True]


def test_erasing_by_hand_makes_strings_with_one_ending_alike(trained_dyck1, dyck1):
    answers = []
    for string in ("()()()()()", "(((((())))"):
        function = cl.edit(trained_dyck1, dyck1, hook=MIDDLE, method="erase", on=string)
        answers.append(may_close(trained_dyck1, string, MIDDLE, function)[-1])
    assert answers[0] == answers[1]
    with pytest.raises(cl.InputError, match="made for a string of 10 tokens"):
        may_close(trained_dyck1, "()", MIDDLE, function)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "ablate"}, "key 'method'"),
        ({"method": "erase"}, "needs on="),
        ({"method": "swap", "on": "()"}, "donor="),
        ({"method": "swap", "on": "((()", "donor": "((((", "position": 3}, "same token"),
        ({"method": "erase", "on": "()", "position": 2}, "past the 2 tokens"),
        ({"method": "erase", "on": "()", "by": 2}, "means nothing"),
        ({"position": 0}, "no depth direction at position 0"),
        ({"counter": 1}, "no counter 1"),
        ({"hook": "blocks.0.hook_resid"}, "has no hook"),
    ],
)
def test_edit_names_bad_input(trained_dyck1, dyck1, options, message):
    strings = dyck1.sample(200, max_len=16)
    with pytest.raises(cl.InputError, match=message):
        cl.edit(trained_dyck1, dyck1, strings, **{"hook": MIDDLE} | options)
