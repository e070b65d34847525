"""The picture of the counter: a line for a true counter, and a fan for depth ÷ position."""

import numpy as np
import pytest
import torch
from planted import MIDDLE, depth, planted

import counterlens as cl


def points(language, held):
    brief = {"baselines": (), "rivals": (), "skip": ("causal", "heads", "harder")}
    geometry = cl.examine(
        planted(language, held), language, language.sample(900, max_len=24), **brief
    ).geometry
    assert "blocks.0.hook_resid_pre" not in set(geometry.hook)
    return geometry[geometry.hook == MIDDLE]


def test_a_true_counter_lies_on_one_line(dyck1):
    found = points(dyck1, depth)
    np.testing.assert_allclose(found.pc1, found.depth, atol=1e-3)
    assert found.pc1_share.min() == pytest.approx(1, abs=1e-4)


def test_a_ratio_fans_out(dyck1):
    found = points(
        dyck1,
        lambda tokens, pairs: depth(tokens, pairs) / torch.arange(1, tokens.shape[1] + 1)[:, None],
    )
    np.testing.assert_allclose(found.pc1, found.depth / found.position, atol=1e-3)
