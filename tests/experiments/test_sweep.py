import shutil

import pandas as pd
import pytest
from experiments.sweep_files import finished, sweep_here, write_sweep

import counterlens as cl
from counterlens.experiments.sweep import sweep
from counterlens.experiments.sweep.cell import Failure, attempt
from counterlens.experiments.sweep.folder import held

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
        with pytest.raises(cl.InputError, match="did not write|holds a saved result"):
            sweep(file, taken)
    with pytest.raises(cl.InputError, match="it is a file"):
        sweep(file, file)


@pytest.mark.parametrize(
    ("top", "options", "message"),
    [
        ("", {"workers": 0}, "workers=0"),
        ("", {"workers": 2, "scheduler": "tcp://127.0.0.1:1"}, "either a scheduler or workers"),
        ('device = "abacus"', {}, "device 'abacus'"),
    ],
)
def test_impossible_ways_to_run_are_refused(tmp_path, top, options, message):
    with pytest.raises(cl.InputError, match=message):
        sweep(write_sweep(tmp_path, f"{SEEDS}\n{top}"), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
