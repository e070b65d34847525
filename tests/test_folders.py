"""Saving to a folder, with stand-ins for the work: each file holds the name of its save."""

import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from counterlens import InputError, folders
from counterlens.folders import as_path, check_writable, saving

INVENTORY, LOCK = ".counterlens-files.json", ".counterlens.lock"
KILLED = 9
OLD = ["manifest.json", "scores.csv", "heads.csv", "models/a/model.json", "models/a/old.bin"]
NEW = ["manifest.json", "scores.csv", "effects.csv", "models/a/model.json", "models/a/new.bin"]
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="the child process is forked")


def text(name):
    return json.dumps({"format_version": 1, "save": name})


def work(name, files):
    return dict.fromkeys(files, text(name))


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def save(folder, files, kind="result", overwrite=True):
    with saving(folder, kind, overwrite) as draft:
        put(draft, files)


def visible(folder):
    files = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return {name: (folder / name).read_text() for name in files if "/." not in f"/{name}"}


def litter(folder):
    return [path for path in folder.rglob(".*") if path.name not in (INVENTORY, LOCK)]


def in_child(action):
    """The exit status of a process that does `action`."""
    if (child := os.fork()) == 0:
        try:
            action()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def killed_at(step, action):
    """Do `action` in a process that dies before its file operation of that number, if any."""

    def doomed():
        operations = itertools.count()
        changes = {"open", "os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.chmod"}

        def die(event, _):
            if event in changes and next(operations) == step:
                os._exit(KILLED)

        sys.addaudithook(die)
        action()

    status = in_child(doomed)
    assert status in (0, KILLED)
    return status == KILLED


def kills(tmp_path, prepare, action):
    """The folders that `action` leaves when killed at each of its file operations."""
    for step in itertools.count():
        folder = tmp_path / str(step) / "run"
        prepare(folder)
        if not killed_at(step, lambda: action(folder)):  # noqa: B023
            assert step > 20
            return
        yield folder


def save_old(folder):
    save(folder, work("old", OLD))
    put(folder, {"notes.txt": "mine"})


def save_new(folder):
    save(folder, work("new", NEW))


@pytest.fixture
def run(tmp_path):
    save_old(tmp_path / "run")
    return tmp_path / "run"


