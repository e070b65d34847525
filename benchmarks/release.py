"""Whole commands against the same commands at the first release, each in a process of its own.

It takes about half an hour, most of it distilgpt2's. It needs a git checkout.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from harness import Row, timed

ROOT = Path(__file__).parents[1]
FIRST_RELEASE = "3b78459"
JOBS = (  # the work, its command, and its floor and goal
    ("`counterlens run`", ["run"], 4, 7),
    ("Probing four layers of width 256", ["probe", "wide"], 4, 10),
    ("Probing distilgpt2, every layer", ["probe", "distilgpt2", "--language", "dyck1"], 4, 10),
)


def command(source, folder, *arguments):
    """Its peak memory, in GB."""
    line = [sys.executable, "-m", "counterlens", *arguments]
    environment = {**os.environ, "PYTHONPATH": str(source)}
    process = subprocess.Popen(line, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(line)} failed")
    return usage.ru_maxrss / 2**20


def depth_accuracy(folder):
    scores = pd.read_csv(folder / "scores.csv")
    return scores.query("target == 'depth' and kind == 'classify'")["score"].mean()


def measure():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        sources = ROOT / "src", folder / "src"
        command(
            sources[1], folder, "train", "dyck1", "--layers", "4", "--width", "256", "--out", "wide"
        )
        for number, (work, arguments, floor, goal) in enumerate(JOBS):
            outs = [f"{side}{number}" for side in ("ours", "theirs")]
            (ours_s, peak), (theirs_s, _) = (
                timed(lambda s=source, o=out, a=arguments: command(s, folder, *a, "--out", o))
                for source, out in zip(sources, outs, strict=True)
            )
            accuracies = (depth_accuracy(folder / out) for out in outs)
            note = f"Ours peaks at {peak:.1f} GB. Accuracy is the mean over hooks and counters."
            yield Row(
                work,
                f"the same at {FIRST_RELEASE}",
                ours_s,
                theirs_s,
                *accuracies,
                floor,
                goal,
                note,
            )
