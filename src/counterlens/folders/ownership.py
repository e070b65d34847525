"""Which files of a folder are counterlens's own, and so may be replaced.

A saved folder has an inventory of the files written directly into it. A folder inside it, such
as `models/dyck1-trained`, has its own.
"""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from counterlens.exceptions import InputError
from counterlens.folders.files import is_protected, read_json

Kind = Literal["model", "result", "evaluation", "sweep"]
INVENTORY = ".counterlens-files.json"
REPORT = "report.html"
# Near the top of every report, so that an earlier report can be told from a user's file.
SIGNATURE = '<meta name="generator" content="counterlens">'

# The file that shows a folder's kind. A sweep is first, since it has a manifest too.
MARKERS: dict[Kind, str] = {
    "sweep": "sweep.json",
    "model": "model.json",
    "result": "manifest.json",
    "evaluation": "evaluation.csv",
}
_TABLES = (
    "scores verdicts models curves breakdown confusion examples effects heads attention geometry "
    "sites comparison"
)
_RESULT = {"manifest.json", "probes.safetensors", REPORT, *(f"{t}.csv" for t in _TABLES.split())}
# Every name that work of a kind may take, for a check that comes before the work.
NAMES: dict[Kind, set[str]] = {
    "sweep": {"sweep.json", "cells.csv", *_RESULT},
    "model": {"model.json", "model.safetensors", "trained_on.safetensors", "snapshots.safetensors"},
    "result": _RESULT,
    "evaluation": {"evaluation.csv"},
}
_MADE_BY_SYSTEMS = {"Thumbs.db", "desktop.ini", "lost+found", "Icon\r"}


def contents(folder: Path) -> set[str]:
    """The names in a folder, less hidden ones such as .git and those that a system adds."""
    names = (entry.name for entry in folder.iterdir()) if folder.is_dir() else ()
    return {name for name in names if not name.startswith(".")} - _MADE_BY_SYSTEMS


def kind_of(names: Collection[str]) -> Kind | None:
    return next((kind for kind, marker in MARKERS.items() if marker in names), None)


def inventory(folder: Path) -> list[str]:
    """The names that the last save wrote; none if the folder shows no sign of one."""
    with suppress(InputError):
        names = read_json(folder / INVENTORY)
        if isinstance(names, list) and all(isinstance(n, str) for n in names) and kind_of(names):
            return names
    # The list is damaged, or was left behind by a copy. The work's description names its files too.
    for kind, marker in MARKERS.items():
        with suppress(InputError, TypeError):
            match kind, read_json(folder / marker):
                case "sweep", {"format_version": _, "files": files}:
                    return [marker, *map(str, files)]
                case "model", {"format_version": _, "sha256": files}:
                    return [marker, *map(str, files)]
                case "result", {"format_version": version, "tables": tables, "probes": _}:
                    tables = [*tables, *(() if version == 1 else ("verdicts",))]
                    return [marker, "probes.safetensors", *(f"{name}.csv" for name in tables)]
    return []


def own_files(folder: Path) -> set[str]:
    """The files that new work replaces. A result's report is one of them, whoever wrote it."""
    listed = inventory(folder)
    names = {name for name in contents(folder).intersection(listed) if (folder / name).is_file()}
    names.discard(REPORT)
    if kind_of(listed) in ("result", "sweep") and is_report(folder / REPORT):
        names.add(REPORT)
    return names


def is_report(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return SIGNATURE.encode() in opened.read(512)


def check_place(folder: Path) -> None:
    """Refuse a path at which no folder can be written."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if nearest != folder:
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"cannot write {folder}: {nearest} is not a writable folder")
    elif not folder.is_dir():
        found = "a file" if folder.exists() else "a link to nothing"
        raise InputError(f"cannot write the folder {folder}: it is {found}")
    elif is_protected(folder):
        raise InputError(f"{folder} is write-protected; choose a new folder")


def check_replaceable(
    folder: Path, kind: Kind | None, names: Iterable[str], inputs: Iterable[Path] = ()
) -> None:
    """Refuse unless files of these names can be the folder's work at no cost but earlier work."""
    if not contents(folder):
        return
    found = kind_of(inventory(folder))
    if found is None and (folder / INVENTORY).exists():
        raise InputError(
            f"{folder / INVENTORY} is damaged, so counterlens cannot tell its own files from "
            "yours; choose a new folder"
        )
    if found is None:
        raise InputError(
            f"{folder} holds files that counterlens did not write; choose a new folder"
        )
    if found != kind:
        raise InputError(
            f"{folder} holds a saved {found}, which this {kind} cannot replace; choose a new folder"
        )
    ours = own_files(folder)
    replaced = [folder / name for name in sorted(ours)]
    for given in filter(Path.exists, inputs):
        if any(given.samefile(path) for path in (folder, *replaced)):
            raise InputError(
                f"{given} is an input, and writing {folder} would replace it; choose a new folder"
            )
    for file in replaced:
        if is_protected(file):
            raise InputError(f"{file} is write-protected; choose a new folder")
    for name in sorted(set(names) - ours):
        # The disk is asked, since on macOS and Windows Effects.csv is effects.csv.
        if os.path.lexists(folder / name):
            raise InputError(
                f"{folder / name} is not part of the saved {kind}, and has the name of a file "
                "that counterlens writes; rename it, or choose a new folder"
            )
