"""Several small jobs at once, a core each. Torch's own threads gain little on small matrices."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import call
from typing import TypeVar

import torch

Outcome = TypeVar("Outcome")
_MOST_WORKERS = 4  # more would only wait for Python's lock


def side_by_side(jobs: Sequence[Callable[[], Outcome]]) -> list[Outcome]:
    """What each job returns, in order, on as many cores as torch has been given."""
    threads = torch.get_num_threads()
    workers = min(threads, len(jobs), _MOST_WORKERS)
    if workers < 2:
        return [job() for job in jobs]
    torch.set_num_threads(threads // workers)
    try:
        with ThreadPoolExecutor(workers) as pool:
            return list(pool.map(call, jobs))
    finally:
        torch.set_num_threads(threads)
