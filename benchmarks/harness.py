"""What every benchmark shares: a row of the table, and a stopwatch."""

import statistics
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    work: str
    against: str
    ours_s: float
    theirs_s: float
    ours_accuracy: float | None = None
    theirs_accuracy: float | None = None
    floor: float | None = None
    goal: float | None = None
    note: str = ""


def timed(work, repeats=1):
    """The median seconds that `work()` takes, and its last value."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        value = work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), value