def test_a_path_may_start_with_a_tilde(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    save("~/run", work("new", NEW))
    folders.write_file("~/a.toml", "a = 1")
    assert folders.read_toml("~/a.toml") == {"a": 1}
    assert folders.read_versioned("~/run", "manifest.json", "result", 1)["save"] == "new"
    assert {path.name for path in tmp_path.iterdir()} == {"a.toml", "run"}
    assert as_path("a/~") == Path("a/~")


@pytest.mark.parametrize("given", [None, 3, b"run", ["run"], "", "a\0b"])
def test_what_is_not_a_path_is_refused(given):
    with pytest.raises(InputError, match="is not a path"):
        as_path(given)


def test_importing_it_is_light():
    code = "import sys, counterlens.folders; assert not {'torch', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_any_order_of_saves_agrees_with_a_plain_account(tmp_path):
    rng, expected = random.Random(0), {}
    markers = {"": "manifest.json", "models/a/": "model.json", "models/b/": "model.json"}
    parts = {}
    for step in range(60):
        chosen = rng.choice([[""], ["", "models/a/"], list(markers), ["models/b/"]][: step + 1])
        for part in chosen:
            names = [markers[part], *rng.sample("wxyz", rng.randrange(4))]
            parts[part] = work(step, [part + name for name in names])
        if "" in chosen:
            save(tmp_path, {name: text(step) for part in chosen for name in parts[part]})
        else:
            names = [Path(name).name for name in parts["models/b/"]]
            save(tmp_path / "models/b", work(step, names), "model")
        mine = {f"{rng.choice(list(parts))}mine-{step}": "mine"}
        put(tmp_path, mine)
        expected |= mine
        ours = {name: content for files in parts.values() for name, content in files.items()}
        assert visible(tmp_path) == expected | ours
    assert not litter(tmp_path)


def test_the_folder_and_all_else_in_it_are_left_in_place(run):
    (run / ".git/refs/tags").mkdir(parents=True)
    run.chmod(0o750)
    (run / "scores.csv").chmod(0o600)
    kept = [run, run / ".git/refs/tags", run / "notes.txt"]
    before = [(path.stat().st_ino, path.stat().st_mode) for path in kept]
    mode = (run / "scores.csv").stat().st_mode
    with (run / "log.txt").open("w") as log:
        save_new(run)
        log.write("done")
    assert [(path.stat().st_ino, path.stat().st_mode) for path in kept] == before
    assert (run / "scores.csv").stat().st_mode == mode
    assert visible(run) == work("new", NEW) | {"notes.txt": "mine", "log.txt": "done"}


@pytest.mark.parametrize("name", [".gitkeep", ".git/HEAD", ".DS_Store", "Thumbs.db"])
def test_a_folder_with_only_housekeeping_is_empty(tmp_path, monkeypatch, name):
    put(tmp_path, {name: "kept"})
    monkeypatch.chdir(tmp_path)
    check_writable(".", "result", overwrite=False)
    save(".", work("new", NEW), overwrite=False)
    assert visible(tmp_path).items() >= work("new", NEW).items()
    assert (tmp_path / name).read_text() == "kept"


def protect(name):
    return lambda run: (run / name).chmod(0o555)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    ("change", "kind", "inputs", "message"),
    [
        (None, "model", [], "holds a saved result, which this model cannot replace"),
        (None, "evaluation", [], "holds a saved result"),
        (None, "result", ["."], "is an input"),
        (None, "result", ["notes.txt", "models/../scores.csv"], "scores.csv is an input"),
        (protect("."), "result", [], "run is write-protected"),
        (protect("heads.csv"), "result", [], "heads.csv is write-protected"),
        (lambda run: put(run, {"effects.csv": "mine"}), "result", [], "effects.csv is not part"),
        (lambda run: put(run, {"effects.csv/a": "mine"}), "result", [], "effects.csv is not part"),
        (lambda run: (run / INVENTORY).unlink(), "result", [], "did not write"),
        (lambda run: put(run, {INVENTORY: "[1"}), "result", [], "is damaged"),
    ],
)
def test_a_refusal_comes_early_and_advises_no_overwrite(
    run, change, kind, inputs, message, overwrite
):
    if change:
        change(run)
    before = visible(run)
    with pytest.raises(InputError, match=message) as refusal:
        check_writable(run, kind, overwrite, inputs=[run / name for name in inputs])
    assert "--overwrite" not in str(refusal.value)
    if not inputs:
        with pytest.raises(InputError, match=message):
            save(run, work("new", NEW), kind, overwrite)
    assert visible(run) == before and not litter(run)


def test_an_input_that_would_survive_is_no_obstacle(run):
    inputs = [run / "models/a", run / "notes.txt", run.parent, "distilgpt2", None]
    check_writable(run, "result", overwrite=True, inputs=inputs)
    with pytest.raises(InputError, match=r"holds earlier work.*--overwrite"):
        check_writable(run, "result", overwrite=False, inputs=inputs)


def test_a_folder_inside_is_guarded_as_the_top_is(run):
    put(run, {"models/b/model.json": "mine"})
    before = visible(run)
    with pytest.raises(InputError, match="b holds files that counterlens did not write"):
        save(run, work("new", [*NEW, "models/b/model.json"]))
    assert visible(run) == before


def test_an_inventory_reaches_no_file_outside_its_folder(run):
    put(run.parent, {"outside.txt": "mine"})
    listed = [*OLD, "../outside.txt", str(run.parent / "outside.txt"), "models", ".."]
    put(run, {INVENTORY: json.dumps(listed)})
    save(run, work("new", ["manifest.json"]))
    left = {"outside.txt", "run/notes.txt", "run/manifest.json", *(f"run/{n}" for n in OLD[3:])}
    assert set(visible(run.parent)) == left


def test_a_failed_first_save_leaves_no_folder(tmp_path):
    with pytest.raises(KeyboardInterrupt), saving(tmp_path / "run", "result", False) as draft:
        put(draft, work("new", NEW))
        raise KeyboardInterrupt
    assert not any(tmp_path.iterdir())


@needs_fork
def test_permissions_as_an_ordinary_user(run):
    def as_user():
        if os.getuid() == 0:
            os.setuid(65534)
        with tempfile.TemporaryDirectory() as name:
            parent = Path(name)
            (parent / "empty").mkdir()
            parent.chmod(0o555)
            save_old(parent / "empty")
            with pytest.raises(InputError, match="is not a writable folder"):
                check_writable(parent / "new", "result", overwrite=False)
            (parent / "empty/scores.csv").chmod(0o444)
            with pytest.raises(InputError, match="write-protected"):
                save_new(parent / "empty")
            assert visible(parent / "empty") == work("old", OLD) | {"notes.txt": "mine"}

    assert in_child(as_user) == 0


