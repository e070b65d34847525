"""Saving work to a folder, and opening it. docs/formats.md gives the rules of overwriting."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from counterlens.exceptions import InputError
from counterlens.folders.commit import DRAFT, LOCK, commit, files_by_folder, locked, unfinished
from counterlens.folders.files import (
    PathLike,
    as_path,
    discard,
    drafts_in,
    explaining,
    is_protected,
    read_json,
    write_file,
)
from counterlens.folders.ownership import (
    INVENTORY,
    MARKERS,
    NAMES,
    REPORT,
    Kind,
    check_place,
    check_replaceable,
    contents,
    inventory,
    is_report,
    kind_of,
    own_files,
)


def check_writable(
    path: PathLike, kind: Kind, overwrite: bool, *, inputs: Iterable[PathLike | None] = ()
) -> None:
    """Refuse now what `saving` could refuse after the work.

    Args:
        path: The folder to be written.
        kind: What will be saved in it.
        overwrite: Whether earlier work of that kind may be replaced.
        inputs: Files and folders that the work reads, none of which it may replace.
    """
    read = [as_path(given) for given in inputs if given is not None]
    _check(as_path(path), kind, overwrite, NAMES[kind], read)


@contextmanager
def saving(path: PathLike, kind: Kind, overwrite: bool) -> Iterator[Path]:
    """A draft folder to fill. If the block ends without an error, its files are put in `path`.

    They replace the earlier work there and nothing else. A folder saved inside the draft, such as
    `models/a`, replaces the folder of that name in the same way, and leaves `models/b` alone.
    Another save to `path` waits for this one.
    """
    folder = as_path(path)
    _check(folder, kind, overwrite)
    draft, is_new = folder / DRAFT, not folder.exists()
    with explaining(folder), locked(folder):
        _check_contents(folder, kind, overwrite)  # another save may have come first
        try:
            draft.mkdir()
            yield draft
            if kind == "result":
                _keep_true_report(folder, draft)
            for part, names in files_by_folder(draft).items():
                check_place(folder / part)
                check_replaceable(folder / part, kind_of(names), names)
            commit(folder)
        finally:
            discard(draft)
            if is_new and is_unused(folder):
                with suppress(OSError):
                    (folder / LOCK).unlink()
                    folder.rmdir()
    _clear_drafts_beside(folder.resolve())


def is_unused(path: PathLike) -> bool:
    """Whether nothing is at `path`, or only a folder without work or visible files."""
    folder = as_path(path)
    if not folder.is_dir():
        return not os.path.lexists(folder)
    return not contents(folder) and not unfinished(folder)


def readable(path: PathLike) -> Path:
    """Where to read the work that was saved to `path`.

    That is `path`, once any killed save has been finished. Where that cannot be done, as on a
    read-only disk, it is the whole copy that the save left inside.
    """
    folder = as_path(path)
    with suppress(OSError):
        _finish_killed_save(folder)
    with suppress(OSError):
        if found := unfinished(folder):
            return found[1]
    return folder


def read_versioned(folder: PathLike, name: str, what: str, newest: int) -> dict[str, Any]:
    """The JSON file that describes a saved folder, if its format is one that we know.

    When this returns, the files in `folder` are whole work. A loader that takes its folder from
    `readable` also opens one that is read-only and holds a killed save.
    """
    folder = as_path(folder)
    if (whole := readable(folder)) != folder:
        raise InputError(
            f"a save to {folder} was interrupted, and cannot be finished until its files can be "
            f"written; the work is whole in {whole}"
        )
    if not os.path.isfile(folder / name):  # noqa: PTH113 (Path.is_file raises without permission)
        found = f"it has no {name}" if os.path.lexists(folder) else "it does not exist"
        raise InputError(f"{folder} is not a {what} folder: {found}")
    record = read_json(folder / name)
    version = record.get("format_version") if isinstance(record, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{folder / name} is damaged: it has no format_version")
    if version > newest:
        raise InputError(
            f"{folder} has {what} format {version}, and this counterlens reads formats up to "
            f"{newest}; upgrade counterlens to open it"
        )
    return record


def write_report(path: PathLike, page: str, overwrite: bool) -> Path:
    """Replace an earlier report; with `overwrite`, any file that is not part of saved work."""
    file = as_path(path)
    with explaining(file):
        _finish_killed_save(file.parent)  # done later, that would remove this page
        if file.is_dir():
            raise InputError(f"{file} is a folder; name a file, such as {file / REPORT}")
        if is_protected(file):
            raise InputError(f"{file} is write-protected; choose another name")
        if file.exists() and not is_report(file):
            if file.name in {INVENTORY, *own_files(file.parent)}:
                raise InputError(f"{file} is part of saved work; choose another name")
            if not overwrite or not file.is_file():
                raise InputError(
                    f"{file} is not a counterlens report; rename it, or choose another name"
                )
        write_file(file, page)
    return file


def _check(
    folder: Path,
    kind: Kind,
    overwrite: bool,
    names: Iterable[str] = (),
    inputs: Iterable[Path] = (),
) -> None:
    # "no" would count as true. numpy's booleans are known by name, to keep `--help` free of it.
    if type(overwrite).__name__ not in ("bool", "int", "NoneType"):
        raise InputError(f"overwrite={overwrite!r:.60} must be True or False")
    with explaining(folder):
        check_place(folder)
        _finish_killed_save(folder)
        # Wait for a save under way, but leave no lock in a folder that may be someone else's.
        with locked(folder) if (folder / LOCK).exists() else nullcontext():
            _check_contents(folder, kind, overwrite, names, inputs)


def _check_contents(
    folder: Path,
    kind: Kind,
    overwrite: bool,
    names: Iterable[str] = (),
    inputs: Iterable[Path] = (),
) -> None:
    # Overwriting is advised last, and only where it would succeed whatever the work writes.
    check_replaceable(folder, kind, names if overwrite else NAMES[kind], inputs)
    if contents(folder) and not overwrite:
        raise InputError(
            f"{folder} holds earlier work; choose a new folder, or replace it with "
            "--overwrite (overwrite=True in Python)"
        )


def _finish_killed_save(folder: Path) -> None:
    if (found := unfinished(folder)) and not is_protected(found[0]):
        with locked(found[0]):
            pass  # taking the lock does it


def _keep_true_report(folder: Path, draft: Path) -> None:
    """A result saved without a report keeps the earlier one if it would show the same."""
    if (draft / REPORT).exists() or REPORT not in own_files(folder):
        return
    with suppress(InputError, KeyError, TypeError):  # nothing vouches for a damaged result's report
        if _shown(folder, own_files(folder)) == _shown(draft, contents(draft)):
            shutil.copyfile(folder / REPORT, draft / REPORT)


def _shown(folder: Path, names: Iterable[str]) -> tuple[Any, ...]:
    manifest = read_json(folder / MARKERS["result"])
    tables = {name: (folder / name).read_bytes() for name in names if name.endswith(".csv")}
    return manifest["settings"], manifest["axes"], tables


def _clear_drafts_beside(folder: Path) -> None:
    """Version 0.1 drafted beside the folder, and moved the user's files through its drafts."""
    with suppress(OSError):
        for draft in drafts_in(folder.parent, folder.name):
            listed = inventory(draft) if (draft / INVENTORY).exists() else []
            files = (path.relative_to(draft) for path in draft.rglob("*") if path.is_file())
            users = [file for file in files if file.as_posix() not in {INVENTORY, *listed}]
            # Without an inventory, the save was killed before it came to the user's files.
            if not listed or all((folder / file).exists() for file in users):
                discard(draft)
