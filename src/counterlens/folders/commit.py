"""Replacing several files of a folder so that a kill at any point leaves old or new work whole.

1. The new work is written into DRAFT, inside the folder. A kill here leaves the old work.
2. DRAFT is renamed to PENDING. From this one step on, the new work is the folder's work.
3. Its files are put in place. PENDING stays whole, so anyone can do this step again after a kill,
   or read from PENDING where the folder cannot be written.
4. PENDING is renamed to DRAFT, which is rubbish to the next holder of the lock, and removed.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from counterlens.exceptions import InputError
from counterlens.folders.files import discard, drafts_in, replacing, write_json
from counterlens.folders.ownership import INVENTORY, MARKERS, contents, own_files

LOCK, DRAFT, PENDING = ".counterlens.lock", ".counterlens-draft", ".counterlens-pending"
# Loaders start from these. They go first and come last, so that no mixture can be loaded, even
# from a copy of the folder that lacks its hidden files.
_DESCRIPTIONS = {MARKERS["model"], MARKERS["result"]}
_NESTING = 2  # a save writes at most this deep: run/models/dyck1-trained


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait for any other save to the folder, and finish or clear what a killed one left."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / LOCK):
        discard(folder / DRAFT)
        if (folder / PENDING).is_dir():
            _finish(folder)
        for draft in drafts_in(folder):
            if draft.is_file():
                discard(draft)
        yield


def commit(folder: Path) -> None:
    """Make the draft the folder's work. The caller holds the lock."""
    (folder / DRAFT).rename(folder / PENDING)
    try:
        _finish(folder)
    except OSError as error:  # as when a table is open in a spreadsheet on Windows
        raise InputError(
            f"cannot replace the files of {folder}: {error}. Close any that are open; the new "
            "work is safe, and is put in place when the folder is next loaded"
        ) from None


def unfinished(folder: Path) -> tuple[Path, Path] | None:
    """If a save has yet to put this folder's files in place: what it saves to, and those files."""
    folder = folder.resolve()
    for top in reversed([folder, *folder.parents[:_NESTING]]):
        waiting = top / PENDING / folder.relative_to(top)
        if waiting.is_dir():
            return top, waiting
    return None


def files_by_folder(draft: Path) -> dict[Path, set[str]]:
    """The names of a draft's files, by the folder within it that holds them. The top is first."""
    folders = [draft, *sorted(path for path in draft.rglob("*") if path.is_dir())]
    found = {
        folder.relative_to(draft): {name for name in contents(folder) if (folder / name).is_file()}
        for folder in folders
    }
    return {folder: names for folder, names in found.items() if names}


def _finish(folder: Path) -> None:
    pending = folder / PENDING
    for part, names in files_by_folder(pending).items():
        if part == Path():
            _put_in_place(names, pending, folder)
        else:
            with locked(folder / part):
                _put_in_place(names, pending / part, folder / part)
    pending.rename(folder / DRAFT)
    discard(folder / DRAFT)


def _put_in_place(names: set[str], source: Path, folder: Path) -> None:
    earlier = own_files(folder)
    write_json(folder / INVENTORY, sorted(earlier | names))  # for whoever has to finish this
    for name in [*(earlier & _DESCRIPTIONS), *sorted(earlier - names - _DESCRIPTIONS)]:
        (folder / name).unlink()
    for name in [*sorted(names - _DESCRIPTIONS), *(names & _DESCRIPTIONS)]:
        with replacing(folder / name) as draft:
            try:
                draft.hardlink_to(source / name)  # takes no more room
            except OSError:  # not every disk has links
                shutil.copyfile(source / name, draft)
    write_json(folder / INVENTORY, sorted(names))
