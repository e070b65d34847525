import json
import shutil
from pathlib import Path

import pytest
import torch

import counterlens as cl

FIXTURE = Path(__file__).parents[1] / "fixtures" / "model-v1"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "model")


def test_format_1_opens_with_its_language_hashes_and_snapshots():
    """Written under TransformerLens 3.9: post-norm, rotary, a BOS and symbols that are words."""
    expected = json.loads((FIXTURE / "expected.json").read_text())
    model = cl.load(FIXTURE)
    for step, logits in expected["logits"].items():
        found = model if step == "final" else cl.snapshots(model)[step]
        torch.testing.assert_close(
            found(expected["string"])[0], torch.tensor(logits), atol=1e-4, rtol=0
        )
    language = model.counterlens.language
    assert language.counters(expected["string"]).flatten().tolist() == [1, 2, 1, 0]
    seen = cl.evaluate(model, language, [expected["string"], "begin " * 9 + "end " * 9])
    assert seen.trained_on.tolist() == [True, False]


@pytest.mark.parametrize("name", ["trained_dyck1", "tracr_dyck1"])
def test_a_loaded_model_is_identical(request, name, tmp_path):
    model = request.getfixturevalue(name)
    cl.save(model, tmp_path / "model")
    loaded = cl.load(tmp_path / "model")
    assert torch.equal(loaded("(()())"), model("(()())"))
    before, after = model.counterlens, loaded.counterlens
    for part in ("language", "task", "source", "architecture", "details"):
        assert getattr(after, part) == getattr(before, part)
    assert after.trained_on.tolist() == before.trained_on.tolist()
    assert torch.equal(after.twin(1)("(())"), before.twin(1)("(())"))


def test_the_current_weights_are_saved_and_only_over_a_folder_if_asked(tmp_path):
    model, path = cl.load(FIXTURE), tmp_path / "model"
    cl.save(model, path)
    with torch.no_grad():
        for weight in model.parameters():
            weight.mul_(1.5)
    with pytest.raises(cl.InputError, match="overwrite"):
        cl.save(model, path)
    assert not torch.equal(cl.load(path)("begin end"), model("begin end"))
    cl.save(model, path, overwrite=True)
    assert torch.equal(cl.load(path)("begin end"), model("begin end"))


def test_a_model_that_could_not_be_loaded_is_not_saved(tmp_path):
    with pytest.raises(cl.InputError, match="only a model from train"):
        cl.save(torch.nn.Linear(1, 1), tmp_path / "model")
    model = cl.load(FIXTURE)
    model.blocks[0].mlp.register_parameter("gain", torch.nn.Parameter(torch.ones(1)))
    with pytest.raises(cl.InputError, match="gain is unexpected"):
        cl.save(model, tmp_path / "model")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name", ["model.json", "model.safetensors", "trained_on.safetensors", "snapshots.safetensors"]
)
def test_a_damaged_or_missing_file_is_named(folder, name):
    data = (folder / name).read_bytes()
    for damaged in (data[: len(data) // 2], data[:-1] + bytes([data[-1] ^ 1])):
        (folder / name).write_bytes(damaged)
        with pytest.raises(cl.InputError, match=f"{name} is damaged"):
            cl.load(folder)
    (folder / name).unlink()
    with pytest.raises(cl.InputError, match=name):
        cl.load(folder)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("format_version", 2, "format 2.*upgrade counterlens"),
        ("task", "status", "does not fit its language"),
        ("language", {"start": 3}, "language"),
        ("architecture", {"width": 16}, "has shape"),
        ("architecture", {"layers": 10**9}, "sizes differ"),
        ("architecture", {"norm": "pre"}, "ln_final.b is missing"),
    ],
)
def test_a_wrong_description(folder, key, value, message):
    record = json.loads((folder / "model.json").read_text())
    record[key] = record[key] | value if isinstance(value, dict) else value
    (folder / "model.json").write_text(json.dumps(record))
    with pytest.raises(cl.InputError, match=message):
        cl.load(folder)
