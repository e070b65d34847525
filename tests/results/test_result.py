import csv
import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch

import counterlens as cl
from counterlens.results import store

NAMES = ["=1+1", "'quoted", "NA", "007", " -x", '<b>&"a,b"\n', "@π"]
LAST = "blocks.0.hook_resid_post"


@pytest.fixture(scope="module")
def result(dyck1, trained_dyck1):
    models = dict.fromkeys(NAMES, trained_dyck1)
    return cl.compare(models, dyck1, dyck1.sample(500), hooks=LAST, baselines=("majority",))


def test_a_saved_result_opens_whole(result, tmp_path):
    labelled = result.with_axes(bos=True, positions="none")
    labelled.save(tmp_path / "r")
    loaded = cl.load_result(tmp_path / "r")
    for name, frame in labelled.tables.items():
        pd.testing.assert_frame_equal(loaded.tables[name], frame, check_exact=True)
    assert (loaded.axes, loaded.settings) == (labelled.axes, labelled.settings)
    x = torch.randn(50, 32, generator=torch.Generator().manual_seed(0))
    assert torch.equal(loaded.lens(model="NA")(x), result.lens(model="NA")(x))


def test_no_cell_is_a_formula_in_a_spreadsheet(result, tmp_path):
    result.save(tmp_path / "r")
    with (tmp_path / "r" / "scores.csv").open(encoding="utf-8", newline="") as file:
        models = [row["model"] for row in csv.DictReader(file)]
    assert models == ["'=1+1", "''quoted", "NA", "007", "' -x", NAMES[5], "'@π"]


def test_earlier_work_is_replaced_only_when_asked(result, tmp_path):
    folder = tmp_path / "r"
    result.save(folder)
    (folder / "notes.txt").write_text("mine")
    smaller = cl.Result(result.scores.head(1))
    with pytest.raises(cl.InputError, match="holds earlier work"):
        smaller.save(folder)
    smaller.save(folder, overwrite=True)
    assert len(cl.load_result(folder).scores) == 1
    assert (folder / "notes.txt").read_text() == "mine"
    assert not (folder / "examples.csv").exists()
    with pytest.raises(cl.InputError, match="did not write"):
        result.save(tmp_path, overwrite=True)


def test_an_interrupted_save_leaves_the_old_result_alone(result, tmp_path, monkeypatch):
    result.save(tmp_path / "r")

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(store, "write_json", interrupt)
    with pytest.raises(KeyboardInterrupt):
        cl.Result(result.scores.head(1)).save(tmp_path / "r", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["r"]
    assert len(cl.load_result(tmp_path / "r").scores) == len(NAMES)


@pytest.mark.parametrize("name", ["scores.csv", "probes.safetensors", "manifest.json"])
def test_a_damaged_file_is_named(result, tmp_path, name):
    result.save(tmp_path / "r")
    file = tmp_path / "r" / name
    file.write_bytes(file.read_bytes()[:400])
    with pytest.raises(cl.InputError, match=f"{name} is .*damaged"):
        cl.load_result(tmp_path / "r")


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(cl.InputError, match=r"result format 99.*upgrade counterlens"):
        cl.load_result(tmp_path)


def test_format_1_opens_whole():
    result = cl.load_result(Path(__file__).parents[1] / "fixtures" / "result-v1")
    filled = {name for name, frame in result.tables.items() if len(frame)}
    assert filled == set(result.tables) - {"comparison", "curves", "attention", "geometry"}
    assert result.scores.model.tolist() == ["=tracr", "=tracr"]
    assert result.scores.readable.tolist() == [False, True]
    assert result.scores.score[1] == 1
    lens = result.lens(result.scores.hook[1])
    assert lens(torch.zeros(3, *lens.shape)).shape == (3,)
    assert "=tracr" in cl.dashboard(result).html()


def test_concat_keeps_models_of_one_name_apart(result):
    reseeded = replace(result, scores=result.scores.assign(seed=1))
    assert cl.concat([result, reseeded]).axes == ("seed",)
    twice = cl.concat([result, result])
    assert twice.scores.run.tolist() == [1] * len(NAMES) + [2] * len(NAMES)
    assert twice.lens(model="007", run=2).shape == (32,)
    other_hook = replace(result, scores=result.scores.assign(hook="hook_embed"))
    merged = cl.concat([result, other_hook])
    assert (merged.axes, len(merged.models)) == ((), len(NAMES))
