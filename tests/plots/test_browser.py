"""The report in a real Chromium. Any console message or network request fails the test."""

import shutil
from xml.etree import ElementTree

import pandas as pd
import pytest

from counterlens import concat, dashboard

playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
expect = playwright.expect

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SHOWN = "figure:not([hidden])"
NAME = "=1+<b>a</b>&amp; $x$ %{y} '\"</script>"


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        expect.set_options(timeout=30_000)
        yield driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    context = browser.new_context(offline=True)
    problems = []
    context.on("console", lambda message: problems.append(message.text))
    context.on("weberror", lambda error: problems.append(error.error.message))
    local = ("file:", "data:", "blob:")
    context.on("request", lambda sent: sent.url.startswith(local) or problems.append(sent.url))

    def visit(html, width=1366):
        path = tmp_path / "page.html"
        path.write_text(html, encoding="utf-8")
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 768})
        page.goto(path.as_uri())
        return page

    yield visit
    context.close()
    assert not problems


@pytest.fixture(scope="module")
def report(full):
    return dashboard(full).html()


def drawn(page, section):
    """The first panel of a section, once plotly has drawn it."""
    panel = page.locator(f"#{section} {SHOWN}").first
    panel.scroll_into_view_if_needed()
    panel.locator(".xtick").first.wait_for(state="attached")
    return panel


def download(page, button):
    with page.expect_download() as started:
        button.click()
    return started.value.path()


def draw_every_section(page):
    ids = page.locator("section:has(figure)").evaluate_all("all => all.map(one => one.id)")
    for section in ids:
        drawn(page, section)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    return ids


def test_every_section_draws_and_the_first_screen_holds_the_verdicts(visit, report):
    page = visit(report)
    expect(page.locator("#verdicts tbody tr").last).to_be_in_viewport(ratio=1)
    assert page.locator("#strings .main-svg").count() == 0  # not drawn until it is near
    assert len(draw_every_section(page)) == 12
    assert len(report.encode()) < 10_000_000


def test_the_numbers_and_the_download_equal_scores_csv(visit, report, full, tmp_path):
    full.save(tmp_path / "result")
    saved = tmp_path / "result" / "scores.csv"
    scores = pd.read_csv(saved)
    page = visit(report)
    assert download(page, page.locator("[data-csv=scores]")).read_bytes() == saved.read_bytes()

    where = {"model": "tracr", "language": "shuffle2", "counter": 1, "probe_layers": 2}
    for name, value in (where | {"target": "depth_per_position"}).items():
        page.select_option(f"[name={name}]", str(value))
        scores = scores[scores[name] == value]
    expect(page.locator(f"#hooks {SHOWN}")).to_have_count(1)
    plotted = drawn(page, "hooks").locator(".plot").evaluate("plot => plot.data")
    [line] = (trace["y"] for trace in plotted if trace["name"] == "tracr")
    assert line == pytest.approx(list(scores.score), abs=1e-12)

    page.click("text=Show the scores")
    column = list(scores.columns).index("score") + 1
    cells = page.locator(f"#scores-table tr:not([hidden]) td:nth-child({column})")
    expect(cells).to_have_text([f"{score:.3f}" for score in scores.score])


def test_filters_menus_and_buttons_work(visit, report):
    page = visit(report)
    panels, rows = page.locator(f"#hooks {SHOWN}"), page.locator("#verdicts tbody tr:visible")
    expect(panels).to_have_count(6)
    page.click("#hooks .more")
    expect(panels).to_have_count(12)

    page.select_option("[name=language]", "dyck1")
    expect(rows).to_have_count(2)
    page.click("nav >> text=String explorer")
    expect(page.locator("#strings h2")).to_be_in_viewport()
    expect(drawn(page, "strings").locator(".xtick")).to_have_text(list("(())"))
    expect(page.locator(f"#strings {SHOWN} b")).to_contain_text(["trained", "tracr"])
    page.select_option("#strings select", "dyck1, counter 0: ()")
    expect(drawn(page, "strings").locator(".xtick")).to_have_text(list("()"))

    page.select_option("[name=counter]", "1")
    expect(page.locator("#hooks .nothing")).to_be_visible()


def test_names_and_symbols_stay_text(visit, invent):
    result = concat([invent(name, counters=1, symbols=("<i>", "&")) for name in (NAME, "other")])
    page = visit(dashboard(result).html())
    page.select_option("[name=model]", NAME)
    expect(page.locator("#verdicts tr:visible .name span")).to_have_text([NAME])
    expect(drawn(page, "strings").locator(".xtick")).to_have_text(["<i>", "<i>", "&", "&"])
    panel = drawn(page, "hooks")
    expect(panel.locator(".legendtext").first).to_have_text(NAME)

    picture = ElementTree.parse(download(page, panel.locator(".svg"))).getroot()
    assert picture.tag.endswith("svg")
    assert {NAME, f"{NAME} · shuffle2 · counter 0", "0 mid"} <= set(picture.itertext())
    assert pd.read_csv(download(page, page.locator("[data-csv=scores]"))).model[0] == f"'{NAME}"


def test_twelve_layers_and_six_counters_are_legible_on_a_phone(visit, invent):
    result = invent(layers=12, counters=6, sizes=(1,), whole=False)
    page = visit(dashboard(result).html(), width=390)
    draw_every_section(page)
    boxes = "all => all.map(one => one.getBoundingClientRect())"
    ticks = drawn(page, "hooks").locator(".xtick text").evaluate_all(boxes)
    # A label's box is taller than its letters, so neighbours may share a few pixels.
    assert len(ticks) == 25 and ticks[1]["left"] - ticks[0]["left"] >= 11
    scrolling = "all => all.filter(one => one.scrollWidth > one.clientWidth).length"
    assert page.locator("#verdicts .scroll, #counters .scroll").evaluate_all(scrolling) == 0


def test_a_sweep_draws(visit, swept):
    assert draw_every_section(visit(dashboard(swept).html())) == ["axes", "settings"]


def test_it_works_inside_a_notebook_cell(visit, invent):
    cell = dashboard(invent(counters=1, whole=False))._repr_html_()
    frame = visit(f"<!doctype html><meta charset=utf-8>{cell}").frame_locator("iframe")
    frame.locator("nav >> text=Hook by counter").click()
    expect(drawn(frame, "counters").locator(".ytick")).to_have_count(3)
