import html
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import counterlens as cl
from counterlens import InputError, dashboard
from counterlens.plots.wording import percent

MID, POST = "blocks.0.hook_resid_mid", "blocks.0.hook_resid_post"


def words_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", markup)).split())


class FirstScreen:
    def __init__(self, result):
        self.page = page = dashboard(result).html()
        top = page[page.index("<body>") : page.index("</section>")]
        self.words = words_of(top)
        self.headline = words_of(" ".join(re.findall('<(?:h1|p class="lede")>.*', top)))
        bodies = re.findall("<tbody.*?</tbody>", top, re.S)
        cells = (
            re.findall(r'<td class="[^"]*" (?:data-column="(\w+)"|colspan)[^>]*>(.*?)</td>', b)
            for b in bodies
        )
        self.rows = [{name or "reason": words_of(text) for name, text in row} for row in cells]
        self.sections = re.findall(r'<details class="section" id="(\w+)"( open)?', page)


def changed(result, table="scores", where=None, **values):
    """With `values` in the rows that the query `where` picks."""
    rows = result.tables[table].copy()
    for column, value in values.items():
        rows.loc[rows.eval(where) if where else rows.index, column] = value
    return replace(result, **{table: rows})


@pytest.fixture(scope="module")
def screen(full):
    return FirstScreen(full)


@pytest.fixture(scope="module")
def edited(full):
    """The trained model's first counter, with its edits."""
    own = {name: full.tables[name].query("model == 'trained'") for name in ("scores", "effects")}
    return cl.Result(**{name: rows.query("counter == 0") for name, rows in own.items()})


def test_the_headline_leads_with_the_form_and_counts_tracr_apart(screen):
    assert screen.headline == (
        "“trained” stores depth ÷ position; “tracr” stores depth itself. "
        "In “trained”, depth is readable, learned and used in both counters. "
        "In “tracr”, depth is readable, learned and used in both counters."
    )


def test_each_verdict_has_its_evidence(full):
    full = changed(full, where=f"hook == '{POST}'", learned=True, validation=2.0)
    screen = FirstScreen(full)
    row, verdict = screen.rows[2], full.verdicts.iloc[2]
    own = f"model == 'tracr' and counter == 0 and target == 'depth' and hook == '{POST}'"
    few, edit, probe = (t.query(own).iloc[0] for t in (full.curves, full.effects, full.scores))
    assert len(screen.rows) == len(full.verdicts)
    assert row["Model"] == "tracr shuffle2 · depth of ()"
    assert row["Finding"] == f"Stores depth itself. R² {probe.r2:.2f} at 0 post"
    assert row["Readable"] == (
        f"yes accuracy {probe.score:.3f} at 0 post token and position {probe.token_position:.3f}"
    )
    assert row["Learned"] == (
        f"yes on 40 strings: {few.score:.3f}, twins {few.untrained:.3f} in full: "
        f"{verdict.score:.3f}, twins {verdict.untrained:.3f} ± {verdict.untrained_sd:.3f}"
    )
    assert row["Used"].startswith(f"yes effect {edit.effect:.2f}, placebo ")
    assert f"They come from {full.models.twins_from[0]}." in screen.words


def test_two_sections_are_open_and_those_without_data_are_left_out(screen, small):
    assert [name for name, is_open in screen.sections if is_open] == ["hooks", "counter"]
    assert not {"counter", "effects", "heads"} & {name for name, _ in FirstScreen(small).sections}


@pytest.mark.parametrize(
    ("form", "said"),
    [("nonzero", "only whether depth is above zero"), ("other", "depth in some other form")],
)
def test_the_finding_names_the_form(edited, form, said):
    screen = FirstScreen(changed(edited, stored_as=form))
    assert screen.headline.startswith(f"“trained” stores {said}.")
    assert screen.rows[0]["Finding"].startswith(f"Stores {said}.")


def test_learned_at_another_hook_says_where(edited):
    result = changed(edited, where=f"hook == '{MID}'", learned=False, validation=2.0)
    [row] = FirstScreen(changed(result, where=f"hook == '{POST}'", learned=True)).rows
    assert "at 0 mid" in row["Readable"] and row["Learned"].startswith("yes at 0 post, not where")


def test_an_empty_verdict_is_never_a_no_and_has_its_reason(edited):
    result = changed(edited, readable=None, learned=None, stored_as=None, reason="Give <more>.")
    screen = FirstScreen(changed(result, "effects", used=None, effect=None, reason="Edit later."))
    [row] = screen.rows
    assert all(row[name].startswith("cannot tell") for name in ("Readable", "Learned", "Used"))
    assert row["reason"] == "Give <more>. Edit later."
    assert not re.search(
        r"\bno\b|\bnot\b", " ".join([screen.headline, *row.values()]).replace("not measured", "")
    )


def test_a_model_that_uses_only_the_zero_test_is_said_to(edited):
    result = changed(edited, "effects", used=True)
    screen = FirstScreen(changed(result, "effects", "target == 'depth'", used=False))
    assert "depth is readable and learned, but not used." in screen.headline
    assert re.fullmatch(
        "no effect .* It does use whether depth is above zero.", screen.rows[0]["Used"]
    )


