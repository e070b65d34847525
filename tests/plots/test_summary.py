import statistics
from dataclasses import replace

import pytest

import counterlens as cl


def test_a_summary_has_the_mean_and_spread_of_each_setting(swept):
    table, verdicts = swept.summary(), swept.verdicts
    assert list(zip(table.width, table.bos, table.n, strict=True)) == [
        (8, False, 3), (8, True, 3), (32, False, 3), (32, True, 3)
    ]  # fmt: skip
    scores = list(verdicts.query("width == 32 and bos").score)
    mean, spread = statistics.mean(scores), statistics.stdev(scores)
    assert table.score[3] == f"{mean:.3f} ± {spread:.3f}"
    numbers = swept.summary(digits=None)
    assert (numbers["score"][3], numbers["score sd"][3]) == pytest.approx((mean, spread))
    assert list(table.readable) == ["no (3)", "no (3)", "yes (3)", "yes (3)"]
    assert list(swept.summary(over=["seed", "bos"]).n) == [6, 6]


def test_an_empty_verdict_is_counted_apart(seeds):
    scores = seeds[2].scores.copy()
    scores.loc[:, "readable"] = None
    [row] = cl.concat([*seeds[:2], replace(seeds[2], scores=scores)]).summary().to_dict("records")
    assert (row["readable"], row["used"]) == ("yes (2), cannot tell (1)", "cannot tell (3)")


def test_models_are_pooled_only_when_asked(full):
    assert list(full.summary().n) == [1] * 4
    assert list(full.summary(over="model")["stored as"]) == ["depth ÷ position (1), depth (1)"] * 2


def test_protocols_are_never_pooled(small, published):
    assert list(cl.concat([small, published]).summary(over="model").protocol) == [
        "strict",
        "published",
    ]


def test_it_is_ready_for_latex_and_markdown(seeds):
    table = cl.concat(seeds).with_axes(learning_rate=0.001, init="he_normal").summary()
    latex = table.to_latex(index=False)
    assert "0.001 & he normal" in latex and not {"_", "%"} & set(latex)
    assert table.score[0] in table.to_markdown(index=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"over": "sed"}, "did you mean 'seed'"), ({"digits": -1}, "digits=-1")],
)
def test_bad_arguments_are_refused(swept, options, message):
    with pytest.raises(cl.InputError, match=message):
        swept.summary(**options)
