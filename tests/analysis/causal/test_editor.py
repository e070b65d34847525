"""The edits themselves, against least squares and concept-erasure."""

import warnings

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression

import counterlens as cl
from counterlens.analysis.causal.design import Design
from counterlens.analysis.causal.editor import PLACEBOS, Editor


@pytest.fixture(scope="module")
def synthetic(shuffle2):
    """Activations linear in both depths and the token, with noise in the last four features."""
    trace = shuffle2.trace(shuffle2.encode(shuffle2.sample(600, min_len=12, max_len=16)))
    rng = np.random.default_rng(0)
    values = (
        trace.counters @ rng.normal(size=(2, 10)) + rng.normal(size=(4, 10))[trace.corpus.symbols]
    )
    values[:, 6:] += rng.normal(size=(len(values), 4))
    activations = torch.from_numpy(values).float()
    return trace, activations, Editor(Design(trace), activations)


@pytest.mark.parametrize("target", ["depth", "nonzero"])
def test_a_direction_is_the_least_squares_slope_at_its_position(synthetic, target):
    trace, activations, editor = synthetic
    counters, rows = trace.counters, trace.corpus.positions == 7
    own = [counters[:, 0], counters[:, 0] > 0] if target == "depth" else [counters[:, 0] > 0]
    inputs = np.column_stack(
        [*own, counters[:, 1], counters[:, 1] > 0, np.eye(4)[trace.corpus.symbols]]
    )
    expected = LinearRegression().fit(inputs[rows], activations[rows].double()).coef_[:, 0]
    strata = editor.design.strata_at(np.array([7, 0, 99]), 0, target)
    found = editor.steer(0, target, strata, np.full(3, -2))
    np.testing.assert_allclose(found[0], -2 * expected, atol=1e-3)
    assert not found[1:].any()


@pytest.mark.parametrize("target", ["depth", "nonzero"])
def test_nothing_linear_is_left_after_erasing(synthetic, target):
    trace, activations, editor = synthetic
    eraser = editor.eraser(editor.design.concept(0, target, from_the_right=False))
    erased = activations + editor.erase(eraser, editor.design.cells_of(trace), activations)
    labels = trace.counters[:, 0] if target == "depth" else trace.counters[:, 0] > 0
    cells = np.eye(64)[trace.corpus.positions * 4 + trace.corpus.symbols]

    def explained(*inputs):
        inputs = np.column_stack(inputs)
        return LinearRegression().fit(inputs, labels).score(inputs, labels)

    assert explained(cells, activations) > explained(cells) + 0.1
    assert explained(cells, erased.numpy().round(3)) < explained(cells) + 0.005


def test_the_eraser_is_concept_erasures(synthetic):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        from concept_erasure import LeaceEraser
    trace, activations, _ = synthetic
    activations = activations + torch.randn(
        activations.shape, generator=torch.Generator().manual_seed(0)
    )
    editor = Editor(Design(trace), activations)
    concept, centred = (
        editor.design.concept(0, "depth", from_the_right=False),
        editor.design.centred(activations).double(),
    )
    oracle = LeaceEraser.fit(
        centred, concept, shrinkage=False, constrain_cov_trace=False, svd_tol=1e-4
    )
    edit = editor.erase(editor.eraser(concept), editor.design.cells_of(trace), activations)
    torch.testing.assert_close(centred + edit, oracle(centred), atol=1e-3, rtol=0)


def test_placebos_come_from_the_unexplained_variation_with_both_signs(synthetic):
    bases = synthetic[2].random_bases(2, seed=0)
    assert bases[..., :6].abs().max() < 1e-3
    assert bases.sum(0).abs().max() < 1e-6
    torch.testing.assert_close(bases @ bases.mT, torch.eye(2).expand(PLACEBOS, 2, 2))


def test_only_counters_that_fix_each_other_are_linked(synthetic):
    assert synthetic[2].design.linked.tolist() == [[True, False], [False, True]]
    language = cl.language("anbncn")
    trace = language.trace(language.encode(language.sample_up_to(max_len=60)))
    assert Design(trace).linked.all()
