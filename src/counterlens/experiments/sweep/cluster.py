"""Cells on a Dask cluster. Settings go out and files come back, so no disk is shared."""

import threading
import uuid
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from counterlens.exceptions import InputError
from counterlens.experiments.sweep.cell import Cell, Failure, Files, attempt

_MOST_DEATHS = 2  # one may be chance, as when a job's time runs out
# Warning filters and torch's threads belong to the process, and a Dask worker may have threads.
_ONE_AT_A_TIME = threading.Lock()


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A client of the scheduler at `address`."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            'a scheduler needs Dask; in the counterlens checkout, run: pip install ".[cluster]"'
        ) from None
    # Given no address, Dask would start a cluster of its own.
    if not isinstance(address, str) or not address.strip():
        raise InputError(
            f"scheduler={address!r:.60} is not an address; give one such as tcp://HOST:8786"
        )
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        yield client


def run_on_cluster(
    cells: Sequence[Cell], client: Any
) -> Generator[tuple[Cell, Files | Failure], None, None]:
    """Each cell as it ends. The scheduler gives a dead worker's cells to the others.

    Dask blames a death on every cell that was assigned to the worker, waiting ones too. So the
    cells count on the scheduler how often they were cut short, and only that count fails one.
    """
    from distributed import KilledWorker, as_completed

    counts = f"counterlens-{uuid.uuid4().hex}"  # this sweep's key in the scheduler's metadata
    running: dict[Any, int] = {}
    ends = as_completed(loop=client.loop)

    def submit(index: int) -> None:
        # Impure, so that a cell which failed once is tried afresh; earlier cells go first.
        future = client.submit(_attempt_counted, cells[index], counts, pure=False, priority=-index)
        running[future] = index
        ends.add(future)

    for index in range(len(cells)):
        submit(index)
    for future in ends:
        index = running.pop(future)
        try:
            outcome = future.result()
        except KilledWorker as error:
            # With no count at all, workers die before any cell starts, and would do so for ever.
            if any(client.get_metadata(counts, {}).values()):
                submit(index)
                continue
            outcome = Failure.of(error)
        except Exception as error:  # the scheduler is gone
            outcome = Failure.of(error)
        future.release()
        yield cells[index], outcome


def _attempt_counted(cell: Cell, counts: str) -> Files | Failure:
    """Runs on a worker. The count is raised for as long as the cell runs, so a death keeps it."""
    from distributed import get_client

    client, key = get_client(), [counts, cell.key]
    with _ONE_AT_A_TIME:
        deaths = client.get_metadata(key, 0)
        if deaths >= _MOST_DEATHS:
            return Failure(
                f"{deaths} workers died while they ran it; if memory ran out, give each more"
            )
        client.set_metadata(key, deaths + 1)
        outcome = attempt(cell)
        client.set_metadata(key, deaths)
    return outcome
