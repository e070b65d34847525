"""Make the manual's pictures from result folders.

python assets/make_pictures.py dashboard results/run
python assets/make_pictures.py counter results/run
python assets/make_pictures.py study results/architectures
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import counterlens as cl
from counterlens import plots

WIDTH = 1280
UNWANTED = ("background-networking", "component-update", "sync", "gpu", "quic")


def dashboard(result, path):
    """The page from its top to the end of its first row of figures."""
    flags = ["--no-first-run", *(f"--disable-{name}" for name in UNWANTED)]
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": WIDTH, "height": 2000}, device_scale_factor=1.5)
        page.goto(cl.dashboard(result).write(Path(folder) / "page.html").as_uri())
        figure = page.locator("#hooks figure").last
        figure.locator(".legend").wait_for()
        box = figure.bounding_box()
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": box["y"] + box["height"] + 10}
        page.screenshot(path=path, clip=clip)


def counter(result, path):
    plots.save_figure(plots.counter_geometry(result, language="dyck1"), path, width=6)


def study(result, path):
    where = {"hook": "blocks.0.hook_resid_post", "task": ["next", "depth"]}
    plots.save_figure(plots.targets_by_setting(result, **where), path, width=6)


PICTURES = {"dashboard": dashboard, "counter": counter, "study": study}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", choices=PICTURES)
    parser.add_argument("result", type=Path)
    chosen = parser.parse_args()
    file = Path(__file__).with_name(f"{chosen.picture}.png")
    PICTURES[chosen.picture](cl.load_result(chosen.result), file)
