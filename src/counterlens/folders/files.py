"""One path or file: read with a clear error, replaced in one step."""

import glob
import json
import os
import shutil
import tomllib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from counterlens.exceptions import InputError

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    """`path` as a Path, with `~` expanded. Raises InputError for what is not a path."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or not text or "\0" in text:
        raise InputError(f"{path!r:.60} is not a path; give a name such as 'results/run' or a Path")
    # Path.expanduser would raise for a name such as "~draft", which is nobody's home.
    return Path(os.path.expanduser(text))  # noqa: PTH111


def read_text(path: PathLike, max_bytes: int) -> str:
    """A UTF-8 file of at most `max_bytes`."""
    try:
        with as_path(path).open("rb") as file:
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


def read_json(path: PathLike) -> Any:
    text = read_text(path, 2**26)
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def write_json(path: PathLike, record: Any) -> None:
    write_file(path, json.dumps(record, indent=2, ensure_ascii=False) + "\n")


def write_file(path: PathLike, text: str) -> None:
    """Write UTF-8 text, whole or not at all."""
    with replacing(as_path(path)) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """A name to write to. It then takes the place and the mode of `file`, in one step."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield draft
        with suppress(OSError):  # the file is new, or the disk keeps no modes
            shutil.copymode(file, draft)
        try:
            draft.replace(file)
        except FileNotFoundError:
            # Another writer of the file has just ended and cleared this draft. Its text stands.
            if not file.exists():
                raise
    finally:
        for left in drafts_in(file.parent, file.name):
            discard(left)


def drafts_in(folder: Path, name: str | None = None) -> list[Path]:
    """The drafts of `name`, or of any name, as `replacing` calls them."""
    return list(folder.glob(f".{glob.escape(name) if name else '*'}.{'[0-9a-f]' * 8}.partial"))


def discard(draft: Path) -> None:
    """Remove a draft, file or folder. One that cannot be removed now waits for the next save."""
    with suppress(OSError):
        if draft.is_dir():
            shutil.rmtree(draft)
        else:
            draft.unlink()


def is_protected(path: Path) -> bool:
    """Whether a path that exists is write-protected. Its mode binds the superuser too."""
    return path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222)


@contextmanager
def explaining(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write `path` into an InputError."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
