"""Overwriting real work, from Python and from the command line."""

import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import counterlens as cl
from counterlens.cli import main
from counterlens.experiments.output import publish, unused_folder
from counterlens.folders.ownership import INVENTORY, NAMES

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def result():
    return cl.load_result(FIXTURES / "result-v1")


@pytest.fixture(scope="module")
def published(tmp_path_factory, result, trained_dyck1):
    folder = tmp_path_factory.mktemp("published") / "run"
    publish(result, folder, False, {"dyck1-trained": trained_dyck1})
    return folder


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch, published, dyck1):
    monkeypatch.chdir(tmp_path)
    Path("strings.txt").write_text("\n".join(dyck1.sample(50, max_len=16)))
    for kind in ("model", "result", "sweep"):
        shutil.copytree(FIXTURES / f"{kind}-v1", kind)
    return shutil.copytree(published, tmp_path / "run")


def files(folder):
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path): path.read_bytes() for path in found}


@pytest.mark.parametrize("flag", ["", "--overwrite"])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("probe model --out model", "model holds a saved model"),
        ("evaluate model --out model", "model holds a saved model"),
        ("intervene model --out model", "model holds a saved model"),
        ("evaluate model --out result", "result holds a saved result"),
        ("train dyck1 --out run", "run holds a saved result"),
        ("compile dyck1 --out result", "result holds a saved result"),
        ("run --out sweep", "sweep holds a saved sweep"),
        ("probe model --strings run/examples.csv --out run", "examples.csv is an input"),
        ("import model/model.safetensors dyck1 --heads 1 --out model", "is an input"),
    ],
)
def test_no_command_replaces_an_input_or_another_kind(capsys, line, message, flag):
    before = files(".")
    with pytest.raises(SystemExit):
        main(f"{line} {flag}".split())
    printed = capsys.readouterr().err
    assert message in printed and "overwrite" not in printed
    assert files(".") == before


def test_python_replaces_no_other_kind(result, trained_dyck1):
    before = files(".")
    for folder in ("model", "sweep"):
        with pytest.raises(cl.InputError, match=f"holds a saved {folder}"):
            result.save(folder, overwrite=True)
    with pytest.raises(cl.InputError, match="holds a saved result"):
        cl.save(trained_dyck1, "result", overwrite=True)
    assert files(".") == before


def test_a_model_is_examined_into_the_folder_that_holds_it():
    models = files("run/models")
    line = "intervene run/models/dyck1-trained --strings strings.txt --methods steer --out run"
    main([*line.split(), "--overwrite"])
    assert set(cl.load_result("run").scores.model) == {"trained"}
    assert files("run/models") == models and not Path("run/sites.csv").exists()


def test_an_evaluation_replaces_an_evaluation():
    line = "evaluate run/models/dyck1-trained --strings strings.txt --out checked --overwrite"
    main(line.split())
    Path("strings.txt").write_text("()")
    main(line.split())
    assert pd.read_csv("checked/evaluation.csv").string.tolist() == ["()"]


def test_a_protected_model_stops_a_run_before_it_trains(capsys, monkeypatch):
    monkeypatch.setattr("counterlens.experiments.run.run", pytest.fail)
    Path("run/models/dyck1-trained/model.safetensors").chmod(0o444)
    with pytest.raises(SystemExit):
        main(["run", "dyck1", "--out", "run", "--overwrite"])
    assert "model.safetensors is write-protected" in capsys.readouterr().err


def test_saving_a_loaded_result_over_itself_changes_nothing():
    before = files("run")
    cl.load_result("run").save("run", overwrite=True)
    assert files("run") == before


def test_new_models_replace_those_of_their_names_whole(result, trained_dyck1):
    with_snapshots = cl.load("model")
    for name in ("dyck1-trained", "mine"):
        cl.save(with_snapshots, f"run/models/{name}", overwrite=True)
    mine = files("run/models/mine")
    publish(result, "run", True, {"dyck1-trained": trained_dyck1})
    assert not Path("run/models/dyck1-trained/snapshots.safetensors").exists()
    assert cl.load("run/models/dyck1-trained").counterlens.language.name == "dyck1"
    assert files("run/models/mine") == mine