def test_edits_of_depth_are_no_evidence_that_position_is_used(model, short_strings, edited):
    probed = cl.probe(model, "shuffle2", short_strings, targets="position", counters=0, hooks=MID)
    assert edited.effects.used.any()
    screen = FirstScreen(dashboard(probed, effects=edited.effects).result)
    assert screen.rows[0]["Used"] == "cannot tell" and "edits position" in screen.rows[0]["reason"]
    assert re.search("cannot tell whether [^.;)]*used", screen.headline)
    assert screen.headline.count("used") == 1 and ("effects", "") in screen.sections


def test_a_stacks_targets_each_have_a_sentence(edited):
    top = edited.scores.query("kind == 'classify'").assign(target="top", stored_as=None)
    screen = FirstScreen(edited.adding(scores=top))
    assert (
        screen.rows[1]["Finding"]
        == "Top of stack is readable and learned (cannot tell whether used)."
    )
    assert "depth is readable, learned and used; top of stack is" in screen.headline


def test_a_counter_that_only_a_large_probe_reads_is_flagged(sizes):
    result = changed(sizes, where="probe_layers == 2", readable=True, validation=2.0)
    assert "no linear probe" not in FirstScreen(result).words
    [row] = FirstScreen(changed(result, where="probe_layers == 1", readable=False)).rows
    assert "2-layer probe" in row["Readable"] and "no linear probe reads it" in row["Readable"]


def test_strings_are_unseen_only_where_that_is_known_and_longer_ones_stand_apart(published):
    rates = {"recognition": 0.9899, "strings": 2000, "falls_short": True}
    known = FirstScreen(changed(published, "models", **rates))
    assert known.rows[0]["Recognition"] == "98.9% of 2,000 unseen strings ⚠ falls short"
    longer = {"unseen": False, "recognition_longer": 0.5, "strings_longer": 30}
    [row] = FirstScreen(changed(published, "models", **rates, **longer)).rows
    assert "of 2,000 strings 50% of 30 strings longer than any" in row["Recognition"]
    assert (
        "gives no verdicts" in known.headline and "⚠ published protocol" in known.rows[0]["Model"]
    )
    assert known.sections[0] == ("paper", " open")


@pytest.mark.parametrize(("share", "text"), [(1, "100%"), (0.9999, "99.9%"), (0.99, "99%")])
def test_recognition_is_never_rounded_up(share, text):
    assert percent(share) == text


def test_a_sweeps_headline_counts_settings_and_seeds(swept):
    screen = FirstScreen(replace(swept, notes=tuple(f"Note {n}." for n in range(20))))
    assert "in all 4 settings" in screen.headline and "There are 3 seeds" in screen.headline
    assert "readable in 2 of 4 settings" in screen.headline and "counter" not in screen.headline
    assert [row["Readable"][:12] for row in screen.rows] == ["0 of 3 seeds"] * 2 + [
        "3 of 3 seeds"
    ] * 2
    assert screen.rows[0]["Recognition"] == "83.3% lowest 50% ⚠ falls short: 1 seed"
    assert "1 of 12 models" in screen.words and "Note 1. 18 more to know Note 2." in screen.words
    assert [name for name, is_open in screen.sections if is_open] == ["axes", "settings"]


def test_seeds_that_differ_are_said_to(seeds):
    result = cl.concat([*seeds[:2], changed(seeds[2], readable=False, learned=False)])
    screen = FirstScreen(result)
    assert "readable in 2 of 3 seeds" in screen.headline and len(screen.rows) == 3
    assert "axes" not in dict(screen.sections)


def test_a_result_of_format_1_says_that_it_had_one_twin():
    old = cl.load_result(Path(__file__).parents[1] / "fixtures" / "result-v1")
    screen = FirstScreen(replace(old, notes=("a", "b", "c", *old.notes)))
    assert "came from one untrained twin" in screen.words.split("more to know")[0]
    assert "one twin" in screen.rows[0]["Learned"] and "strings" in dict(screen.sections)


def test_what_tracrs_scalar_balance_gives_a_classifier_is_reported(screen, full):
    row = full.scores.query("model == 'tracr' and hook == 'blocks.1.hook_resid_post'").iloc[0]
    assert f"one-hot. There a linear classifier has accuracy {row.score:.3f}" in screen.page


def test_a_saved_result_gives_the_same_page(screen, full, tmp_path):
    full.save(tmp_path / "result")
    is_same = dashboard(cl.load_result(tmp_path / "result")).html() == screen.page
    assert is_same


def test_write_replaces_a_report_but_no_other_file(edited, tmp_path):
    report = dashboard(edited)
    path = tmp_path / "new" / "report.html"
    report.write(path)
    report.write(path)
    path.write_text("<html>mine</html>")
    with pytest.raises(InputError, match="not a counterlens report"):
        report.write(path)
    assert path.read_text() == "<html>mine</html>"
    assert "counterlens report" in report.write(path, overwrite=True).read_text(encoding="utf-8")
    for unwritable in (tmp_path, path / "inside.html"):
        with pytest.raises(InputError, match=re.escape(str(unwritable))):
            report.write(unwritable)


def test_the_wrong_table_is_refused(small):
    with pytest.raises(InputError, match="given a DataFrame"):
        dashboard(pd.DataFrame())
    with pytest.raises(InputError, match=r"lacks .*effect"):
        dashboard(small, effects=small.scores)


def test_a_report_needs_no_transformer_lens():
    code = "import sys, counterlens.plots.dashboard; sys.exit('transformer_lens' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
