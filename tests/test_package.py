"""The package as users install it: outside the checkout, with its templates and types."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def call(*line, **options):
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def from_wheel(folder):
    call(sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def from_git(folder):
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_an_installed_copy_runs(source, tmp_path):
    site = tmp_path / "site"
    call(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, source(tmp_path))
    assert (site / "counterlens" / "py.typed").exists()
    outside = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    where = call(sys.executable, "-c", "import counterlens; print(counterlens.__file__)", **outside)
    assert Path(where.strip()).is_relative_to(site)
    call(site / "bin" / "counterlens", "run", "dyck1", "--strings", 500, "--out", "out", **outside)
    assert "tracr" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