@pytest.mark.parametrize("folder", ["run", "result"])
def test_a_report_never_outlives_what_it_shows(result, folder):
    report = Path(folder) / "report.html"
    rescored = replace(result, scores=result.scores.assign(score=0.5))
    noted = replace(rescored, settings={**result.settings, "notes": ["Half the cells failed."]})
    for shown, saved in [(result, rescored), (rescored, noted)]:
        cl.dashboard(shown).write(report)
        saved.save(folder, overwrite=True)
        assert not report.exists()


def test_a_users_page_and_table_stay(result):
    cl.Result(result.scores).save("run", overwrite=True)
    for name in ("report.html", "effects.csv"):
        Path("run", name).write_text("mine")
    cl.Result(result.scores.head(1)).save("run", overwrite=True)
    with pytest.raises(cl.InputError, match=r"effects\.csv is not part of the saved result"):
        result.save("run", overwrite=True)
    with pytest.raises(cl.InputError, match=r"report\.html is not part of the saved result"):
        publish(cl.Result(result.scores), "run", True)
    assert Path("run/report.html").read_text() == Path("run/effects.csv").read_text() == "mine"


def test_a_report_replaces_no_saved_or_protected_file(result, capsys):
    Path("run/report.html").chmod(0o444)
    Path("result/report.html").write_text("mine")
    before = files(".")
    for name in ("run/scores.csv", "model/model.json", "run/report.html"):
        with pytest.raises(cl.InputError, match=r"part of saved work|write-protected"):
            cl.dashboard(result).write(name, overwrite=True)
    with pytest.raises(SystemExit):
        main(["report", "result"])
    assert "overwrite" not in capsys.readouterr().err  # the command has no such flag
    assert files(".") == before


@pytest.mark.parametrize("damage", [b"", b"[1, 2]", b"[]", b"{}", b"null", b'["sco', b"\xff"])
def test_a_damaged_inventory_loses_nothing(result, damage):
    Path("run", INVENTORY).write_bytes(damage)
    Path("run/notes.csv").write_text("mine")
    models = files("run/models")
    cl.Result(result.scores).save("run", overwrite=True)
    left = {path.name for path in Path("run").glob("[!.]*")}
    assert left >= {"manifest.json", "scores.csv", "notes.csv"} and "effects.csv" not in left
    assert files("run/models") == models


def test_the_early_check_knows_every_name_that_work_takes(result):
    assert {f"{name}.csv" for name in result.tables} <= NAMES["result"]
    assert {path.name for path in Path("run").glob("[!.]*.*")} <= NAMES["result"]
    cl.save(cl.load("model"), "again")
    assert {path.name for path in Path("again").glob("[!.]*")} <= NAMES["model"]


def test_every_reader_and_writer_expands_a_tilde(result, tmp_path, monkeypatch, dyck1):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    cl.load_result("~/result").save("~/r")
    cl.save(cl.load("~/model"), "~/m")
    assert cl.dashboard(result).write("~/page.html") == tmp_path / "page.html"
    assert len(cl.read_strings("~/strings.txt", dyck1)) == 50
    with pytest.raises(cl.InputError, match="is not a checkpoint"):
        cl.import_checkpoint("~/strings.txt", dyck1, heads=1)
    main(["evaluate", "~/run/models/dyck1-trained", "--strings=~/strings.txt", "--out=~/e"])
    assert all(Path(name).is_dir() for name in "rme") and not Path("~").exists()


def test_the_folder_of_a_killed_first_save_is_used_again(result):
    result.save("results/run")
    Path("results/run-2/.counterlens-draft").mkdir(parents=True)
    assert unused_folder("run") == Path("results/run-2")


def test_loaders_see_the_whole_of_a_stopped_save_in_a_read_only_folder(result, monkeypatch):
    def stop_at_the_model(source, target):
        if target == Path("run/models/dyck1-trained/model.safetensors"):
            raise KeyboardInterrupt
        return real(source, target)

    real, model = Path.replace, cl.load("model")
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Path, "replace", stop_at_the_model)
        publish(cl.Result(result.scores.head(1)), "run", True, {"dyck1-trained": model})
    Path("run").chmod(0o555)
    before = files("run")
    assert len(cl.load_result("run").scores) == 1
    assert cl.load("run/models/dyck1-trained")("begin end").equal(model("begin end"))
    assert files("run") == before
    Path("run").chmod(0o755)
