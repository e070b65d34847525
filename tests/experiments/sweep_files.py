"""Small sweep files, and their cells run in the test's own process."""

from unittest.mock import patch

import torch

from counterlens.experiments.sweep import sweep
from counterlens.experiments.sweep.cell import attempt

TRAIN = "steps = 10\nwidth = 8\nheads = 2"
PROBE = 'hooks = ["blocks.0.hook_resid_post"]\nbaselines = ["majority"]\nkinds = ["regress"]'
PROBE += "\nrivals = []"


def write_sweep(folder, top='language = "dyck1"', train="", probe=PROBE, rest=""):
    file = folder / "grid.toml"
    file.write_text(f"strings = 500\n{top}\n[train]\n{TRAIN}\n{train}\n[probe]\n{probe}\n{rest}")
    return file


def sweep_here(file, out, run_cell=attempt):
    """Spares the seconds that a worker takes to import torch. The last cell ends first."""

    def run(cells, workers):
        return ((cell, run_cell(cell)) for cell in reversed(cells))

    threads = torch.get_num_threads()
    try:
        with patch("counterlens.experiments.sweep.job.run_locally", run):
            return sweep(file, out)
    finally:
        torch.set_num_threads(threads)


def finished(out):
    return sorted(path.name for path in out.glob("models/[!.]*"))
