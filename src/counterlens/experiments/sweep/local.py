"""Cells on this machine's cores: a process a core, reached through a pipe."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from counterlens.experiments.sweep.cell import Cell, Failure, Files, attempt

_THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_MOST_ON_WINDOWS = 61  # it cannot wait for more pipes at once
_SIGKILL = 9  # Windows has no signal.SIGKILL


def cores() -> int:
    """Those that this process may use, which under SLURM are not all of the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_locally(
    cells: Sequence[Cell], workers: int
) -> Generator[tuple[Cell, Files | Failure], None, None]:
    """Each cell as it ends. Unlike a process pool, this loses one cell when a worker dies."""
    if sys.platform == "win32":
        workers = min(workers, _MOST_ON_WINDOWS)
    waiting = deque(cells)
    processes: dict[Any, BaseProcess] = {}  # by this end of their pipes
    busy: dict[Any, Cell] = {}
    try:
        while waiting or busy:
            while waiting and len(busy) < workers:
                idle = next((pipe for pipe in processes if pipe not in busy), None)
                pipe = idle or _start(processes)
                busy[pipe] = waiting.popleft()
                with suppress(ConnectionError):  # a dead worker shows when its pipe is read
                    pipe.send(busy[pipe])
            ready: list[Any] = wait(list(busy))
            for pipe in ready:
                try:
                    outcome = pipe.recv()
                except (EOFError, OSError):
                    outcome = _cause_of_death(processes.pop(pipe))
                    pipe.close()
                yield busy.pop(pipe), outcome
    finally:
        for pipe, process in processes.items():
            process.kill()
            process.join()
            pipe.close()


def _start(processes: dict[Any, BaseProcess]) -> Any:
    context = multiprocessing.get_context("spawn")  # a fork would inherit torch's threads and CUDA
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    processes[ours] = process
    return ours


def _cause_of_death(process: BaseProcess) -> Failure:
    process.join()
    code = process.exitcode or 0
    if code >= 0:
        return Failure(f"its worker ended with exit status {code}")
    hint = "; if memory ran out, use fewer workers" if -code == _SIGKILL else ""
    return Failure(f"its worker was ended by signal {-code} ({signal.strsignal(-code)}){hint}")


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to answer
    os.environ.update(dict.fromkeys(_THREAD_LIMITS, "1"))
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(attempt(pipe.recv()))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
