import pandas as pd
import pytest
import torch

import counterlens as cl
from counterlens.side_by_side import side_by_side


@pytest.fixture
def restored_threads():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


def test_jobs_share_the_threads_and_leave_the_callers_alone(restored_threads, monkeypatch):
    torch.set_num_threads(2)
    with monkeypatch.context() as patch:
        patch.delattr(torch, "set_num_threads")  # it would change MKL for the whole process
        assert side_by_side([torch.get_num_threads] * 3) == [1, 1, 1]
        with pytest.raises(ZeroDivisionError):
            side_by_side([lambda: 1, lambda: 1 / 0])
    assert torch.get_num_threads() == 2


def test_hooks_fitted_side_by_side_score_exactly_as_those_fitted_in_turn(
    restored_threads, monkeypatch, trained_dyck1
):
    torch.set_num_threads(1)  # every product is then rounded alike, and only the workers differ
    in_turn = cl.probe(trained_dyck1, "dyck1", 600, probe_layers=(1, 2))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    together = cl.probe(trained_dyck1, "dyck1", 600, probe_layers=(1, 2))
    pd.testing.assert_frame_equal(in_turn.scores, together.scores, check_exact=True)