@needs_fork
def test_a_kill_at_any_point_leaves_old_or_new_work_whole(tmp_path):
    seen = []
    for folder in kills(tmp_path, save_old, save_new):
        # Read-only first, which must change nothing.
        folder.chmod(0o555)
        before, whole = visible(folder), folders.readable(folder)
        name = folders.read_versioned(whole, "manifest.json", "result", 1)["save"]
        expected = work(name, {"old": OLD, "new": NEW}[name])
        model = {Path(file).name: text(name) for file in expected if "/" in file}
        assert visible(whole) | {"notes.txt": "mine"} == expected | {"notes.txt": "mine"}
        assert visible(folders.readable(folder / "models/a")) == model
        assert visible(folder) == before
        folder.chmod(0o755)

        # Either way in finishes the save.
        if len(seen) % 2:
            folders.read_versioned(folder, "manifest.json", "result", 1)
        else:
            folders.read_versioned(folder / "models/a", "model.json", "model", 1)
        assert visible(folder) == expected | {"notes.txt": "mine"}
        seen.append(name)
    assert seen == sorted(seen, reverse=True) and set(seen) == {"old", "new"}


@needs_fork
@pytest.mark.slow
@pytest.mark.parametrize("prepare", [save_old, lambda folder: None], ids=["over", "first"])
def test_the_next_save_clears_what_a_kill_left(tmp_path, prepare):
    for folder in kills(tmp_path, prepare, save_new):
        save(folder, work("next", OLD))
        assert visible(folder) | {"notes.txt": ""} == work("next", OLD) | {"notes.txt": ""}
        assert not litter(folder.parent)


@needs_fork
def test_a_killed_write_of_one_file_is_whole_and_cleared(tmp_path):
    file, texts = tmp_path / "page [1].html", set()
    for step in range(6):
        folders.write_file(file, "old")
        assert not litter(tmp_path)
        killed_at(step, lambda: folders.write_file(file, "new"))
        texts.add(file.read_text())
    assert texts == {"old", "new"}


def test_a_file_held_open_on_windows_loses_neither_work(run, monkeypatch):
    def replace(source, target):
        if Path(target).name == "scores.csv":
            raise PermissionError(13, "Access is denied")
        return real(source, target)

    real = Path.replace
    with monkeypatch.context() as patched:
        patched.setattr(Path, "replace", replace)
        with pytest.raises(InputError, match=r"Access is denied.*the new work is safe"):
            save_new(run)
        assert visible(folders.readable(run)) == work("new", NEW)
        with pytest.raises(InputError, match="the work is whole in"):
            folders.read_versioned(run, "manifest.json", "result", 1)
    assert folders.readable(run) == run
    assert visible(run) == work("new", NEW) | {"notes.txt": "mine"}


def test_a_disk_without_links(run, monkeypatch):
    def refuse(*_):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    save_new(run)
    assert visible(run) == work("new", NEW) | {"notes.txt": "mine"}


@pytest.mark.parametrize("overwrite", [False, True])
def test_saves_that_race_take_turns(tmp_path, overwrite):
    def racer(number):
        files = work(number, [OLD, NEW][number % 2])
        try:
            save(tmp_path / "run", files, overwrite=overwrite)
        except InputError as error:
            assert "holds earlier work" in str(error)
            return None
        return files

    with ThreadPoolExecutor(8) as pool:
        saved = [files for files in pool.map(racer, range(8)) if files]
    assert len(saved) == (8 if overwrite else 1)
    assert visible(tmp_path / "run") in saved and not litter(tmp_path)


def test_drafts_of_version_0_1_are_cleared_unless_they_hold_a_users_only_copy(run):
    whole, unfinished, only_copy = (run.with_name(f".run.{n * 8}.partial") for n in "abc")
    for draft in (whole, only_copy):
        shutil.copytree(run, draft, ignore=shutil.ignore_patterns(LOCK))
        put(draft, {INVENTORY: json.dumps([*OLD, f"models/a/{INVENTORY}"])})
    put(only_copy, {"thesis.tex": "mine"})
    put(unfinished, {"sites.csv": "half"})
    put(run.parent, {".run.mine.partial": "mine"})
    save_new(run)
    assert {path.name for path in litter(run.parent)} == {only_copy.name, ".run.mine.partial"}
