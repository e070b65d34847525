import subprocess
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from rich.console import Console
from rich.text import Text
from stock import forbid_network, hugging_face_model

import counterlens as cl
from counterlens import terminal
from counterlens.cli import main

ANBN = """
name = "a/n b/n"
alphabet = ["<a>", "=b"]
counters = ["n"]
start = "rising"
accept = [{ state = "falling", zero = ["n"] }]
rule = [
    { state = "rising", read = "<a>", add = { n = 1 } },
    { read = "=b", nonzero = ["n"], add = { n = -1 }, goto = "falling" },
]
"""


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch, trained_dyck1, dyck1):
    forbid_network(monkeypatch)
    monkeypatch.chdir(tmp_path)
    cl.save(trained_dyck1, "model")
    (tmp_path / "strings.txt").write_text("\n".join(dyck1.sample(600, max_len=20)))
    return tmp_path


def command(line):
    main(line.split())


def test_help_does_not_import_torch():
    code = "from counterlens.cli import main\ntry: main(['probe', '--help'])\nfinally:\n"
    code += "    import sys; print('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--probe-layers" in done.stdout
    assert done.stdout.endswith("False\n")


@pytest.mark.slow
def test_train_evaluate_and_probe_the_published_corpus(reference, workspace, capsys):
    corpus = reference / "shuffle2"
    command(f"train shuffle2 --strings {corpus / 'train.txt'} --out s2")
    command(f"evaluate s2 --strings {corpus / 'test0.txt'} --out evaluated")
    table = pd.read_csv("evaluated/evaluation.csv")
    seen = set((corpus / "train.txt").read_text().split())
    assert set(table.string[table.trained_on]) <= seen
    fresh = table.correct[~table.trained_on]
    assert fresh.mean() >= 0.99
    assert f"{fresh.sum():,} of {len(fresh):,} unseen strings" in capsys.readouterr().out

    command(f"probe s2 --strings {corpus / 'test0.txt'} --out probed")
    assert capsys.readouterr().out.endswith("Report: probed/report.html\n")
    assert cl.load_result("probed").verdicts.readable.all()
    report = workspace / "probed" / "report.html"
    first = report.read_text(encoding="utf-8")
    report.unlink()
    command("report probed")
    assert report.read_text(encoding="utf-8") == first


def test_compile_and_evaluate_illegal_strings(workspace, capsys):
    command("compile dyck1 --max-len 8 --out tracr")
    assert "one_hot" in capsys.readouterr().out
    (workspace / "mixed.txt").write_text("()\n)(\n((\n")
    command("evaluate tracr --strings mixed.txt")
    assert "Recall by class: T 1.000, P 1.000, F 1.000" in capsys.readouterr().out


def test_import(reference, capsys):
    command(f"import {reference / 'dyck1' / 'model.pt'} dyck1 --heads 4 --out theirs --force")
    command(f"evaluate theirs --strings {reference / 'dyck1' / 'test2.txt'}")
    assert "2,000 of 2,000" in capsys.readouterr().out


def test_a_second_run_gets_a_folder_of_its_own(workspace):
    for _ in range(2):
        command("intervene model --strings strings.txt --methods steer --hooks *mid")
    first, second = (cl.load_result(f"results/{name}") for name in ("intervene", "intervene-2"))
    assert set(first.effects.method) == {"steer"}
    pd.testing.assert_frame_equal(first.effects, second.effects)


