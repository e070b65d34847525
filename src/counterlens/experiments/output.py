"""A finished job on disk: the result, its dashboard and its models, as one folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from counterlens.folders import PathLike, new_folder
from counterlens.models.store import save
from counterlens.plots.dashboard import dashboard
from counterlens.results.result import Result

REPORT = "report.html"


def publish(
    result: Result, out: PathLike, overwrite: bool, models: Mapping[str, Any] | None = None
) -> Path:
    """Returns the path of the report."""
    with new_folder(out, overwrite) as folder:
        result.write_into(folder)
        dashboard(result).write(folder / REPORT)
        for name, model in (models or {}).items():
            save(model, folder / "models" / name)
    return Path(out) / REPORT


def unused_folder(stem: str) -> Path:
    """results/<stem>, numbered if need be, so that a second run spares the first."""
    folder, number = Path("results") / stem, 1
    while folder.exists():
        number += 1
        folder = folder.with_name(f"{stem}-{number}")
    return folder
