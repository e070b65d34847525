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


def test_hooks_fitted_side_by_side_score_as_those_fitted_in_turn(restored_threads, trained_dyck1):
    found = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        result = cl.probe(trained_dyck1, "dyck1", 600, probe_layers=(1, 2))
        found.append(result.scores[["hook", "score", "control", "untrained", "learned"]])
    pd.testing.assert_frame_equal(*found, atol=0.01)
