"""Targets with gaps, with names, with many values, and of a stack."""

import numpy as np
import pandas as pd
import pytest
import torch
from planted import MIDDLE, depth, planted, top

import counterlens as cl
from counterlens.analysis.probing.targets import label, name_targets

BRIEF = {"hooks": MIDDLE, "baselines": ("majority", "token_position")}


@pytest.fixture(scope="module")
def counting(dyck1):
    return planted(dyck1, depth)


def labels_of(language, strings, targets):
    trace = language.trace(language.encode(strings), None)
    return {found.target: found for found in label(language, trace, name_targets(targets), [0])}


def test_a_stacks_targets_equal_a_plain_stack():
    language = cl.language("dyck3")
    strings = language.sample(50, max_len=20)
    tops, distances = [], []
    for string in strings:
        stack = []
        for place, symbol in enumerate(string):
            stack = [*stack, (symbol, place)] if symbol in "([{" else stack[:-1]
            tops.append(stack[-1][0] if stack else "<empty>")
            distances.append(place - stack[-1][1] if stack else None)
    found = labels_of(language, strings, ("top", "distance"))
    assert [found["top"].names[value] for value in found["top"].values] == tops
    assert found["top"].known is None
    assert np.where(found["distance"].known, found["distance"].values, None).tolist() == distances


def test_what_remains_and_the_state():
    found = labels_of(cl.language("dyck1"), ["())("], ("remaining", "remaining_per_position"))
    assert found["remaining"].values.tolist() == [0, -1, 0, 1]
    assert found["remaining_per_position"].values.tolist() == pytest.approx([0, -1 / 3, 0, 1])
    state = labels_of(cl.language("anbn"), ["aabb"], "state")["state"]
    assert [state.names[value] for value in state.values] == list("aabb")


@pytest.mark.parametrize("gap", [None, np.nan])
def test_rows_without_a_value_are_neither_fitted_nor_scored(dyck1, counting, gap):
    def after_closing(string, counters):
        return [
            n if symbol == ")" else gap
            for symbol, n in zip(string, counters[:, 0].tolist(), strict=True)
        ]

    result = cl.probe(counting, dyck1, 700, targets=("depth", after_closing), **BRIEF)
    rows = result.scores.set_index("target")
    assert rows.rows["after_closing"] * 2 == rows.rows["depth"]
    assert rows.kind["after_closing"] == "classify" and rows.readable["after_closing"]
    assert rows.score["after_closing"] > 0.995


def test_named_classes_score_alike_however_they_sort(tmp_path, dyck1, trained_dyck1):
    def named(names):
        return lambda string, counters: [names[min(n, 3)] for n in counters[:, 0].tolist()]

    targets = {"in_order": named("abcd"), "scrambled": named("cadb")}
    result = cl.probe(
        trained_dyck1, dyck1, 600, targets=targets, kinds=("classify", "regress"), **BRIEF
    )
    assert result.scores.kind.tolist() == ["classify"] * 2 and result.scores.r2.isna().all()
    assert result.scores.score[0] == pytest.approx(result.scores.score[1], abs=0.002)
    result.save(tmp_path / "named")
    lens = cl.load_result(tmp_path / "named").lens(target="scrambled")
    _, activations = cl.activations(trained_dyck1, dyck1, ["((()))"], hook=MIDDLE)
    assert "".join(lens.names[index] for index in lens(activations)) == "adbdac"


def test_a_number_with_thousands_of_values_is_regressed(dyck1, counting):
    def many(string, counters):
        return counters[:, 0] * 1000 + torch.arange(len(string)) * 7 + len(string)

    row = cl.probe(counting, dyck1, 600, targets=many, **BRIEF).scores.iloc[0]
    assert row.kind == "regress" and row.score > 0.99


def test_examine_asks_a_stack_for_its_top_and_distance():
    language = cl.language("dyck2")
    result = cl.examine(planted(language, top), language, 700, skip="harder", **BRIEF)
    verdicts = result.verdicts.set_index("target")
    assert list(verdicts.index) == ["depth", "top", "distance"]
    assert verdicts.readable["top"] and verdicts.used["top"] and verdicts.score["top"] == 1
    assert pd.isna(verdicts.stored_as["top"])


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ("top", "needs a stack language"),
        (lambda string, _: [None] * len(string), "no value at any token"),
        (lambda string, _: ["a", *[1] * (len(string) - 1)], "numbers, or else class names"),
        (lambda string, _: [np.inf] * len(string), "finite numbers"),
        (lambda string, _: [string] * len(string), "named classes, above the limit"),
    ],
)
def test_a_bad_target_is_named(dyck1, counting, targets, message):
    with pytest.raises(cl.InputError, match=message):
        cl.probe(counting, dyck1, 400, targets=targets)
