"""A finished job on disk: the result, its dashboard and its models, as one folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from counterlens.folders import REPORT, PathLike, as_path, check_writable, is_unused, saving
from counterlens.folders.ownership import check_place
from counterlens.models.store import save
from counterlens.plots.dashboard import dashboard
from counterlens.results.result import Result

__all__ = ["REPORT", "check_models_writable", "publish", "unused_folder", "write_with_report"]


def publish(
    result: Result, out: PathLike, overwrite: bool, models: Mapping[str, Any] | None = None
) -> Path:
    """Save the result, its report, and each model as `models/<name>`, whole or not at all.

    Earlier models of other names stay. Returns the path of the report.
    """
    with saving(out, "result", overwrite) as draft:
        write_with_report(result, draft)
        for name, model in (models or {}).items():
            save(model, draft / "models" / name)
    return as_path(out) / REPORT


def check_models_writable(out: PathLike) -> None:
    """Refuse now the earlier models in `out` that a job which makes models could not replace."""
    folder = as_path(out) / "models"
    if folder.exists():
        check_place(folder)
    for source in ("trained", "tracr", "released"):
        for earlier in folder.glob(f"*-{source}"):
            check_writable(earlier, "model", overwrite=True)


def write_with_report(result: Result, draft: Path) -> None:
    result.write_into(draft)
    dashboard(result).write(draft / REPORT)


def unused_folder(stem: str) -> Path:
    """results/<stem>, numbered if need be, so that a second run spares the first."""
    folder, number = Path("results") / stem, 1
    while not is_unused(folder):
        number += 1
        folder = folder.with_name(f"{stem}-{number}")
    return folder
