"""Whole analyses on emulated devices, which refuse to mix tensors as real ones do."""

import pandas as pd
import pytest
import torch
from stock import HAS_HOOKED_TRANSFORMER, VOCAB, hugging_face_model, ids_of, seeded, stock_model
from subjects.emulation import Devices
from torch import nn

import counterlens as cl

MIDDLE = "blocks.0.hook_resid_mid"
STRINGS = cl.language("dyck1").sample(520, max_len=16)
pytestmark = pytest.mark.filterwarnings(
    "ignore:MPS backend", "ignore::counterlens.ShortfallWarning"
)


def places(model):
    return {name: str(tensor.device) for name, tensor in model.state_dict(keep_vars=True).items()}


class Split(nn.Module):
    def __init__(self):
        super().__init__()
        with seeded():
            self.embed, self.mix, self.out = nn.Embedding(10, 8), nn.Linear(8, 8), nn.Linear(8, 2)

    def forward(self, ids):
        return self.out(self.mix(self.embed(ids).cumsum(1).to(self.mix.weight.device)))


def test_the_emulation_refuses_what_devices_do():
    with Devices():
        there = torch.ones(2, device="cuda:1")
        assert (2 * there[torch.tensor([0])]).device == torch.device("cuda:1")
        assert there.cpu().numpy().tolist() == [1, 1]
        for mistake in (
            lambda: there + torch.ones(2),
            lambda: there + there.to("cuda"),
            lambda: torch.ones(2)[there.long()],
            there.numpy,
            there.to("mps").double,
        ):
            with pytest.raises((RuntimeError, TypeError)):
                mistake()


@pytest.mark.parametrize("device", ["cuda:1", pytest.param("mps", marks=pytest.mark.slow)])
def test_a_model_stays_on_its_device_and_gives_what_it_gives_on_the_cpu(dyck1, device):
    model, ran_on = cl.train(dyck1, 300, steps=60, width=16), set()
    options = {"rivals": (), "hooks": MIDDLE, "methods": ("steer", "swap", "erase")}
    expected = cl.examine(model, dyck1, STRINGS, **options)
    with Devices():
        model.to(device, print_details=False)
        before = places(model)
        model.embed.register_forward_hook(lambda *call: ran_on.add(call[-1].device.type))
        found = cl.examine(model, dyck1, STRINGS, **options)
        assert places(model) == before and ran_on == {torch.device(device).type}
        stream = model.run_with_cache(torch.tensor([[0, 0, 1]], device=device))[1][MIDDLE]
        assert found.lens(MIDDLE)(stream).device == stream.device
        assert cl.edit(model, dyck1, STRINGS, hook=MIDDLE)(stream).device == stream.device
        assert cl.activations(model, dyck1, 5, hook=MIDDLE)[1].device.type == "cpu"
    for name in ("scores", "effects", "heads"):
        pd.testing.assert_frame_equal(found.tables[name], expected.tables[name], atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "name", "training", "options"),
    [
        ("cuda", "dyck2", {"task": "lm", "positions": "rotary"}, {}),
        ("mps", "dyck1", {"task": "accept"}, {"kinds": ("classify", "regress")}),
        ("cuda", "shuffle2", {"task": "status"}, {"probe_layers": 2, "baselines": "control"}),
        ("cuda", "dyck1", {"task": "depth", "recipe": "paper"}, {"protocol": "published"}),
    ],
)
def test_every_path_runs_on_a_device(device, name, training, options, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    with Devices():
        model = cl.train(name, 300, steps=60, width=16, device=device, **training)
        assert set(places(model).values()) == {"cpu"}
        result = cl.examine(model, name, 520, hooks=MIDDLE, device=device, **options)
        result.save(tmp_path / "result")
        cl.save(model.to(device, print_details=False), tmp_path / "model")
    assert result.scores.score.notna().all()


@pytest.mark.parametrize("make", [stock_model, hugging_face_model, Split])
def test_a_model_is_lent_to_a_device_and_comes_back_even_after_an_error(dyck1, make):
    model, ran_on = make(), set()

    def readout(logits):
        ran_on.add(str(logits.device))
        if len(logits) > 30:
            raise MemoryError
        return logits[..., :2] > 0

    subject = cl.Subject(model, vocab=VOCAB, readout=readout)
    with Devices():
        cl.probe(subject, dyck1, STRINGS[:20], kinds="regress", device=torch.device("cuda:1"))
        with pytest.raises(MemoryError):
            cl.evaluate(subject, dyck1, STRINGS, device="cuda:1")
        assert ran_on == {"cuda:1"} and set(places(model).values()) == {"cpu"}
        model(ids_of("()"))


@pytest.mark.skipif(not HAS_HOOKED_TRANSFORMER, reason="only 3.9 forgets the device's number")
def test_a_hooked_transformer_whose_config_names_another_gpu(dyck1):
    with Devices():
        model = stock_model().to(torch.device("cuda:1"), print_details=False)
        assert len(cl.activations(cl.Subject(model, vocab=VOCAB), dyck1, 5, hook=MIDDLE)[0])
        assert model.cfg.device == "cuda"


def split_hooked_transformer():
    if not HAS_HOOKED_TRANSFORMER:
        pytest.skip("TransformerLens 4 leaves splitting to Hugging Face")
    model = stock_model().to("cuda", print_details=False)
    model.cfg.n_devices = 2
    for part in (model.blocks[1], model.ln_final, model.unembed):
        part.to("cuda:1")
    return model


def split_module():
    model = Split().to("cuda:1")
    model.embed.to("cuda:0")
    return model


@pytest.mark.parametrize(
    "make", [split_module, pytest.param(split_hooked_transformer, marks=pytest.mark.slow)]
)
def test_a_split_model_runs_where_it_is_and_is_never_moved(dyck1, make):
    with Devices():
        subject = cl.Subject(make(), vocab=VOCAB, readout=lambda logits: logits[..., :2] > 0)
        before = places(subject.model)
        result = cl.examine(subject, dyck1, STRINGS, rivals=(), skip=("geometry", "harder"))
        assert result.scores.untrained.notna().all() and len(result.effects)
        with pytest.raises(cl.InputError, match="split over cuda:0, cuda:1"):
            cl.probe(subject, dyck1, STRINGS, device="cpu")
        assert places(subject.model) == before


@pytest.mark.parametrize("device", ["meta", "abacus", "cuda:99"])
def test_a_device_that_cannot_be_used_is_named(dyck1, device):
    with pytest.raises(cl.InputError, match=f"device '{device}' cannot be used"):
        cl.evaluate(cl.Subject(Split(), vocab=VOCAB, readout="sigmoid"), dyck1, 5, device=device)
