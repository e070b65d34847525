"""Whatever a user's process has told torch about arithmetic, the numbers stay the same."""

from contextlib import contextmanager, nullcontext

import pandas as pd
import pytest
import torch
from stock import VOCAB
from subjects.emulation import TensorFloat32
from torch import nn

import counterlens as cl
from counterlens.precision import full_precision

MIDDLE = "blocks.0.hook_resid_mid"
STRINGS = cl.language("dyck1").sample(520, max_len=30)
BACKENDS = torch.backends
KERNELS = (BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn, BACKENDS.mkldnn.matmul)


def settings():
    kernels = [kernel.fp32_precision for kernel in KERNELS]
    return kernels, torch.get_default_dtype(), torch.is_autocast_enabled("cpu")


@pytest.fixture(autouse=True)
def undone_afterwards():
    kernels = settings()[0]
    yield
    BACKENDS.fp32_precision = "none"
    torch.set_float32_matmul_precision("highest")
    torch.set_default_dtype(torch.float32)
    for kernel, precision in zip(KERNELS, kernels, strict=True):
        kernel.fp32_precision = precision


@contextmanager
def tf32():
    torch.set_float32_matmul_precision("high")
    with TensorFloat32():
        yield


@contextmanager
def float64_default():
    torch.set_default_dtype(torch.float64)
    yield


def test_tracr_is_exact_under_tf32_which_would_break_it(tracr_dyck1, dyck1, monkeypatch):
    with tf32():
        assert cl.evaluate(tracr_dyck1, dyck1, STRINGS[:30]).correct.all()
        assert torch.get_float32_matmul_precision() == "high"
        monkeypatch.setattr("counterlens.public.full_precision", nullcontext)
        assert cl.evaluate(tracr_dyck1, dyck1, STRINGS[:30]).correct.mean() < 0.5


@pytest.fixture(scope="module")
def everything(trained_dyck1, dyck1):
    stream = trained_dyck1.run_with_cache(STRINGS[0])[1][MIDDLE]

    def compute():
        result = cl.examine(
            trained_dyck1, dyck1, STRINGS, hooks=MIDDLE, rivals=(), baselines="majority"
        )
        with pytest.warns(cl.ShortfallWarning):
            weights = list(cl.train(dyck1, 50, steps=3).parameters())
        edit = cl.edit(trained_dyck1, dyck1, STRINGS, hook=MIDDLE, method="erase", on=STRINGS[0])
        return result.tables, [result.lens(MIDDLE)(stream), edit(stream), *weights]

    return compute, compute()


@pytest.mark.parametrize("setting", [tf32, float64_default, lambda: torch.autocast("cpu")])
def test_every_number_is_the_same_and_the_setting_stays(everything, setting):
    compute, (tables, tensors) = everything
    with setting():
        before = settings()
        found_tables, found_tensors = compute()
        assert settings() == before
    for name, table in tables.items():
        pd.testing.assert_frame_equal(found_tables[name], table, check_exact=True)
    torch.testing.assert_close(found_tensors, tensors, atol=0, rtol=0)


def test_a_model_built_under_a_float64_default_makes_its_own_states_in_it(dyck1):
    class WithState(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.gru = nn.Embedding(10, 4), nn.GRU(4, 6, batch_first=True)
            self.out = nn.Linear(6, 2)

        def forward(self, ids):
            return self.out(self.gru(self.embed(ids), torch.zeros(1, len(ids), 6))[0])

    with float64_default():
        result = cl.examine(cl.Subject(WithState(), vocab=VOCAB), dyck1, STRINGS[:60], rivals=())
    assert result.scores.untrained.notna().all()


@pytest.mark.parametrize(
    "choose",
    [
        lambda: None,
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(BACKENDS.cuda.matmul, "allow_tf32", True),
        lambda: setattr(BACKENDS.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(BACKENDS, "fp32_precision", "tf32"),
    ],
)
def test_each_way_to_choose_a_precision_is_overruled_and_then_restored(choose):
    choose()
    before = settings()
    with pytest.raises(KeyboardInterrupt), full_precision():
        assert settings()[0] == ["ieee"] * len(KERNELS)
        assert not BACKENDS.cuda.matmul.allow_tf32
        raise KeyboardInterrupt
    assert settings() == before


def test_kernels_go_on_following_the_general_setting():
    BACKENDS.fp32_precision = "tf32"
    with full_precision():
        pass
    BACKENDS.fp32_precision = "ieee"
    assert BACKENDS.cuda.matmul.fp32_precision == "ieee"
