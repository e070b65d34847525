"""Sweeps on real processes, some of which are killed."""

import multiprocessing
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from experiments.sweep_files import finished, sweep_here, write_sweep

import counterlens as cl
from counterlens.experiments.sweep import sweep
from counterlens.experiments.sweep.cluster import connected, run_on_cluster
from counterlens.experiments.sweep.grid import read_grid

pytestmark = pytest.mark.slow
CELLS = 8


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """A sweep file, and the table that it gives when left alone."""
    folder = tmp_path_factory.mktemp("sweep")
    top = 'language = ["dyck1", "shuffle2"]\nseed = [0, 1]'
    file = write_sweep(folder, top, "bos = [false, true]", probe="")
    sweep_here(file, folder / "out")
    return file, (folder / "out" / "scores.csv").read_bytes()


@pytest.fixture
def launch():
    started = []

    def launch(*arguments, **options):
        command = [sys.executable, "-m", *map(str, arguments)]
        started.append(psutil.Popen(command, stdout=subprocess.DEVNULL, **options))
        return started[-1]

    yield launch
    for process in started:
        if process.poll() is None:
            process.kill()
        process.wait()


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_sweep_resumes_to_the_same_table(undisturbed, launch, tmp_path):
    file, table = undisturbed
    parent = launch("counterlens", "sweep", file, "--out", tmp_path, "--workers", 2)
    wait_for(lambda: finished(tmp_path))
    workers = parent.children()
    assert len(workers) >= 2
    assert not any(process.net_connections("inet") for process in (parent, *workers))
    parent.kill()
    wait_for(lambda: all(map(has_ended, (parent, *workers))))
    kept = len(finished(tmp_path))
    outcome = sweep(file, tmp_path, workers=1)
    assert 0 < kept < CELLS and (outcome.reused, outcome.ran) == (kept, CELLS - kept)
    assert (tmp_path / "scores.csv").read_bytes() == table
    assert not multiprocessing.active_children()


def test_a_dead_worker_fails_its_cell_alone_and_the_command(launch, tmp_path):
    file = write_sweep(tmp_path, 'language = "dyck1"\nseed = [0, 1]', probe="")
    out = tmp_path / "out"
    parent = launch(
        "counterlens", "sweep", file, "--out", out, "--workers", 1, stderr=subprocess.PIPE
    )
    (worker,) = wait_for(
        lambda: [child for child in parent.children() if "spawn_main" in str(child.cmdline())]
    )
    worker.kill()
    (complaint,) = parent.communicate(timeout=240)[1].decode().split("failed: ")[1:]
    assert parent.returncode == 1
    assert complaint.startswith("language=dyck1, seed=0: its worker was ended by signal 9")
    assert cl.load_result(out).scores.seed.unique().tolist() == [1]


def test_a_cluster_that_loses_a_worker_gives_the_same_table(undisturbed, launch, tmp_path):
    distributed = pytest.importorskip("distributed")
    file, table = undisturbed
    out = tmp_path / "out"
    loopback = ("--host", "127.0.0.1", "--no-dashboard")
    quiet = {"stderr": subprocess.DEVNULL, "cwd": tmp_path}
    found_at = ("--scheduler-file", tmp_path / "scheduler.json")
    ports = ("--port", 0, "--dashboard-address", "127.0.0.1:0")
    launch("dask", "scheduler", *loopback, *ports, *found_at, **quiet)
    alone = ("--nthreads", 1, "--no-nanny", "--dashboard-address", "127.0.0.1:0")
    workers = {
        name: launch("dask", "worker", *loopback, *alone, *found_at, "--name", name, **quiet)
        for name in ("doomed", "spared")
    }
    with (
        distributed.Client(scheduler_file=str(found_at[1])) as client,
        ThreadPoolExecutor() as pool,
    ):
        client.wait_for_workers(2, timeout=240)
        known = client.scheduler_info()["workers"]
        (doomed,) = (address for address in known if known[address]["name"] == "doomed")
        running = pool.submit(sweep, file, out, scheduler=client.scheduler.address)
        wait_for(lambda: running.done() or (finished(out) and client.processing()[doomed]))
        workers["doomed"].kill()
        assert len(finished(out)) < CELLS
        outcome = running.result(timeout=240)
    assert (outcome.ran, outcome.failures) == (CELLS, [])
    assert (out / "scores.csv").read_bytes() == table


# Stands in for the work of a cell, on a Dask worker. Seeds 0 and 3 run out of memory, as it were.
PRELOAD = """
import os
from pathlib import Path
from counterlens.experiments.sweep import cell

def run(given, folder):
    if given.train.seed in (0, 3):
        with Path("deaths").open("a") as deaths:
            deaths.write(str(given.train.seed))
        os._exit(1)
    folder.mkdir()
    (folder / "seed").write_text(str(given.train.seed))

cell._run = run
"""


@pytest.mark.parametrize(("workers", "threads", "allowed_failures"), [(1, 1, 3), (2, 2, 0)])
def test_a_cell_that_kills_its_dask_worker_fails_alone(
    tmp_path, monkeypatch, workers, threads, allowed_failures
):
    dask = pytest.importorskip("dask")
    distributed = pytest.importorskip("distributed")
    grid = read_grid(write_sweep(tmp_path, f'language = "dyck1"\nseed = {[*range(6)]}', probe=""))
    monkeypatch.chdir(tmp_path)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    sizes = {"n_workers": workers, "threads_per_worker": threads}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": allowed_failures}),
        distributed.LocalCluster(**loopback, **sizes, preload=[PRELOAD]) as cluster,
        connected(cluster.scheduler_address) as client,
    ):
        ends = list(run_on_cluster([place.cell for place in grid.places], client))
    by_seed = {cell.train.seed: outcome for cell, outcome in ends}
    assert len(ends) == 6
    for seed in (1, 2, 4, 5):
        assert by_seed[seed] == {"seed": str(seed).encode()}
    for seed in (0, 3):
        assert by_seed[seed].cause.startswith("2 workers died while they ran it")
    assert sorted((tmp_path / "deaths").read_text()) == ["0", "0", "3", "3"]


def test_a_scheduler_that_does_not_answer_is_named(tmp_path):
    dask = pytest.importorskip("dask")
    pytest.importorskip("distributed")
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(cl.InputError, match=f"cannot reach a Dask scheduler at {address}"):
            sweep(write_sweep(tmp_path), tmp_path / "out", scheduler=address)
    assert not (tmp_path / "out").exists()
