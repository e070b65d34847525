"""Files and folders on disk: read with a clear error, written whole or not at all."""

import json
import os
import shutil
import tomllib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from counterlens.exceptions import InputError

PathLike = str | os.PathLike[str]
# Lists what counterlens wrote into a folder, so that overwriting spares everything else.
INVENTORY = ".counterlens-files.json"


def read_text(path: PathLike, max_bytes: int) -> str:
    try:
        with Path(path).open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > max_bytes
            data = b"" if too_large else file.read(max_bytes + 1)
        if too_large or len(data) > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes // 2**20} MB")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None


def read_toml(path: PathLike) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, 2**20))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def read_versioned(folder: Path, name: str, what: str, newest: int) -> dict[str, Any]:
    """The JSON file that describes a saved folder, if its format is one that we know."""
    if not (folder / name).is_file():
        found = f"it has no {name}" if folder.exists() else "it does not exist"
        raise InputError(f"{folder} is not a {what} folder: {found}")
    try:
        record = json.loads(read_text(folder / name, 2**26))
        version = int(record["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / name} is damaged: {error}") from None
    if version > newest:
        raise InputError(
            f"{folder} has {what} format {version}, and this counterlens reads formats up to "
            f"{newest}; upgrade counterlens to open it"
        )
    return record


def write_json(path: Path, record: Any) -> None:
    write_file(path, json.dumps(record, indent=2, ensure_ascii=False) + "\n")


def write_file(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _beside(path)
    try:
        draft.write_text(text, encoding="utf-8", newline="")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: PathLike, overwrite: bool) -> None:
    """Refuse now what `new_folder` would refuse after the work."""
    folder = Path(path).resolve()
    parent = next(above for above in folder.parents if above.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"cannot write {path}: {parent} is not a writable folder")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"cannot write the folder {path}: it is a file")
    if Path.cwd().is_relative_to(folder):
        raise InputError(f"{path} holds the current folder; name a folder inside it")
    if not folder.exists() or not any(folder.iterdir()):
        return
    if not (folder / INVENTORY).exists():
        raise InputError(f"{path} holds files that counterlens did not write; choose a new folder")
    if not overwrite:
        raise InputError(
            f"{path} holds earlier work; choose a new folder, or replace it with "
            "--overwrite (overwrite=True in Python)"
        )


@contextmanager
def new_folder(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """A draft folder to fill. It becomes `path` only if the block ends without an error."""
    check_writable(path, overwrite)
    folder = Path(path).resolve()
    draft, old = _beside(folder), _beside(folder)
    draft.mkdir(parents=True)
    try:
        yield draft
        write_json(draft / INVENTORY, _files(draft))
        check_writable(path, overwrite)  # someone else may have written it meanwhile
        if folder.exists():
            _keep_users_files(folder, draft)
            folder.rename(old)
        draft.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        shutil.rmtree(draft, ignore_errors=True)
        shutil.rmtree(old, ignore_errors=True)


def _keep_users_files(folder: Path, draft: Path) -> None:
    inventory = folder / INVENTORY
    ours = set(json.loads(inventory.read_text(encoding="utf-8"))) if inventory.exists() else set()
    for name in _files(folder):
        if name not in ours and not (draft / name).exists():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(folder / name, draft / name, follow_symlinks=False)


def _files(folder: Path) -> list[str]:
    found = (path for path in folder.rglob("*") if path.is_file() or path.is_symlink())
    return sorted(path.relative_to(folder).as_posix() for path in found)


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
