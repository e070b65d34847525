"""A sweep of 24 cells on two workers against one, from the command's start to its report.

Run it alone on an idle machine: python benchmarks/sweep_scaling.py
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from harness import timed

GRID = """
language = ["dyck1", "shuffle2"]
seed = [0, 1, 2]

[train]
positions = ["sinusoidal", "none"]
bos = [false, true]
"""
FLOOR = 1.7


def run(folder, workers):
    out = folder / f"workers{workers}"
    command = [sys.executable, "-m", "counterlens", "sweep", folder / "grid.toml", "--out", out]
    command += ["--workers", str(workers)]
    seconds, _ = timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))
    print(f"--workers {workers}: {seconds:.1f} s", flush=True)
    return seconds, (out / "scores.csv").read_bytes()


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "grid.toml").write_text(GRID)
        (two, its_table), (one, table) = run(folder, 2), run(folder, 1)
    print(f"Two workers are {one / two:.2f} times as fast as one; the floor is {FLOOR}.")
    print(f"Their tables are {'identical' if table == its_table else 'DIFFERENT'}.")
    return 0 if table == its_table and one / two >= FLOOR else 1


if __name__ == "__main__":
    sys.exit(main())
