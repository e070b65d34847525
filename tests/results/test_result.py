import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from stock import VOCAB, Counting, next_token_logits

import counterlens as cl
from counterlens.results import store

NAMES = ["=1+1", "'quoted", "NA", "007", " -x", '<b>&"a,b"\n', "@π"]
FIXTURES = Path(__file__).parents[1] / "fixtures"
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
    result = cl.load_result(FIXTURES / "result-v1")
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


def test_format_1_keeps_its_verdicts_and_loses_nothing_when_saved_again(tmp_path):
    old = cl.load_result(FIXTURES / "result-v1")
    assert "made by counterlens 0.1" in old.notes[-1]
    stored = pd.read_csv(FIXTURES / "result-v1" / "effects.csv").query("target == 'depth'")
    assert old.verdicts.used.tolist() == [stored.used.eq(True).any()]
    old.save(tmp_path / "again")
    again = cl.load_result(tmp_path / "again")
    assert (again.notes, again.settings) == (old.notes, old.settings)
    for name in (*old.tables, "verdicts"):
        pd.testing.assert_frame_equal(getattr(again, name), getattr(old, name), check_exact=True)


def test_format_2_opens_whole():
    result = cl.load_result(FIXTURES / "result-v2")
    empty = {name for name, frame in result.tables.items() if frame.empty}
    assert (empty, result.axes) == ({"sites", "comparison"}, ("width", "tied"))
    verdict, stored = result.verdicts.iloc[0], pd.read_csv(FIXTURES / "result-v2" / "verdicts.csv")
    assert (verdict.model, verdict.width, verdict.tied) == ("=tiny", 4, False)
    for column in ("hook", "readable", "learned", "used", "stored_as", "fingerprint"):
        assert verdict[column] == stored[column].item()
    assert result.subjects[0]["vocab"] == {"(": 0, ")": 1}
    assert result.lens(target="depth")(torch.zeros(3, 4)).shape == (3,)
    assert "=tiny" in cl.dashboard(result).html()


@pytest.mark.parametrize(
    ("name", "column", "value", "message"),
    [
        ("examples", "decoded", "1 x", "line 2 has the wrong number of values under 'decoded'"),
        ("examples", "depth", "1", "line 2 has the wrong number of values under 'depth'"),
        ("examples", "string", "", "line 2 has no string"),
        ("examples", "mistakes", "few", "'mistakes' does not hold int64"),
        ("attention", "percent", "100", "line 2 has the wrong number of values under 'percent'"),
        ("scores", "readable", "maybe", "'readable' does not hold boolean"),
    ],
)
def test_a_cell_edited_by_hand_is_named(tmp_path, name, column, value, message):
    file = shutil.copytree(FIXTURES / "result-v2", tmp_path / "r") / f"{name}.csv"
    cells = pd.read_csv(file, dtype=str)
    cells.loc[0, column] = value
    cells.to_csv(file, index=False)
    with pytest.raises(cl.InputError, match=f"{name}.csv is missing or damaged.*{message}"):
        cl.load_result(tmp_path / "r")


@pytest.mark.parametrize("axis", [{"recipe": "paper"}, {"depth": 2}, {"model": "a"}, {"w": [1]}])
def test_an_axis_never_hides_a_column(result, axis):
    with pytest.raises(cl.InputError, match=r"another name, such as 'train_|must be one number"):
        result.with_axes(**axis)


def test_an_axis_never_merges_models(result):
    joined = cl.concat(result.with_axes(width=width) for width in (8, 16))
    with pytest.raises(cl.InputError, match="would merge them"):
        joined.with_axes(width=32)
    assert set(result.with_axes(width=8).with_axes(width=16).scores.width) == {16}


@pytest.mark.parametrize(
    ("value", "other"),
    [(np.int64(8), {}), (np.True_, {}), (8, {"width": "wide"}), (8, {"width": None})],
)
def test_verdicts_outlive_joining_saving_and_loading_whatever_the_axes(tmp_path, other, value):
    full = cl.load_result(FIXTURES / "result-v1")
    joined = cl.concat([full.with_axes(width=value), cl.Result(full.scores).with_axes(**other)])
    joined.save(tmp_path / "r")
    for found in (joined, cl.load_result(tmp_path / "r")):
        assert found.axes == ("width",)
        assert found.verdicts.used.tolist() == [full.verdicts.used.item(), pd.NA]
        assert found.verdicts.recognition[0] == full.verdicts.recognition.item()


def test_concat_keeps_every_note_once(result):
    failed = replace(result, notes=("3 of 8 cells failed", "shared"))
    joined = cl.concat([failed, replace(result, notes=("shared",))])
    assert joined.notes == ("3 of 8 cells failed", "shared")


@pytest.fixture(scope="module")
def two(dyck1):
    """A model that uses its depth and one that ignores it, with the first one's causal tests."""

    def ignoring(depth, lowest):
        return next_token_logits(0 * depth, lowest)

    good, weak = (
        cl.Subject(Counting(answer), vocab=VOCAB, hooks="stream", name="trained")
        for answer in (next_token_logits, ignoring)
    )
    strings = dyck1.sample(600, max_len=20)

    def compare(**models):
        return cl.compare(models, dyck1, strings, baselines="majority")

    return good, weak, compare, cl.intervene(good, dyck1, strings, methods="steer")


def test_rows_go_to_the_model_that_made_them_whatever_it_is_called(two):
    good, weak, compare, effects = two
    assert set(effects.model) == {"trained"}
    result = compare(trained=weak, good=good).with_axes(width=8).adding(effects=effects)
    assert result.verdicts.used.tolist() == [pd.NA, True]
    assert set(zip(result.effects.model, result.effects.width, strict=True)) == {("good", 8)}
    assert "good" in cl.dashboard(result).html()
    with pytest.raises(cl.InputError, match="not in the result"):
        compare(trained=weak).adding(effects=effects)


def test_a_readout_leaves_a_model_itself_and_another_input_does_not(two):
    good, _, compare, effects = two
    read = compare(read=replace(good, readout="softmax", suffix=2))
    assert read.adding(effects=effects).verdicts.used.item()
    with pytest.raises(cl.InputError, match="not in the result"):
        compare(trained=replace(good, prefix=1)).adding(effects=effects)


def test_concat_never_merges_two_models_of_one_name(two):
    good, weak, compare, effects = two
    elsewhere = compare(trained=replace(weak, hooks="embed"))
    joined = cl.concat([elsewhere, compare(trained=good)]).adding(effects=effects)
    assert joined.axes == ("run",) and len(joined.models) == 2
    assert joined.verdicts.used.tolist() == [pd.NA, True]


def test_a_result_without_a_seed_axis_joins_those_with_one(two):
    good, weak, compare, effects = two
    seeds = [compare(trained=weak).with_axes(seed=seed) for seed in (1, 2)]
    joined = cl.concat([*seeds, compare(good=good).adding(effects=effects)])
    assert joined.verdicts.seed.tolist() == [1, 2, 0]
    assert joined.verdicts.used.tolist() == [pd.NA, pd.NA, True]


def test_what_is_no_table_of_its_kind_is_refused(two, result):
    effects = two[-1]
    for tables, message in (
        ({"effect": effects}, "did you mean 'effects'"),
        ({"heads": effects}, "not a table of heads: it lacks layer"),
        ({"effects": effects.assign(effect="large")}, "not a table of effects"),
    ):
        with pytest.raises(cl.InputError, match=message):
            result.adding(**tables)
