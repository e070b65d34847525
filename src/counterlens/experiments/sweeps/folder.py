"""A sweep's folder: a result folder, with each finished cell under models/."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

from counterlens.exceptions import InputError
from counterlens.experiments.output import REPORT
from counterlens.experiments.sweeps.cell import RESULT, Cell, Files
from counterlens.folders import check_writable, new_folder, read_versioned, write_file, write_json
from counterlens.plots.dashboard import dashboard
from counterlens.results.result import Result, load_result
from counterlens.results.tables import to_csv

FORMAT_VERSION = 1
_MARKER, _LOCK, _MANIFEST, _DRAFT = "sweep.json", ".sweep.lock", "manifest.json", ".partial"


@dataclass(frozen=True)
class SweepFolder:
    """Made by `held`."""

    path: Path

    @staticmethod
    def place_of(cell: Cell) -> str:
        return f"models/{cell.key}"

    def load(self, cell: Cell) -> Result | None:
        """The cell's result, unless it is missing or damaged and so has to be run."""
        folder = self.path / self.place_of(cell)
        try:
            return load_result(folder / RESULT)
        except InputError:
            check_writable(folder, overwrite=True)
            return None

    def store(self, cell: Cell, files: Files) -> Result:
        folder = self.path / self.place_of(cell)
        with new_folder(folder, overwrite=True) as draft:
            for name, content in files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)
        return load_result(folder / RESULT)

    def publish(self, result: Result | None, cells: pd.DataFrame) -> None:
        """Replace the tables at the top. The manifest goes first and comes last, so that a mixture
        of old and new files can never be loaded."""
        with tempfile.TemporaryDirectory(_DRAFT, ".", self.path) as scratch:
            draft = Path(scratch)
            write_file(draft / "cells.csv", to_csv(cells))
            if result is not None:
                result.write_into(draft)
                dashboard(result).write(draft / REPORT)
            names = sorted(file.name for file in draft.iterdir())
            earlier = set(_read_marker(self.path).get("files", ()))
            for file in list(self.path.iterdir()):
                if file.name == _MANIFEST or file.name in earlier.difference(names):
                    file.unlink()
            _write_marker(self.path, names)
            for name in sorted(names, key=_MANIFEST.__eq__):
                (draft / name).replace(self.path / name)


def _check_folder(path: Path) -> None:
    """A sweep takes a new folder or a sweep's, and no other."""
    names = [file.name for file in path.iterdir()] if path.is_dir() else []
    if _MARKER in names:
        _read_marker(path)
    elif any(name != _LOCK and not name.endswith(_DRAFT) for name in names):
        raise InputError(f"{path} holds files, and is not a sweep's folder; choose a new folder")
    elif not names:
        check_writable(path, overwrite=False)


@contextmanager
def held(path: Path) -> Iterator[SweepFolder]:
    """The folder, for this process alone. The lock ends with the process, however that ends."""
    _check_folder(path)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path / _LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"another sweep is running in {path}; wait for it to end, or choose another folder"
        ) from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    with lock:
        if not (path / _MARKER).exists():
            _write_marker(path, [])
        for draft in [*path.glob(f".*{_DRAFT}"), *path.glob(f"models/.*{_DRAFT}")]:
            if draft.is_dir():
                shutil.rmtree(draft)
            else:
                draft.unlink()
        yield SweepFolder(path)


def _read_marker(path: Path) -> dict[str, list[str]]:
    return read_versioned(path, _MARKER, "sweep", FORMAT_VERSION)


def _write_marker(path: Path, files: list[str]) -> None:
    write_json(path / _MARKER, {"format_version": FORMAT_VERSION, "files": files})
