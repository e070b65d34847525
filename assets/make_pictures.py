"""Make the manual's pictures from result folders.

python assets/make_pictures.py dashboard results/run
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
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def dashboard(result, page, scratch):
    """The page from its top to the end of the first row of scores by hook."""
    page.goto(cl.dashboard(result).write(scratch).as_uri())
    panels = page.locator("#hooks figure:not([hidden])").all()[:2]
    for panel in panels:
        panel.locator(".legend").wait_for()
    box = panels[-1].bounding_box()
    return {"x": 0, "y": 0, "width": WIDTH, "height": box["y"] + box["height"] + 10}


def study(result, page, scratch):
    figure = plots.targets_by_setting(
        result, hook="blocks.0.hook_resid_post", task=["next", "depth"]
    )
    figure.update_layout(width=720).write_html(scratch, config={"displayModeBar": False})
    page.goto(scratch.as_uri())
    return page.locator(".main-svg").first.bounding_box()


PICTURES = {"dashboard": dashboard, "study": study}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", choices=PICTURES)
    parser.add_argument("result", type=Path)
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        flags = [*QUIET, "--disable-gpu", "--disable-quic", "--no-first-run"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        tab = browser.new_page(viewport={"width": WIDTH, "height": 2000}, device_scale_factor=1.5)
        draw = PICTURES[chosen.picture]
        clip = draw(cl.load_result(chosen.result), tab, Path(folder) / "page.html")
        tab.screenshot(path=Path(__file__).with_name(f"{chosen.picture}.png"), clip=clip)
