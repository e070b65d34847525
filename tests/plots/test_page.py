import html
import re
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest

from counterlens import InputError, concat, dashboard, load_result
from counterlens.plots.wording import percent


def opening(result):
    """The words of the page above its first figure."""
    page = dashboard(result).html()
    words = re.sub("<[^>]+>", " ", page[page.index("<body>") : page.index("<nav")])
    return " ".join(html.unescape(words).split())


def section_ids(result):
    return re.findall(r'<section id="(\w+)"', dashboard(result).html())


def with_verdicts(result, **columns):
    verdicts = {name: pd.array([v] * len(result.scores), "boolean") for name, v in columns.items()}
    return replace(result, scores=result.scores.assign(**verdicts))


@pytest.fixture(scope="module")
def small(invent):
    return invent(counters=1, sizes=(1,), whole=False)


def test_the_opening_says_what_where_and_against_what(invent):
    result = invent()
    chosen = result.scores.query("hook == 'blocks.0.hook_resid_mid'").iloc[0]
    words = opening(result)
    assert "readable for 2 of 2 counters, learned for 2 and used for 1." in words
    assert (
        f"readable, best at blocks.0.hook_resid_mid: a linear probe has accuracy "
        f"{chosen.score:.3f} ({chosen.low:.3f} to {chosen.high:.3f}), "
        "against 0.350 for token and position and 0.200 "
        "for majority. It counts as learned: an untrained twin has 0.450. The model uses the depth "
        "at blocks.0.hook_resid_mid."
    ) in words
    assert "No edit shows the depth is used, but the model does use whether it is above" in words
    assert "100% of 2,000 unseen strings" in words


def test_a_twin_at_the_ceiling_is_explained(small):
    scores = small.scores.copy()
    at_best = scores.hook == "blocks.0.hook_resid_mid"
    scores.loc[at_best, ["untrained", "learned"]] = 0.995, False
    words = opening(replace(small, scores=scores))
    assert "has 0.995, too high for any probe to beat. It beats the twin at 1 other hook." in words


def test_a_lead_that_the_twin_undoes_at_another_size_is_not_called_learned(invent):
    result = with_verdicts(invent(counters=1, whole=False), readable=True, learned=True)
    linear = result.scores.probe_layers == 1
    scores = result.scores.assign(score=0.55, untrained=0.5, validation=linear * 0.5)
    assert "It counts as learned" in opening(replace(result, scores=scores))
    scores.loc[~linear, ["untrained", "learned"]] = 0.556, False
    words = opening(replace(result, scores=scores))
    assert "twin has 0.500, but 0.556 with a probe of another size" in words
    assert "counts as learned" not in words and "learned for 1" not in words


def test_a_control_is_tallied_apart(invent):
    parts = [invent(name, whole=False) for name in ("trained", "tracr")]
    words = opening(concat([with_verdicts(parts[0], readable=False, learned=False), parts[1]]))
    assert "In “trained”, depth is readable for 0 of 2 counters" in words
    assert "In “tracr”, depth is readable for 2 of 2 counters" in words


@pytest.mark.parametrize(
    ("readable", "learned", "said", "unsaid"),
    [
        (None, None, "cannot tell cannot tell", r"\bno\b|\bnot\b"),
        (True, None, "yes cannot tell", r"\bno\b|\bnot\b"),
        (True, False, "does not count as learned", "cannot tell"),
        (False, False, "not readable", "cannot tell|yes"),
    ],
)
def test_an_empty_verdict_is_never_a_no(small, readable, learned, said, unsaid):
    words = opening(with_verdicts(small, readable=readable, learned=learned))
    findings = words[: words.index("Readable :")]
    assert said in findings and not re.search(unsaid, findings)


def test_a_counter_that_only_a_large_probe_reads_is_flagged(invent):
    result = invent(counters=1, whole=False)
    assert "No linear probe" not in opening(result)
    large = result.scores.probe_layers > 1
    scores = result.scores.assign(readable=large.astype("boolean"), validation=large * 1.0)
    words = opening(replace(result, scores=scores))
    assert "a 2-layer probe has" in words and "No linear probe reads it" in words


def test_a_shortfall_and_the_published_protocol_are_marked(invent, small):
    words = opening(invent(protocol="published", recognition=0.9899, whole=False))
    assert "98.9% of 2,000 unseen strings ⚠ falls short" in words
    assert "⚠ published protocol" in words and "gives no verdict" in words
    assert "⚠" not in opening(small)


@pytest.mark.parametrize(("share", "text"), [(1, "100%"), (0.9999, "99.9%"), (0.99, "99%")])
def test_recognition_is_never_rounded_up(share, text):
    assert percent(share) == text


def test_the_scalar_balance_is_reported(full):
    rows = full.scores.query(
        "model == 'tracr' and language == 'dyck1' and hook == 'blocks.1.hook_resid_mid' "
        "and target == 'depth' and probe_layers == 1"
    )
    accuracy, r2 = rows.score
    assert (
        "blocks.1.hook_resid_mid holds the balance as one number, before any one-hot; there a "
        f"linear classifier has accuracy {accuracy:.3f} and a linear regression has R² {r2:.3f}."
    ) in dashboard(full).html()


def test_sections_without_data_are_left_out(small):
    assert section_ids(small) == ["verdicts", "hooks", "counters", "targets", "data"]
    assert "Used" not in opening(small)


def test_effects_can_be_given_apart(invent, small):
    page = dashboard(small, effects=invent(counters=1).effects).html()
    assert '<section id="effects"' in page and "The model uses the depth" in page


def test_a_sweep_is_summarised_by_setting(swept):
    assert section_ids(swept) == ["verdicts", "axes", "settings", "data"]
    words = opening(swept)
    assert "Across 12 models" in words and words.count("3 of 3") == 8
    assert words.count("falls short") == 1 and "99% recognition: 1 of 12 models" in words
    assert "bos=False dyck1 · counter 0 3 of 3 3 of 3 83.3% lowest 50% ⚠ falls short" in words


def test_a_saved_result_gives_the_same_page(invent, tmp_path):
    result = invent("=a<b>", counters=1, symbols="<&")
    result.save(tmp_path / "result")
    assert dashboard(load_result(tmp_path / "result")).html() == dashboard(result).html()


def test_write_replaces_a_report_but_no_other_file(small, tmp_path):
    report = dashboard(small)
    path = tmp_path / "new" / "report.html"
    report.write(path)
    report.write(path)
    path.write_text("<html>mine</html>")
    with pytest.raises(InputError, match="not a counterlens report"):
        report.write(path)
    assert path.read_text() == "<html>mine</html>"
    report.write(path, overwrite=True)
    assert path.read_text(encoding="utf-8") == report.html()
    for unwritable in (tmp_path, path / "inside.html"):
        with pytest.raises(InputError, match=re.escape(str(unwritable))):
            report.write(unwritable)


def test_the_wrong_table_is_refused(small):
    with pytest.raises(InputError, match="given a DataFrame"):
        dashboard(small.scores)
    with pytest.raises(InputError, match=r"lacks .*effect"):
        dashboard(small, effects=small.scores)


def test_a_report_needs_no_transformer_lens():
    code = "import sys, counterlens.plots.dashboard; sys.exit('transformer_lens' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
