"""A sweep's folder: a result folder, with each finished cell under models/."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

from counterlens import folders
from counterlens.exceptions import InputError
from counterlens.experiments.output import write_with_report
from counterlens.experiments.sweep.cell import RESULT, Cell, Files
from counterlens.folders.files import discard, explaining
from counterlens.models import store
from counterlens.results.csv import to_csv
from counterlens.results.result import Result, load_result

FORMAT_VERSION = 1
_MARKER, _LOCK = "sweep.json", ".sweep.lock"


@dataclass(frozen=True)
class SweepFolder:
    """Made by `held`."""

    path: Path

    @staticmethod
    def place_of(cell: Cell) -> str:
        return f"models/{cell.key}"

    def load(self, cell: Cell) -> Result | None:
        """The cell's result, unless it or its model is missing or damaged and so has to be run."""
        folder = self.path / self.place_of(cell)
        with suppress(InputError, OSError):
            if _model_is_whole(folders.readable(folder)):
                return load_result(folder / RESULT)
        try:
            folders.check_writable(folder, "model", overwrite=True)
            folders.check_writable(folder / RESULT, "result", overwrite=True)
        except InputError as error:
            raise InputError(
                f"the cell {folder} is damaged; move it away and it will be run again ({error})"
            ) from None
        return None

    def store(self, cell: Cell, files: Files) -> Result:
        folder = self.path / self.place_of(cell)
        with folders.saving(folder, "model", overwrite=True) as draft:
            for name, content in files.items():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                (draft / name).write_bytes(content)
        return load_result(folder / RESULT)

    def publish(self, result: Result | None, cells: pd.DataFrame) -> None:
        """Replace the tables at the top. Every cell stays, whichever grid it came from."""
        with _saving_top(self.path) as draft:
            folders.write_file(draft / "cells.csv", to_csv(cells))
            if result is not None:
                write_with_report(result, draft)


@contextmanager
def held(path: Path) -> Iterator[SweepFolder]:
    """The folder, for this process alone. The lock ends with the process, however that ends."""
    with explaining(path):
        if (folders.readable(path) / _MARKER).exists():
            folders.read_versioned(path, _MARKER, "sweep", FORMAT_VERSION)
        folders.check_writable(path, "sweep", overwrite=True)
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(path / _LOCK).acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"another sweep is running in {path}; wait for it to end, or choose another folder"
            ) from None
    with lock:
        if folders.is_unused(path):
            with _saving_top(path):
                pass  # marks the folder as a sweep's before its first cell arrives
        # Where a killed sweep of version 0.1 left its drafts.
        for draft in [*path.glob(".????????.partial"), *path.glob("models/.*.partial")]:
            discard(draft)
        yield SweepFolder(path)


@contextmanager
def _saving_top(path: Path) -> Iterator[Path]:
    with folders.saving(path, "sweep", overwrite=True) as draft:
        yield draft
        files = sorted(file.name for file in draft.iterdir())
        folders.write_json(draft / _MARKER, {"format_version": FORMAT_VERSION, "files": files})


def _model_is_whole(folder: Path) -> bool:
    """By its checksums, since loading it would import TransformerLens and build the model."""
    record = folders.read_versioned(folder, store.DESCRIPTION, "model", store.FORMAT_VERSION)
    sums = record.get("sha256")
    if not isinstance(sums, dict) or store.WEIGHTS not in sums:
        return False
    return all(
        hashlib.sha256((folder / name).read_bytes()).hexdigest() == expected
        for name, expected in sums.items()
    )
