"""One cell of a sweep: all that a worker needs, and the work itself.

A Dask scheduler unpickles cells and a local worker limits its threads before it meets one, so
nothing heavy is imported until a cell runs.
"""

import hashlib
import re
import tempfile
import warnings
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from counterlens.exceptions import InputError, ShortfallWarning
from counterlens.languages.spec import Spec
from counterlens.options import (
    Checked,
    ExamineOptions,
    InterveneOptions,
    ProbeOptions,
    TrainOptions,
)

Files = dict[str, bytes]  # by path within the cell's folder
RESULT = "result"  # a cell's folder is a model folder, with this result folder inside it


class Cell(Checked):
    """Every setting resolved, and no path: the same cell whichever sweep file asks for it."""

    machine: Spec
    strings: int
    train: TrainOptions
    probe: ProbeOptions
    intervene: InterveneOptions | None
    heads: bool
    version: str

    @property
    def key(self) -> str:
        """The name of its folder. Only the digest matters; the rest is for people."""
        digest = hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:16]
        language = re.sub(r"[^A-Za-z0-9]+", "_", self.machine.name)[:40]
        return f"{language}-seed{self.train.seed}-{digest}"


@dataclass(frozen=True)
class Failure:
    cause: str

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        return cls(str(error) if type(error) is InputError else f"{type(error).__name__}: {error}")


def attempt(cell: Cell) -> Files | Failure:
    """The cell's files, for the process that holds the sweep's folder to write."""
    try:
        if (here := version("counterlens")) != cell.version:
            raise InputError(f"the worker has counterlens {here}, and the sweep {cell.version}")
        with warnings.catch_warnings(), tempfile.TemporaryDirectory() as scratch:
            warnings.simplefilter("ignore", ShortfallWarning)  # the result marks such a model
            folder = Path(scratch) / "cell"
            _run(cell, folder)
            files = (path for path in folder.rglob("*") if path.is_file())
            return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
    except Exception as error:
        return Failure.of(error)


def _run(cell: Cell, folder: Path) -> None:
    import torch

    from counterlens.experiments.examine import examine_with
    from counterlens.languages.language import Language
    from counterlens.models.store import save
    from counterlens.models.train import train

    torch.set_num_threads(1)  # sums are rounded differently by different numbers of threads
    language = Language(cell.machine)
    model = train(language, **cell.train.model_dump())
    wanted = {"causal": cell.intervene, "heads": cell.heads, "geometry": False, "harder": False}
    skip = [part for part, is_wanted in wanted.items() if not is_wanted]
    options = ExamineOptions(**cell.probe.model_dump(), skip=skip)
    result = examine_with({None: model}, language, cell.strings, options, edits=cell.intervene)
    save(model, folder)
    result.save(folder / RESULT)
