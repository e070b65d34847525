"""A whole sweep: find the missing cells, run them, and join the results."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral

import pandas as pd
import torch

from counterlens.exceptions import InputError
from counterlens.experiments.sweep.cell import Cell, Failure, Files
from counterlens.experiments.sweep.cluster import connected, run_on_cluster
from counterlens.experiments.sweep.folder import SweepFolder, held
from counterlens.experiments.sweep.grid import Grid, read_grid
from counterlens.experiments.sweep.local import cores, run_locally
from counterlens.folders import PathLike, as_path
from counterlens.progress import track
from counterlens.results.result import Result, concat
from counterlens.subjects.backend.choice import usable_device

Runner = Callable[[Sequence[Cell]], Generator[tuple[Cell, Files | Failure], None, None]]
Ends = dict[str, Result | Failure]  # by the cell's key


@dataclass(frozen=True)
class SweepOutcome:
    result: Result | None  # of the finished cells; None if there are none
    failures: list[tuple[str, str]]  # a cell's description, and the cause
    reused: int
    ran: int  # cells finished by this call


def sweep(
    file: PathLike, out: PathLike, *, scheduler: str | None = None, workers: int | None = None
) -> SweepOutcome:
    """Run those cells of the sweep file that `out` lacks, then write the tables and the report.

    Cells run in `workers` processes, one a core by default, or on the Dask `scheduler`. The
    processes import the calling script, which so needs its `if __name__ == "__main__":`.
    """
    grid, path = read_grid(as_path(file)), as_path(out)
    cells = [place.cell for place in grid.places]
    with _runner(cells, scheduler, workers) as run, held(path) as folder:
        ends: Ends = {cell.key: found for cell in cells if (found := folder.load(cell))}
        missing = [cell for cell in cells if cell.key not in ends]
        with closing(run(missing)) as outcomes:
            for cell, outcome in track(outcomes, "Cells", len(missing)):
                ends[cell.key] = (
                    outcome if isinstance(outcome, Failure) else folder.store(cell, outcome)
                )
        failures = [
            (str(place), end.cause)
            for place in grid.places
            if isinstance(end := ends[place.cell.key], Failure)
        ]
        result = _gather(grid, ends, failures)
        folder.publish(result, _index(grid, ends))
    return SweepOutcome(result, failures, len(cells) - len(missing), len(missing) - len(failures))


@contextmanager
def _runner(cells: list[Cell], scheduler: str | None, workers: int | None) -> Iterator[Runner]:
    if scheduler is not None and workers is not None:
        raise InputError("a scheduler has its own workers; give either a scheduler or workers")
    if workers is not None and not (isinstance(workers, Integral) and workers >= 1):
        raise InputError(f"workers={workers!r} must be a whole number, at least 1")
    stages = (options for cell in cells for options in (cell.train, cell.probe, cell.intervene))
    devices = {options.device for options in stages if options and options.device}
    if scheduler is not None:
        _check_spelling(devices)
        with connected(scheduler) as client:
            yield partial(run_on_cluster, client=client)
        return
    for device in devices:
        usable_device(device)
    yield partial(run_locally, workers=workers or cores())


def _check_spelling(devices: set[str]) -> None:
    """A cluster's workers may have devices that this machine lacks, so only names are checked."""
    for device in devices:
        try:
            torch.device(device)
        except RuntimeError:
            raise InputError(
                f"there is no device {device!r}; give one such as cpu, cuda or cuda:1"
            ) from None


def _gather(grid: Grid, ends: Ends, failures: list[tuple[str, str]]) -> Result | None:
    """In the grid's order, whichever cell ended first."""
    parts = [
        end.with_axes(**place.axes)
        for place in grid.places
        if isinstance(end := ends[place.cell.key], Result)
    ]
    settings = {"sweep": grid.settings, "cells": len(grid.places), "failed_cells": dict(failures)}
    if not parts:
        return None
    result = concat(parts)
    missing = f"{len(failures)} of {len(grid.places)} cells failed and are missing here"
    notes = [f"{missing}; cells.csv gives the causes."] if failures else []
    return replace(result, settings=settings, notes=(*notes, *result.notes))


def _index(grid: Grid, ends: Ends) -> pd.DataFrame:
    """A row a cell: where its model is, or why there is none."""
    rows = []
    for place in grid.places:
        end = ends[place.cell.key]
        if isinstance(end, Failure):
            rows.append({**place.names, "folder": "", "failure": end.cause})
        else:
            rows.append({**place.names, "folder": SweepFolder.place_of(place.cell), "failure": ""})
    return pd.DataFrame(rows)
