"""The report in a real Chromium. Any console message or network request fails the test."""

import re
from dataclasses import replace
from importlib.metadata import version
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from counterlens import dashboard

playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
expect = playwright.expect

NAME = "=1+<b>a</b>&amp; $x$ %{y} '\"</script>"
OVERFLOWING = "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).length"
TOP = "one => one.getBoundingClientRect().top"


@pytest.fixture(scope="module")
def browser(chromium):
    path, flags = chromium
    with playwright.sync_playwright() as driver:
        expect.set_options(timeout=30_000)
        yield driver.chromium.launch(executable_path=path, args=flags)


@pytest.fixture(scope="module")
def tab(browser):
    """One for all tests, since a new one has to compile plotly again."""
    return browser.new_context(offline=True).new_page()


@pytest.fixture
def visit(tab, tmp_path):
    problems = []
    local = ("file:", "data:", "blob:")
    listeners = {
        "console": lambda message: problems.append(message.text),
        "pageerror": lambda error: problems.append(error.message),
        "request": lambda sent: sent.url.startswith(local) or problems.append(sent.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def visit(html, width=1366):
        path = tmp_path / "page.html"
        path.write_text(html, encoding="utf-8")
        tab.set_viewport_size({"width": width, "height": 768})
        tab.goto(path.as_uri())
        return tab

    yield visit
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not problems


@pytest.fixture(scope="module")
def report(full):
    return dashboard(full).html()


def drawn(page, section):
    """The first figure of a section, unfolded and drawn."""
    if (summary := page.locator(f"#{section}:not([open]) > summary")).count():
        summary.dispatch_event("click")
    figure = page.locator(f"#{section} figure").first
    figure.evaluate("one => one.scrollIntoView({block: 'center'})")
    figure.locator(".xtick, .column").first.wait_for(state="attached")
    return figure


def download(page, button):
    with page.expect_download() as started:
        button.dispatch_event("click")
    return started.value


def narrow(page, name, value):
    page.select_option(f"[data-filter={name}]", str(value))


def test_the_verdicts_fit_the_first_screen_and_a_probes_dot_tells_its_score(visit, report, full):
    page = visit(report)
    expect(page.locator("#verdicts tbody").last).to_be_in_viewport(ratio=1)
    expect(page.locator("figure:visible")).to_have_count(3)

    # At the first hook, the twins' line runs through the probe's dot.
    rows = full.scores.query("model == 'tracr' and counter == 1 and kind == 'classify'")
    tracr = drawn(page, "hooks").locator(".scatterlayer .trace").last
    for place in (0, 2):
        tracr.locator(".point").nth(place).hover(force=True)
        row, label = rows.iloc[place], page.locator(".hovertext")
        expect(label).to_contain_text(f"tracr · depth of []{row.hook}accuracy: {row.score:.3f}")
        expect(label).to_contain_text(f"untrained twins: {row.untrained:.3f} ± ")
        expect(label).to_contain_text(f"token and position: {row.token_position:.3f}")
        page.mouse.move(0, 0)


def test_a_filter_applies_to_every_figure_and_listing(visit, report, full):
    page = visit(report)
    narrow(page, "counter", 1)
    narrow(page, "model", "tracr")
    rows = full.scores.query("model == 'tracr' and counter == 1")
    traces = drawn(page, "hooks").locator(".plot").evaluate("plot => plot.data")
    [line] = (trace["y"] for trace in traces if "hovertext" in trace)
    assert line == list(rows.query("kind == 'classify'").score)

    page.evaluate("dispatchEvent(new Event('beforeprint'))")  # which unfolds and draws them all
    shown = " ".join(page.locator("figure, #verdicts tbody:visible").all_text_contents())
    assert "depth of []" in shown and not re.search(r"depth of \(\)|\btrained", shown)
    column = list(rows.columns).index("score") + 1
    cells = page.locator(f"#scores-table tbody:not([hidden]) td:nth-child({column})")
    expect(cells).to_have_text([f"{score:.3f}" for score in rows.score])


def test_a_filter_and_a_reload_keep_the_place_and_the_choices(visit, report):
    page = visit(report)
    drawn(page, "breakdown")
    page.select_option("#breakdown select", "position")
    section = page.locator("#breakdown")
    section.evaluate("one => one.scrollIntoView()")
    top = section.evaluate(TOP)
    narrow(page, "counter", 1)
    assert section.evaluate(TOP) == pytest.approx(top, abs=1)
    page.reload()
    assert section.evaluate(TOP) == pytest.approx(top, abs=1)
    expect(page.locator("[data-filter=counter]")).to_have_value("1")
    expect(drawn(page, "breakdown").locator(".xtitle")).to_have_text("position")


def test_printing_gives_every_figure_whole(visit, report):
    page = visit(report, width=700)
    look = """() => addEventListener("beforeprint", () => window.printed = {
        figures: all("figure").length,
        drawn: all("figure:has(.xtick, .column)").length,
        cut: all("figure .scroll").filter(one => one.scrollWidth > one.clientWidth).length,
        empty: all(".gallery:not(:has(figure))").length,
        width: document.body.offsetWidth,
    })"""
    page.evaluate(look)
    pdf, printed = page.pdf(format="A4"), page.evaluate("printed")
    assert printed["figures"] == printed["drawn"] > 20 and printed["cut"] == printed["empty"] == 0
    assert len(re.findall(rb"/Type /Page\b", pdf)) > 4
    page.emulate_media(media="print")
    zoom = page.evaluate("Number(getComputedStyle(document.body).zoom)")
    page.emulate_media(media="null")
    assert printed["width"] * zoom <= (210 - 24) / 25.4 * 96  # A4 within its margins
    expect(page.locator("figure:visible")).to_have_count(3)


def test_saved_figures_have_their_own_names_and_their_scale(visit, report, full, tmp_path):
    page = visit(report)
    accuracy = download(page, page.locator("#hooks .svg"))
    page.select_option("#hooks select", "R² for depth")
    r2 = download(page, page.locator("#hooks .svg"))
    assert accuracy.suggested_filename != r2.suggested_filename
    confusion = download(page, page.locator("#confusion .svg").first).path().read_text()
    assert "colorbar" in confusion and "share of the true depth" in confusion

    full.save(tmp_path / "result")
    for name in ("verdicts", "scores"):
        saved = (tmp_path / "result" / f"{name}.csv").read_bytes()
        assert download(page, page.locator(f"[data-csv={name}]")).path().read_bytes() == saved


def test_the_explorer_shows_mistakes_and_where_a_chosen_token_attends(visit, report, full):
    page = visit(report, width=390)
    narrow(page, "model", "tracr")
    figure = drawn(page, "strings")
    page.select_option("[name='strings.String']", index=2)
    own = "model == 'tracr' and counter == 0"
    first = full.examples.query(f"{own} and rank == 2").iloc[0]
    tokens = first.string.split()
    expect(figure.locator(".token")).to_have_text(tokens)
    expect(figure.locator(".column > :nth-child(3).wrong")).to_have_count(int(first.mistakes))

    figure.locator(".column").nth(5).click()
    heads = full.heads.query(f"{own} and counts")[["model", "layer", "head"]]
    pattern = full.attention.merge(heads).query("string == @first.string").sort_values("head")
    expected = np.array([text.split() for text in pattern.percent]).reshape(
        -1, len(tokens), len(tokens)
    )
    titles = figure.locator(".attention").evaluate_all("all => all.map(one => parseInt(one.title))")
    assert titles and titles == expected[:, 5].T.astype(int).ravel().tolist()
    assert page.locator("html, #verdicts .scroll, .example").evaluate_all(OVERFLOWING) == 0


def test_the_explorer_names_its_probe_and_follows_the_size(visit, sizes):
    examples = sizes.examples.query("probe_layers == 1")
    perfect = examples.assign(probe_layers=2, decoded=examples.depth)
    page = visit(dashboard(replace(sizes, examples=pd.concat([examples, perfect]))).html())
    expect(drawn(page, "strings").locator("small")).to_contain_text("linear probe")
    expect(page.locator(".wrong")).to_have_count(int(examples.mistakes.iloc[0]))
    narrow(page, "probe_layers", 2)
    expect(drawn(page, "strings").locator("small")).to_contain_text("2-layer probe")
    expect(page.locator(".wrong")).to_have_count(0)


def test_names_and_long_symbols_stay_whole_and_stay_text(visit, small, full):
    tag = "<blockquote>"
    heads = full.heads.query("model == 'trained' and counter == 0")
    result = replace(
        small,
        examples=small.examples.assign(string=small.examples.string.str.replace("(", tag)),
        heads=heads.rename(columns={"adds (": f"adds {tag}"}),
    )
    renamed = {name: t.assign(model=NAME) for name, t in result.tables.items() if "model" in t}
    page = visit(dashboard(replace(result, **renamed)).html())
    expect(page.locator("#verdicts .name span")).to_have_text([NAME])
    tokens = drawn(page, "strings").locator(".token")
    assert tag in tokens.all_text_contents() and tokens.evaluate_all(OVERFLOWING) == 0

    labels = drawn(page, "heads").locator(".xtick text")
    boxes = labels.evaluate_all("all => all.map(one => one.getBoundingClientRect())")
    assert f"adds{tag}" in labels.all_text_contents()
    assert all(left["right"] < right["left"] for left, right in pairwise(boxes))

    picture = ElementTree.parse(download(page, page.locator("#hooks .svg")).path()).getroot()
    # plotly 5's own export decodes a written-out entity once more; it is still only text.
    saved = NAME.replace("&amp;", "&") if version("plotly").startswith("5.") else NAME
    assert {saved, "shuffle2", "0 mid"} <= set(picture.itertext())
    scores = download(page, page.locator("[data-csv=scores]")).path()
    assert pd.read_csv(scores).model[0] == f"'{NAME}"


def test_shuffle6s_heads_show_the_counters_own_symbols_without_scrolling(visit, shuffle6):
    figure = drawn(visit(dashboard(shuffle6).html()), "heads")
    assert {"adds a", "adds b"} <= set(figure.locator(".xtick").all_text_contents())
    assert figure.locator(".scroll").evaluate_all(OVERFLOWING) == 0


def test_a_sweep_works_inside_a_notebook_cell(visit, swept):
    cell = dashboard(swept)._repr_html_()
    frame = visit(f"<!doctype html><meta charset=utf-8>{cell}").frame_locator("iframe")
    frame.locator("[data-filter=width]").select_option("32")
    expect(frame.locator("#verdicts tbody:visible")).to_have_count(2)
    expect(drawn(frame, "axes").locator(".xtick")).to_have_text(["8", "32"])
    expect(drawn(frame, "settings").locator(".ytick")).to_have_count(4)
