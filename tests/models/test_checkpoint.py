import sys
import types
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import counterlens as cl
from counterlens.models.architecture import sinusoids

IDS = {"T": 0, "]": 1, "(": 2, "[": 3, ")": 4}


def authors_model(width=12, heads=3, layers=2):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = nn.Module()
        model.encoder, model.decoder = nn.Embedding(5, width), nn.Linear(width, 4)
        layer = nn.TransformerEncoderLayer(width, heads, 7, dropout=0)
        model.transformer_encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        for weight in model.parameters():
            nn.init.normal_(weight, std=0.4)
    model.pos_encoder = nn.Module()
    model.pos_encoder.register_buffer("pe", sinusoids(500, width)[:, None])
    return model.eval()


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Saves a state dict as the authors' code does, with their class in their module."""
    voc_class = type("Voc", (), {"__module__": "src.utils.helper"})
    for name in ("src", "src.utils", "src.utils.helper"):
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(Voc=voc_class))

    def write(state, **extra):
        voc = voc_class()
        voc.w2id = IDS
        state = {f"model.{name}": value for name, value in state.items()}
        content = {"model_state_dict": state, "voc": voc, "train_loss": np.float64(0.1), **extra}
        torch.save(content, tmp_path / "model.pt")
        return tmp_path / "model.pt"

    return write


@pytest.mark.parametrize("positions", [False, True])
def test_logits_and_stream_match_torchs_own_layers(write, shuffle2, positions):
    theirs = authors_model()
    with pytest.warns(cl.ShortfallWarning, match="recognises 0.0%"):
        ours = cl.import_checkpoint(
            write(theirs.state_dict()), shuffle2, heads=3, positions=positions
        )
    text = "([)([])]TT"
    tokens = torch.tensor([["()[]T".index(symbol) for symbol in text]])
    logits, cache = ours.run_with_cache(tokens)

    stream = {}
    x = theirs.encoder(torch.tensor([[IDS[symbol]] for symbol in text])) * 12**0.5
    x = x + positions * theirs.pos_encoder.pe[: len(text)]
    for index, layer in enumerate(theirs.transformer_encoder.layers):
        hook = f"blocks.{index}.hook_resid"
        layer.norm1.register_forward_hook(lambda *a, h=hook: stream.update({f"{h}_mid": a[-1]}))
        stream[f"{hook}_pre"] = x
        x = stream[f"{hook}_post"] = layer(x, nn.Transformer.generate_square_subsequent_mask(10))
    assert len(stream) == 6
    for hook, expected in stream.items():
        torch.testing.assert_close(cache[hook][0], expected[:, 0], atol=1e-4, rtol=0)
    torch.testing.assert_close(logits[0], theirs.decoder(x)[:, 0], atol=1e-4, rtol=0)
    assert ours.cfg.n_ctx >= 512
    assert ours.counterlens.trained_on is None


@pytest.mark.parametrize(
    ("name", "heads", "rates"),
    [
        ("dyck1", 4, (1, 1, 1)),
        ("shuffle2", 1, (1, 0.946, 0.173)),
        pytest.param("shuffle4", 1, (0.9995, 0.987, 0.76), marks=pytest.mark.slow),
        pytest.param("shuffle6", 1, (1, 0.959, 0.279), marks=pytest.mark.slow),
    ],
)
def test_the_released_checkpoints_recognise_as_published(reference, name, heads, rates):
    language = cl.language(name)
    with warnings.catch_warnings(action="error", category=cl.ShortfallWarning):
        model = cl.import_checkpoint(reference / name / "model.pt", language, heads=heads)
    for index, rate in enumerate(rates):
        strings = cl.read_strings(reference / name / f"test{index}.txt", language)
        assert cl.evaluate(model, language, strings).correct.mean() == pytest.approx(rate, abs=1e-3)


@pytest.mark.parametrize("settings", [{"heads": 1}, {"heads": 4, "positions": True}])
def test_wrong_settings_are_refused_and_the_right_ones_named(reference, dyck1, settings):
    with pytest.raises(cl.InputError, match=r"heads=4, positions=False it recognises 100\.0%"):
        cl.import_checkpoint(reference / "dyck1" / "model.pt", dyck1, **settings)


@pytest.mark.parametrize(
    ("name", "heads", "too_many"),
    [
        ("dyck1", 4, [8]),
        ("shuffle2", 1, [2]),
        pytest.param("dyck1", 4, [16, 32], marks=pytest.mark.slow),
        pytest.param("shuffle2", 1, [4, 8], marks=pytest.mark.slow),
        pytest.param("shuffle4", 1, [2, 4], marks=pytest.mark.slow),
        pytest.param("shuffle6", 1, [2, 4], marks=pytest.mark.slow),
    ],
)
def test_too_many_heads_are_refused_and_the_true_count_named(reference, name, heads, too_many):
    for count in too_many:
        with pytest.raises(cl.InputError, match=f"and with heads={heads}, positions=False it"):
            cl.import_checkpoint(reference / name / "model.pt", name, heads=count)
    forced = cl.import_checkpoint(reference / name / "model.pt", name, heads=count, force=True)
    assert forced.cfg.n_heads == count


@pytest.mark.parametrize(
    ("name", "heads", "changes", "message"),
    [
        ("dyck1", 3, {}, "trained on the symbols"),
        ("shuffle2", 5, {}, "does not divide"),
        ("shuffle2", 0, {}, "heads"),
        ("shuffle2", 3, {"decoder.bias": torch.zeros(3)}, "decoder.bias' of shape"),
        ("shuffle2", 3, {"decoder.bias": torch.full((4,), torch.nan)}, "not finite"),
        ("shuffle2", 3, {"decoder.weight": None}, "no matrix"),
        ("shuffle2", 3, {"transformer_encoder.norm.bias": torch.zeros(12)}, "not part of"),
    ],
)
def test_a_file_that_does_not_fit(write, name, heads, changes, message):
    path = write(authors_model().state_dict() | changes)
    with pytest.raises(cl.InputError, match=message):
        cl.import_checkpoint(path, cl.language(name), heads=heads)


def test_a_file_that_is_no_checkpoint(write, shuffle2, tmp_path):
    whole = write(authors_model().state_dict()).read_bytes()
    (tmp_path / "cut.pt").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "text.pt").write_text("(())")
    torch.save(torch.zeros(2), tmp_path / "tensor.pt")
    causes = {"cut": "damaged", "text": "damaged", "tensor": "needs", "absent": "No such file"}
    for name, cause in causes.items():
        with pytest.raises(cl.InputError, match=cause):
            cl.import_checkpoint(tmp_path / f"{name}.pt", shuffle2, heads=3)


def test_pickled_code_never_runs(write, shuffle2, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with pytest.raises(cl.InputError, match="pickled code"):
        cl.import_checkpoint(write(authors_model().state_dict(), x=Touch()), shuffle2, heads=3)
    assert not (tmp_path / "ran").exists()
