"""Make the README's picture from a result folder: python assets/make_pictures.py results/run"""

import argparse
import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import counterlens as cl

WIDTH = 1280
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def photograph(report: Path, picture: Path) -> None:
    """The page from its top to the end of the second row of scores by hook."""
    with sync_playwright() as driver:
        flags = [*QUIET, "--disable-gpu", "--disable-quic", "--no-first-run"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": WIDTH, "height": 2000}, device_scale_factor=1.5)
        page.goto(report.as_uri())
        panels = page.locator("#hooks figure:not([hidden])").all()[:4]
        for panel in panels:
            panel.locator(".legend").wait_for()
        box = panels[-1].bounding_box()
        bottom = box["y"] + box["height"] + 10
        page.screenshot(path=picture, clip={"x": 0, "y": 0, "width": WIDTH, "height": bottom})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path, help="a folder written by `counterlens run`")
    dashboard = cl.dashboard(cl.load_result(parser.parse_args().result))
    with tempfile.TemporaryDirectory() as scratch:
        report = dashboard.write(Path(scratch) / "report.html")
        photograph(report, Path(__file__).with_name("dashboard.png"))
