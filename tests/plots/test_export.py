import re
import shlex
import sys
from xml.etree import ElementTree

import pytest

from counterlens import InputError, plots
from counterlens.plots.subplots import arrange


@pytest.fixture
def figure(full):
    return plots.learning_curve(full, counter=0)


@pytest.fixture
def quiet_browser(chromium, tmp_path, monkeypatch):
    pytest.importorskip("kaleido")
    path, flags = chromium
    launcher = tmp_path / "browser"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join([path, *flags])} "$@"\n')
    launcher.chmod(0o755)
    monkeypatch.setenv("BROWSER_PATH", str(launcher))


def test_a_pdf_is_one_column_wide(figure, quiet_browser, tmp_path):
    before = figure.to_json()
    pdf = plots.save_figure(figure, tmp_path / "new" / "curve.pdf").read_bytes()
    [box] = re.findall(rb"/MediaBox \[0 0 ([\d.]+) ", pdf)
    assert float(box) == pytest.approx(3.25 * 72, abs=0.5)
    assert b"/Font" in pdf and figure.to_json() == before


@pytest.mark.slow
def test_an_svg_has_the_width_asked_for_and_its_text(figure, quiet_browser, tmp_path):
    svg = ElementTree.parse(plots.save_figure(figure, tmp_path / "curve.svg", width=6.5)).getroot()
    assert float(svg.get("width")) == pytest.approx(6.5 * 96)
    assert "untrained twins" in set(svg.itertext())


def test_subplots_are_stacked_in_a_column_and_keep_a_heading_that_was_rewritten(figure):
    assert figure.layout.yaxis.domain == figure.layout.yaxis2.domain
    figure.layout.annotations[0].text = "Mine"
    arrange(figure, 390)
    assert figure.layout.xaxis.domain == figure.layout.xaxis2.domain == (0, 1)
    assert figure.layout.yaxis2.domain[1] < figure.layout.yaxis.domain[0]
    assert figure.layout.annotations[0].text == "Mine"


def test_what_cannot_be_saved_is_refused(figure, full, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"must end in one of \.svg"):
        plots.save_figure(figure, tmp_path / "scores.csv")
    with pytest.raises(InputError, match="inches"):
        plots.save_figure(figure, tmp_path / "a.pdf", width=600)
    with pytest.raises(InputError, match="given a Result"):
        plots.save_figure(full, tmp_path / "a.pdf")
    monkeypatch.setitem(sys.modules, "kaleido", None)
    with pytest.raises(InputError, match=r"\[figures\]"):
        plots.save_figure(figure, tmp_path / "a.pdf")
    assert not list(tmp_path.iterdir())
