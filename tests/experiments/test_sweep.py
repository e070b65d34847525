import json
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from experiments.sweep_files import finished, sweep_here, write_sweep

import counterlens as cl
from counterlens.experiments.sweep import local, sweep
from counterlens.experiments.sweep.cell import Failure, attempt
from counterlens.experiments.sweep.folder import held
from counterlens.experiments.sweep.grid import read_grid

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "sweep-v1"
SEEDS = 'language = "dyck1"\nseed = [0, 1]'


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    return folder / "out", sweep_here(write_sweep(folder, SEEDS), folder / "out")


@pytest.fixture
def out(first, tmp_path):
    return shutil.copytree(first[0], tmp_path / "out")


def refuse(cell):
    return Failure("refused")


def test_the_folder_is_a_result_that_marks_models_which_fall_short(first):
    out, outcome = first
    assert (outcome.ran, outcome.reused, outcome.failures) == (2, 0, [])
    result = cl.load_result(out)
    pd.testing.assert_frame_equal(result.scores, outcome.result.scores)
    assert result.axes == ("seed",) and result.scores.seed.tolist() == [0, 1]
    assert result.models.falls_short.tolist() == [True, True]
    assert result.lens(seed=1) is not None
    assert (out / "report.html").stat().st_size > 0


@pytest.mark.filterwarnings("ignore::counterlens.ShortfallWarning")
def test_a_cell_is_what_its_seed_gives_in_python(tmp_path, dyck1):
    rest = '[intervene]\nhooks = "blocks.0.hook_resid_mid"\nmethods = "steer"'
    file = write_sweep(tmp_path, 'language = "dyck1"\nseed = 3', "bos = [true]", rest=rest)
    result = sweep_here(file, tmp_path / "out").result
    model = cl.train(dyck1, seed=3, bos=True, steps=10, width=8, heads=2)
    strings = dyck1.sample(500, seed=3)
    options = {"hooks": "blocks.0.hook_resid_post", "baselines": "majority", "kinds": "regress"}
    scores = cl.probe(model, dyck1, strings, seed=3, **options).scores
    assert result.scores.score.tolist() == pytest.approx(scores.score.tolist(), abs=1e-3)
    assert result.scores.bos.tolist() == [True]
    assert set(zip(result.effects.bos, result.effects.method, strict=True)) == {(True, "steer")}
    (folder,) = pd.read_csv(tmp_path / "out" / "cells.csv").folder
    assert cl.load(tmp_path / "out" / folder)("(())").allclose(model("(())"), atol=1e-3)


def test_a_grown_grid_reuses_its_cells_and_equals_a_fresh_one(tmp_path, out):
    file = write_sweep(tmp_path, SEEDS, 'positions = ["none", "sinusoidal"]')
    grown = sweep_here(file, out)
    assert (grown.ran, grown.reused) == (2, 2)
    assert grown.result.scores.positions.tolist() == ["none", "sinusoidal"] * 2
    sweep_here(file, tmp_path / "fresh")
    assert (out / "scores.csv").read_bytes() == (tmp_path / "fresh" / "scores.csv").read_bytes()


def test_changed_settings_reuse_nothing_and_lose_nothing(tmp_path, out):
    table = (out / "scores.csv").read_bytes()
    (out / "notes.txt").write_text("mine")
    changed = sweep_here(write_sweep(tmp_path, SEEDS, "bos = true"), out, refuse)
    assert (changed.reused, changed.result) == (0, None)
    left = {path.name for path in out.glob("[!.]*")}
    assert left == {"cells.csv", "models", "notes.txt", "sweep.json"}
    assert sweep_here(write_sweep(tmp_path, SEEDS), out, refuse).reused == 2
    assert (out / "scores.csv").read_bytes() == table


