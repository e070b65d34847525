import pandas as pd
import pytest
import torch
from stock import BRIEFLY, VOCAB, Counting, next_token_logits
from torch import nn

import counterlens as cl


def counting(answer=next_token_logits):
    return cl.Subject(Counting(answer), vocab=VOCAB, hooks="stream")


def ignoring(depth, lowest):
    return next_token_logits(0 * depth, lowest)


@pytest.fixture(scope="module")
def strings(dyck1):
    return dyck1.sample(1000, max_len=24)


def test_each_model_gets_its_own_verdicts_and_the_folder_holds_them(strings, tmp_path):
    models = {"weak": counting(ignoring), "good": counting()}
    result = cl.examine(models, "dyck1", strings, out=tmp_path / "out")
    verdicts = result.verdicts.set_index("model")
    assert verdicts.readable.all() and set(verdicts.stored_as) == {"depth"}
    assert verdicts.used["good"] and verdicts.used.fillna(False).sum() == 1
    is_empty = verdicts[["readable", "learned", "used"]].isna().any(axis=1)
    assert verdicts.reason[is_empty].notna().all()
    pd.testing.assert_frame_equal(cl.load_result(tmp_path / "out").verdicts, result.verdicts)
    assert (tmp_path / "out" / "report.html").exists()


def test_it_gives_the_numbers_of_the_separate_calls(strings, trained_dyck1):
    asked = {"hooks": "blocks.*.hook_resid_mid", "seed": 3}
    whole = cl.examine(trained_dyck1, "dyck1", strings, **asked, **BRIEFLY)
    probed = cl.probe(trained_dyck1, "dyck1", strings, **asked)
    pd.testing.assert_frame_equal(whole.scores, probed.scores)
    edited = cl.intervene(
        trained_dyck1, "dyck1", strings, targets="depth", methods="steer", **asked
    )
    own = whole.effects[whole.effects.target == "depth"]
    assert own.effect.item() == pytest.approx(edited.effect.item(), abs=1e-4)


class Blurring(nn.Module):
    """Holds depth ÷ position exactly, and the depth with some noise beside it."""

    def __init__(self, noise):
        super().__init__()
        self.noise, self.stream = noise, nn.Identity()

    def forward(self, ids):
        depth = ((ids == VOCAB["("]).float() - (ids == VOCAB[")"]).float()).cumsum(1)
        position = torch.arange(1, ids.shape[1] + 1)
        blurred = depth + self.noise * torch.sin(1000.0 * depth.cumsum(1) + position)
        return self.stream(torch.stack([depth / position, blurred], dim=-1))


@pytest.mark.parametrize(("noise", "form"), [(0.0, "depth"), (0.35, "depth_per_position")])
def test_a_depth_that_is_read_worse_than_the_ratio_is_not_the_form(strings, noise, form):
    subject = cl.Subject(Blurring(noise), vocab=VOCAB, hooks="stream")
    result = cl.probe(subject, "dyck1", strings, baselines=("majority", "token_position"))
    assert result.scores.r2.item() > 0.95
    assert result.verdicts.stored_as.item() == form


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dyck2", "dyck8"])
def test_two_layers_learn_a_stack_and_close_the_bracket_put_on_top(name):
    model = cl.train(name, seed=11)
    assert model.cfg.n_layers == 2
    verdicts = cl.examine(model, name, 3000, **BRIEFLY).verdicts.set_index("target")
    assert list(verdicts.index) == ["depth", "top", "distance"]
    assert verdicts.recognition["top"] >= 0.99
    assert verdicts.readable["top"] and verdicts.used["top"]
