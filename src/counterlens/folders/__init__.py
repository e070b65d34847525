"""Files and folders on disk: read with a clear error, written whole or not at all."""

from counterlens.folders.files import (
    PathLike,
    as_path,
    read_text,
    read_toml,
    write_file,
    write_json,
)
from counterlens.folders.ownership import REPORT, SIGNATURE, Kind
from counterlens.folders.saved import (
    check_writable,
    is_unused,
    read_versioned,
    readable,
    saving,
    write_report,
)

__all__ = [
    "REPORT",
    "SIGNATURE",
    "Kind",
    "PathLike",
    "as_path",
    "check_writable",
    "is_unused",
    "read_text",
    "read_toml",
    "read_versioned",
    "readable",
    "saving",
    "write_file",
    "write_json",
    "write_report",
]
