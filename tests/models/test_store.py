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


def test_a_change_that_is_no_weight_is_not_saved_as_another_model(trained_dyck1, tmp_path):
    cl.save(trained_dyck1, tmp_path / "model")
    changed, hooked = (cl.load(tmp_path / "model") for _ in range(2))
    mlp = changed.blocks[0].mlp
    if hasattr(mlp, "original_component"):
        mlp.original_component.act = torch.tanh
    else:
        mlp.act_fn = torch.tanh
    hooked.add_hook("blocks.0.hook_attn_out", lambda values, hook: values / 2)
    for model in (changed, hooked):
        with pytest.raises(cl.InputError, match="its weights alone give other outputs"):
            cl.save(model, tmp_path / "changed")
    assert not (tmp_path / "changed").exists()


def test_fine_tuning_ends_what_was_known_of_training_and_a_cast_does_not(trained_dyck1, tmp_path):
    cl.save(trained_dyck1, tmp_path / "model")
    tuned, cast = (cl.load(tmp_path / "model") for _ in range(2))
    tuned("(())").sum().backward()
    torch.optim.Adam(tuned.parameters(), lr=1e-5).step()
    cl.save(tuned, tmp_path / "tuned")
    for model in (tuned, cl.load(tmp_path / "tuned")):
        assert cl.evaluate(model, "dyck1", ["()"]).trained_on.isna().all()
    assert "recognition" not in model.counterlens.details

    cl.save(cast.to(torch.bfloat16, print_details=False), tmp_path / "cast")
    loaded = cl.load(tmp_path / "cast")
    assert loaded.counterlens.details == trained_dyck1.counterlens.details
    assert cl.evaluate(loaded, "dyck1", ["()"]).trained_on.all()


@pytest.mark.parametrize("task", ["lm", "accept"])
def test_a_language_model_and_a_classifier_come_back_with_their_task(dyck1, task, tmp_path):
    strings = dyck1.sample(90, max_len=12) + [")(", "(()"] * (task == "accept")
    with pytest.warns(cl.ShortfallWarning):
        model = cl.train(dyck1, strings, task=task, steps=8, width=8)
    cl.save(model, tmp_path / "model")
    loaded = cl.load(tmp_path / "model")
    table = cl.evaluate(loaded, dyck1, strings)
    assert loaded.counterlens.task == task and table.equals(cl.evaluate(model, dyck1, strings))
    assert table.correct.mean() == pytest.approx(model.counterlens.details["recognition"])


def test_only_true_overwrites(folder):
    with pytest.raises(cl.InputError, match="overwrite='no' must be True or False"):
        cl.save(cl.load(folder), folder, overwrite="no")
