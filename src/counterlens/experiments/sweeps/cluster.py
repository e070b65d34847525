"""Cells on a Dask cluster. Settings go out and files come back, so no disk is shared."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from counterlens.exceptions import InputError
from counterlens.experiments.sweeps.cell import Cell, Failure, Files, attempt


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A client of the scheduler at `address`."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            'a scheduler needs Dask; in the counterlens checkout, run: pip install ".[cluster]"'
        ) from None
    if not address.strip():  # Dask would start a cluster of its own
        raise InputError("the scheduler's address is empty; give one such as tcp://HOST:8786")
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        yield client


def run_on_cluster(
    cells: Sequence[Cell], client: Any
) -> Generator[tuple[Cell, Files | Failure], None, None]:
    """Each cell as it ends. The scheduler gives a dead worker's cells to the others."""
    from distributed import as_completed

    # Impure, so that a cell which failed once is tried afresh; earlier cells go first.
    running = {
        client.submit(attempt, cell, pure=False, priority=-index): cell
        for index, cell in enumerate(cells)
    }
    for future in as_completed(list(running), loop=client.loop):
        try:
            outcome = future.result()
        except Exception as error:  # the cell killed several workers, or the scheduler is gone
            outcome = Failure.of(error)
        future.release()
        yield running.pop(future), outcome