@pytest.mark.slow
def test_run_goes_on_without_a_control_that_tracr_cannot_express(workspace, capsys):
    (workspace / "mine.toml").write_text(ANBN)
    command("run mine.toml --out out")
    assert "no Tracr model" in capsys.readouterr().out
    (workspace / "mine.toml").unlink()
    command("evaluate out/models/a_n_b_n-trained")
    assert "25 of 25 strings seen in training" in capsys.readouterr().out
    assert cl.load_result("out").verdicts[["readable", "used"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("line", "text", "message"),
    [
        ("run dyck0", "", "there is no language 'dyck0'"),
        ("run dyck1 dyck1", "", "two of the languages are named 'dyck1'"),
        ("run --out model", "", "model holds a saved model"),
        ("run --out strings.txt", "", "it is a file"),
        ("train dyck1 --out new --heads 5", "", "heads=5 does not divide width=32"),
        ("train dyck1 --out new --strings bad.txt", "\n", "bad.txt is empty"),
        ("probe model --strings bad.txt", "()\n\n(]", "bad.txt, line 3: ']' at position 2"),
        ("probe model --strings bad.txt", "())", "bad.txt, line 1: ')' at position 3 closes"),
        ("probe model --strings bad.txt", "()" * 400, "line 1: the string has 800 tokens"),
        ("probe model --strings none.txt", "", "cannot read none.txt"),
        ("probe model --hooks blocks.7.hook_resid_post", "", "has no hook"),
        ("evaluate nowhere", "", "there is no folder nowhere"),
        ("report model", "", "model is not a result folder"),
        ("reproduce --checkpoints nowhere", "", "nowhere/dyck1/model.pt"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(workspace, capsys, line, text, message):
    (workspace / "bad.txt").write_text(text)
    before = sorted(workspace.rglob("*"))
    with pytest.raises(SystemExit) as stopped:
        command(line)
    (printed,) = capsys.readouterr().err.splitlines()
    assert stopped.value.code == 1
    assert message in printed
    assert sorted(workspace.rglob("*")) == before


@pytest.mark.slow
def test_run_is_quiet_and_finds_tracrs_counter(workspace):
    line = [sys.executable, "-m", "counterlens", "run", "shuffle2", "--strings", "2000"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    folder = workspace / "results" / "run"
    assert {"scores.csv", "effects.csv", "report.html"} <= {path.name for path in folder.iterdir()}
    best = cl.load_result(folder).verdicts
    tracr = best[best.model == "tracr"]
    assert len(tracr) == 2
    assert tracr[["readable", "used"]].fillna(False).all(axis=None)
    assert cl.load(folder / "models" / "shuffle2-tracr").counterlens.task == "next"


@pytest.mark.slow
def test_reproduce_makes_every_table():
    command("reproduce --strings 500 --out paper")
    result = cl.load_result("paper")
    assert len(result.comparison) == 20
    assert result.comparison.notna().all(axis=None)
    depth = result.scores.query("target == 'depth' and model == 'trained'")
    assert depth.groupby("protocol").size().tolist() == [13 * 5, 13 * 5]
    tracr = result.scores.query("model == 'tracr'").groupby(["protocol", "kind"]).score.max()
    assert len(tracr) == 4 and tracr.min() >= 0.99
    assert result.axes == ()
    assert "trained here" in result.notes[0]


BOUNDED = "--language dyck-1-3 --alphabet ab --vocab a=0 b=1"


def test_the_published_bounded_dyck_model_gives_its_known_answers(reference, capsys):
    command(f"examine {reference / 'bounded-gpt2'} {BOUNDED} --readout sigmoid --strings 1500")
    printed = capsys.readouterr()
    assert printed.err == "" and "depth_per_position" in printed.out
    result = cl.load_result("results/examine")
    verdict = result.verdicts.iloc[0]
    assert (verdict.recognition, verdict.readable, verdict.used) == (1, True, True)
    assert (result.subjects[0]["prefix"], result.subjects[0]["readout"]) == ([2], "sigmoid")


@pytest.mark.parametrize(
    ("flags", "printed"),
    [
        ("--prefix 2 --suffix 4 --readout sigmoid --task next", "100 of 100 distinct strings"),
        ("--readout softmax --suffix 4", "100 of 100 distinct strings"),
        ("--readout sigmoid --prefix", "with prefix=(2,) it gets 100%"),
        ("--readout 0.4", "with readout='sigmoid' it gets 100%"),
        ("--readout sigmoid --trained-on seen.txt", "99 of 99 strings longer than any seen"),
    ],
)
def test_the_flags_say_how_a_model_is_read(reference, workspace, capsys, flags, printed):
    strings = cl.language("dyck-1-3", alphabet="ab").sample(99, min_len=4)
    (workspace / "ab.txt").write_text("\n".join(["ab", *strings]))
    (workspace / "seen.txt").write_text("ab")
    command(f"evaluate {reference / 'bounded-gpt2'} {BOUNDED} --strings ab.txt {flags}")
    assert printed in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "needs --language"),
        ("--language dyck1", "it has no tokenizer; give the ids with"),
        ("--language dyck1 --vocab a=0 b=1", "no token for '('"),
        ("--language dyck1 --vocab (:0", "write each as symbol=id"),
        ("--language dyck1 --vocab (=7 )=10", "token id 10 is outside its 10 tokens"),
        ("--language dyck1 --vocab (=7 )=3 (=4", "--vocab has '(' twice"),
        ("--language dyck1 --vocab (=7 )=3 --readout argmax", "must be 'softmax', 'sigmoid'"),
        ("--language dyck1 --vocab (=7 )=3 --strings long.txt", "long.txt, line 2: the string has"),
        ("--language dyck1 --vocab (=7 )=3 --pairs ()", "--pairs goes with --language text"),
        ("--language text --strings long.txt", "text is for pretrained models"),
    ],
)
def test_a_hugging_face_folder_with_the_wrong_flags(workspace, capsys, flags, message):
    hugging_face_model().save_pretrained("theirs")
    (workspace / "long.txt").write_text("()\n" + "()" * 32)
    capsys.readouterr()
    with pytest.raises(SystemExit):
        command(f"examine theirs {flags}")
    (printed,) = capsys.readouterr().err.splitlines()
    assert message in printed
    assert not (workspace / "results").exists()


def test_a_corpus_in_other_symbols_with_an_end_marker(reference, capsys):
    corpus = f"--strings {reference / 'dyck-2-3' / 'k2_m3_tr2000000.dev'} --end END"
    command(f"train dyck-2-3 --alphabet (a a) (b b) {corpus} --steps 2 --width 8 --out theirs")
    assert cl.load("theirs").counterlens.language.alphabet == ("(a", "a)", "(b", "b)")
    command(f"evaluate theirs {corpus}")
    assert "strings seen in training" in capsys.readouterr().out
    command("probe theirs --strings 20 --baselines --hooks hook_embed")
    assert "too few strings wholly right" in capsys.readouterr().out


def test_a_narrow_terminal_gets_every_cell_of_the_table(monkeypatch, capsys):
    verdicts = cl.load_result(Path(__file__).parent / "fixtures" / "result-v2").verdicts
    terminal.show_verdicts(verdicts.assign(model="[red]x"))
    header, row = capsys.readouterr().out.strip().splitlines()
    assert header.split() == list(verdicts.loc[:, :"stored_as"])
    assert row.startswith("[red]x ") and f" {verdicts.score[0]:.3f} " in row
    monkeypatch.setattr(terminal, "Console", partial(Console, force_terminal=True, width=90))
    terminal.show_verdicts(verdicts.assign(model="[red]x"))
    lines = Text.from_ansi(capsys.readouterr().out).plain.splitlines()
    assert max(map(len, lines)) <= 90
    assert set(" ".join(lines).split()) == {*header.split(), *row.split()}
