"""Several small jobs at once, a core each. Torch's own threads gain little on small matrices."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from operator import call
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController

Outcome = TypeVar("Outcome")
_MOST_WORKERS = 4  # more would only wait for Python's lock


def side_by_side(jobs: Sequence[Callable[[], Outcome]]) -> list[Outcome]:
    """What each job returns, in order, on as many cores as torch has been given."""
    threads = torch.get_num_threads()
    workers = min(threads, len(jobs), _MOST_WORKERS)
    if workers < 2:
        return [job() for job in jobs]
    share = _openmp(), threads // workers
    with ThreadPoolExecutor(workers, initializer=_limit_this_thread, initargs=share) as pool:
        return list(pool.map(call, jobs))


def _limit_this_thread(openmp: ThreadpoolController, threads: int) -> None:
    """Not `torch.set_num_threads`, which changes MKL for the whole process and for good: after it,
    the user's own `torch.linalg.inv` on a batch of large matrices can crash."""
    torch.get_num_threads()  # torch sets a thread's own count on first use, and would undo ours
    openmp.limit(limits=threads)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