def test_a_damaged_cell_is_run_again_and_drafts_are_cleared(tmp_path, out):
    table = (out / "scores.csv").read_bytes()
    (out / "models" / finished(out)[0] / "result" / "scores.csv").write_text("model")
    (out / "models" / ".dyck1-seed0.1234.partial").mkdir()
    outcome = sweep_here(write_sweep(tmp_path, SEEDS), out)
    assert (outcome.ran, outcome.reused) == (1, 1)
    assert (out / "scores.csv").read_bytes() == table
    assert not list(out.rglob("*.partial"))


@pytest.mark.parametrize(
    ("name", "missing"),
    [("model.json", False), ("model.safetensors", True), ("trained_on.safetensors", False)],
)
def test_a_cell_whose_model_is_not_whole_is_run_again(tmp_path, out, name, missing):
    file = out / "models" / finished(out)[0] / name
    whole = file.read_bytes()
    file.unlink()
    if not missing:
        file.write_bytes(whole[:-2] + bytes([whole[-2] ^ 1]) + whole[-1:])
    outcome = sweep_here(write_sweep(tmp_path, SEEDS), out)
    assert (outcome.ran, outcome.reused) == (1, 1)
    assert file.read_bytes() == whole


def test_a_copy_without_its_hidden_files_resumes(tmp_path, out):
    for hidden in out.rglob(".*"):
        hidden.unlink()
    (out / "models" / finished(out)[0] / "model.safetensors").unlink()
    outcome = sweep_here(write_sweep(tmp_path, SEEDS), out)
    assert (outcome.ran, outcome.reused) == (1, 1)


def test_a_users_table_is_refused_before_any_cell_runs(tmp_path, out):
    (out / "effects.csv").write_text("mine")
    file = write_sweep(tmp_path, SEEDS, rest="[intervene]")
    with pytest.raises(cl.InputError, match=r"effects\.csv is not part of the saved sweep"):
        sweep_here(file, out, pytest.fail)
    assert (out / "effects.csv").read_text() == "mine"


def test_format_1_opens_whole():
    result = cl.load_result(FORMAT_1)
    assert result.axes == ("seed",) and result.scores.score.tolist() == pytest.approx([0.2125393])
    (folder,) = pd.read_csv(FORMAT_1 / "cells.csv").folder
    assert cl.load_result(FORMAT_1 / folder / "result").scores.score.equals(result.scores.score)
    expected = json.loads((FORMAT_1 / "expected.json").read_text())
    logits = cl.load(FORMAT_1 / folder)(expected["string"])[0]
    assert logits.allclose(torch.tensor(expected["logits"]), atol=1e-4)


def test_a_later_version_adds_its_cells_to_format_1_and_loses_none(tmp_path, monkeypatch):
    def files(folder):
        return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}

    out = shutil.copytree(FORMAT_1, tmp_path / "out")
    for module in ("grid", "cell"):
        monkeypatch.setattr(f"counterlens.experiments.sweep.{module}.version", lambda _: "99")
    outcome = sweep_here(out / "grid.toml", out)
    assert (outcome.ran, outcome.reused, len(finished(out))) == (1, 0, 2)
    assert files(FORMAT_1 / "models").items() < files(out / "models").items()
    (folder,) = pd.read_csv(out / "cells.csv").folder
    assert (out / folder).is_dir() and not (FORMAT_1 / folder).exists()
    assert (out / "grid.toml").exists()


