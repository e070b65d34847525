"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import counterlens as cl
from counterlens.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("counterlens ")
    ]


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corpus.txt").write_text("\n".join(cl.language("shuffle2").sample(5000)))
    names = {}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), names)
    assert "cl" in names


@pytest.mark.slow
def test_the_references_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in commands(ROOT / "docs" / "reference.md"):
        main(command)
    assert (tmp_path / "results" / "run" / "report.html").exists()


def test_the_references_tables_are_those_of_the_code():
    generate = runpy.run_path(str(ROOT / "docs" / "generate.py"))
    text = generate["PAGE"].read_text(encoding="utf-8")
    assert "| `every_row` | `False` |" in text
    assert generate["generated"](text) == text, "run python docs/generate.py"


@each_page
def test_commands_use_options_that_exist(page, capsys):
    for name, *arguments in commands(page):
        with pytest.raises(SystemExit, match="0"):
            main([name, "--help"])
        listed = set(re.findall(r"--[\w-]+", capsys.readouterr().out))
        assert {word for word in arguments if word.startswith("--")} <= listed


@each_page
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"(`+).*?\1", "", page.read_text(encoding="utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