def test_a_scheduler_imports_nothing_heavy_to_unpickle_a_cell(tmp_path):
    (place,) = read_grid(write_sweep(tmp_path)).places
    code = (
        "import pickle, sys\n"
        "import counterlens.experiments.sweep.cluster, counterlens.experiments.sweep.local\n"
        "pickle.load(sys.stdin.buffer)\n"
        "print({'numpy', 'pandas', 'torch'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(place.cell))
    assert printed.strip() == b"set()"


def test_a_workers_death_is_explained_without_sigkill_as_on_windows(monkeypatch):
    monkeypatch.delattr(signal, "SIGKILL", raising=False)
    terminated = SimpleNamespace(join=lambda: None, exitcode=-signal.SIGTERM)
    assert "ended by signal 15" in local._cause_of_death(terminated).cause


def test_a_failed_cell_is_reported_and_tried_again(tmp_path, out, monkeypatch):
    def train(language, *, seed, **options):
        if seed == 3:
            raise MemoryError("no room")
        return real(language, seed=seed, **options)

    real = cl.train
    file = write_sweep(tmp_path, 'language = "dyck1"\nseed = [0, 1, 2, 3]')
    with monkeypatch.context() as patched:
        patched.setattr("counterlens.models.train.train", train)
        outcome = sweep_here(file, out)
    assert outcome.failures == [("language=dyck1, seed=3", "MemoryError: no room")]
    assert cl.load_result(out).scores.seed.tolist() == [0, 1, 2]
    assert pd.read_csv(out / "cells.csv").failure.notna().tolist() == [False] * 3 + [True]
    again = sweep_here(file, out)
    assert (again.ran, again.reused, again.failures) == (1, 3, [])


def test_a_worker_of_another_version_refuses_its_cell(tmp_path):
    def elsewhere(cell):
        return attempt(cell.model_copy(update={"version": "99"}))

    ((_, cause),) = sweep_here(write_sweep(tmp_path), tmp_path / "out", elsewhere).failures
    assert "the worker has counterlens" in cause


def test_a_second_sweep_on_one_folder_is_refused(tmp_path, out):
    with held(out), pytest.raises(cl.InputError, match="another sweep is running"):
        sweep(write_sweep(tmp_path, SEEDS), out)


def test_only_a_new_folder_or_a_sweeps_is_taken(tmp_path, first):
    file = write_sweep(tmp_path)
    first[1].result.save(tmp_path / "result")
    for taken in (tmp_path, tmp_path / "result"):
        with pytest.raises(cl.InputError, match=r"did not write|holds a saved result"):
            sweep(file, taken)
    with pytest.raises(cl.InputError, match="it is a file"):
        sweep(file, file)


@pytest.mark.parametrize(
    ("top", "options", "message"),
    [
        ("", {"workers": 0}, "workers=0"),
        ("", {"workers": 2, "scheduler": "tcp://127.0.0.1:1"}, "either a scheduler or workers"),
        ('device = "abacus"', {}, "device 'abacus'"),
        ('device = "gpu"', {"scheduler": "tcp://127.0.0.1:1"}, "no device 'gpu'"),
        ("", {"workers": "2"}, "must be a whole number"),
        ("", {"scheduler": 8786}, "not an address"),
    ],
)
def test_impossible_ways_to_run_are_refused(tmp_path, top, options, message):
    with pytest.raises(cl.InputError, match=message):
        sweep(write_sweep(tmp_path, f"{SEEDS}\n{top}"), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_task_can_be_an_axis(tmp_path):
    file = write_sweep(tmp_path, train='task = ["lm", "accept"]', rest="[intervene]")
    outcome = sweep_here(file, tmp_path / "out")
    assert outcome.failures == []
    result = cl.load_result(tmp_path / "out")
    assert result.verdicts.task.tolist() == ["lm", "accept"]
    assert result.verdicts.recognition.notna().all()
    assert set(result.effects.method[result.effects.task == "accept"]) == {"erase"}


def test_a_stack_with_its_own_alphabet_and_the_roles_of_its_heads(tmp_path):
    top = 'language = "dyck2"\nalphabet = "aAbB"\nhead_roles = true'
    outcome = sweep_here(write_sweep(tmp_path, top), tmp_path / "out")
    assert outcome.failures == []
    assert outcome.result.verdicts.target.tolist() == ["depth", "top", "distance"]
    assert outcome.result.heads.top_attention.between(0, 1).all()
    (cell,) = finished(tmp_path / "out")
    assert cl.load(tmp_path / "out" / "models" / cell).counterlens.language.alphabet == tuple(
        "aAbB"
    )
