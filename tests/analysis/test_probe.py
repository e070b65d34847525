from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from stock import VOCAB, plant_counter, stock_model

import counterlens as cl
from counterlens.analysis.examinee import examinee
from counterlens.analysis.probing.plan import Plan
from counterlens.analysis.split import split_strings
from counterlens.options import ProbeOptions

LAST = "blocks.0.hook_resid_post"


def activations(model, strings, hook):
    kept = []
    with torch.no_grad(), model.hooks(fwd_hooks=[(hook, lambda x, hook: kept.append(x))]):
        model(model.to_tokens(strings))
    return torch.cat([row[: len(string)] for row, string in zip(kept[0], strings, strict=True)])


def depths(strings):
    return np.concatenate([np.cumsum([1 if s == "(" else -1 for s in text]) for text in strings])


@pytest.fixture(scope="module")
def probed(dyck1, trained_dyck1):
    strings = dyck1.sample(2000, seed=1)
    result = cl.probe(trained_dyck1, dyck1, strings, kinds=("classify", "regress"), every_row=True)
    (fold,) = split_strings(dyck1.encode(strings), 0, seed=0)
    parts = [[strings[i] for i in part] for part in (fold.fit, fold.validation, fold.test)]
    return result, result.scores.set_index(["hook", "kind"]), *parts


def test_linear_probes_agree_with_scikit_learn(probed, trained_dyck1):
    _, scores, fit, _, test = probed
    x, held = (activations(trained_dyck1, side, LAST).double().numpy() for side in (fit, test))
    scaler = StandardScaler().fit(x)
    oracle = LogisticRegression(C=1e4, solver="newton-cholesky").fit(
        scaler.transform(x), depths(fit)
    )
    accuracy = oracle.score(scaler.transform(held), depths(test))
    assert scores.score[LAST, "classify"] == pytest.approx(accuracy, abs=0.005)
    r2 = LinearRegression().fit(x, depths(fit)).score(held, depths(test))
    assert scores.score[LAST, "regress"] == pytest.approx(r2, abs=0.005)
    assert scores.r2[LAST, "classify"] == pytest.approx(scores.score[LAST, "regress"], rel=1e-12)


def test_the_columns_equal_brute_force(probed, trained_dyck1):
    result, scores, fit, validation, test = probed
    row, truth, training = scores.loc[LAST, "classify"], depths(test), fit + validation
    held = activations(trained_dyck1, test, LAST)
    right = result.lens(LAST, kind="classify")(held).numpy() == truth
    assert row.rows == len(truth)
    assert row.score == pytest.approx(right.mean(), abs=1e-3)
    regressed = result.lens(LAST, kind="regress")(held).numpy()
    assert scores.score[LAST, "regress"] == pytest.approx(r2_score(truth, regressed), abs=1e-4)

    known = {text[: i + 1] for text in training for i in range(len(text))}
    new = [text[: i + 1] not in known for text in test for i in range(len(text))]
    assert row.new_prefix == pytest.approx(right[new].mean(), abs=1e-3)
    assert row.majority == (truth == Counter(depths(training)).most_common(1)[0][0]).mean()
    cells = defaultdict(Counter)
    for cell, depth in zip(
        (c for t in training for c in enumerate(t)), depths(training), strict=True
    ):
        cells[cell][depth] += 1
    table = [max(sorted(cells[c]), key=cells[c].get) for text in test for c in enumerate(text)]
    assert row.token_position == pytest.approx((table == truth).mean(), abs=0.005)
    assert row.selectivity == row.score - row.control

    lengths = np.array([len(text) for text in test])
    hits = np.add.reduceat(right.astype(int), np.cumsum(lengths) - lengths)
    draws = np.random.default_rng(5).integers(len(test), size=(4000, len(test)))
    low, high = np.quantile(hits[draws].sum(1) / lengths[draws].sum(1), [0.025, 0.975])
    assert (row.low, row.high) == pytest.approx((low, high), abs=0.002)


def test_the_control_has_one_random_label_a_prefix_at_the_true_frequencies(dyck1, trained_dyck1):
    strings, options = dyck1.sample(1500, max_len=24), ProbeOptions(hooks=LAST, every_row=True)
    with examinee(trained_dyck1, dyck1, strings, options) as found:
        (control,) = Plan(found, options, {"depth": None}, {}).controls.values()
    labels, prefixes = control.values, [text[: i + 1] for text in strings for i in range(len(text))]
    by_prefix = dict(zip(prefixes, labels, strict=True))
    assert labels.tolist() == [by_prefix[prefix] for prefix in prefixes]
    truth = dict(zip(prefixes, depths(strings), strict=True))
    shares = np.bincount(list(by_prefix.values()), minlength=13) / len(by_prefix)
    np.testing.assert_allclose(
        shares, np.bincount(depths(strings), minlength=13) / len(labels), atol=0.012
    )
    assert abs(np.corrcoef(list(by_prefix.values()), list(truth.values()))[0, 1]) < 0.03

    (fold,) = split_strings(dyck1.encode(strings), 0, seed=0)
    fit, test = ([strings[i] for i in part] for part in (fold.fit, fold.test))
    x, held = (activations(trained_dyck1, side, LAST).double().numpy() for side in (fit, test))
    y, wanted = (
        [by_prefix[t[: i + 1]] for t in side for i in range(len(t))] for side in (fit, test)
    )
    oracle = make_pipeline(StandardScaler(), LogisticRegression(C=100, solver="newton-cholesky"))
    row = cl.probe(
        trained_dyck1, dyck1, strings, hooks=LAST, every_row=True, baselines="control"
    ).scores
    assert row.control.item() == pytest.approx(oracle.fit(x, y).score(held, wanted), abs=0.03)


def test_copies_of_a_string_count_once(dyck1, trained_dyck1):
    strings = dyck1.sample(600)
    once, often = (
        cl.probe(trained_dyck1, dyck1, given, hooks=LAST, baselines=("majority", "token_position"))
        for given in (strings, ["()"] * 3000 + strings[::-1] + strings[:20] * 50)
    )
    pd.testing.assert_frame_equal(
        once.scores.drop(columns="control"), often.scores.drop(columns="control"), atol=0.002
    )
    pd.testing.assert_frame_equal(once.models, often.models)


def test_a_sample_that_has_levelled_off_scores_as_every_row_does(shuffle2, trained_shuffle2):
    grown, whole = (
        cl.probe(trained_shuffle2, shuffle2, counters=0, baselines=(), every_row=every_row)
        for every_row in (False, True)
    )
    assert (grown.scores.fitted_strings < whole.scores.fitted_strings).any()
    np.testing.assert_allclose(grown.scores.score, whole.scores.score, atol=0.005)
    curve = grown.curves[grown.curves.hook == LAST]
    assert curve.fitted_strings.tolist()[:3] == [40, 160, 320]
    assert curve.score.iloc[-1] > curve.score.iloc[0]


def test_a_regression_no_better_than_a_constant_is_not_readable(dyck1):
    def drifting(string, counters):
        """On the longer strings every baseline is far off, and the probe nearly as far."""
        return torch.arange(len(string)).float().square() + counters[:, 0]

    subject = cl.Subject(stock_model(), vocab=VOCAB)
    longer = dyck1.sample(200, min_len=40, max_len=50)
    scores = cl.probe(
        subject,
        dyck1,
        dyck1.sample(600, max_len=20),
        test_strings=longer,
        targets=drifting,
        baselines=("majority", "token_position"),
    ).scores
    assert (scores.majority < 0).all() and not scores.readable.any()


def test_a_lens_works_inside_a_users_hook(probed, trained_dyck1):
    lens, read = probed[0].lens(hook=LAST, counter=0, kind="classify"), []
    trained_dyck1.run_with_hooks(
        "(()(()))", fwd_hooks=[(LAST, lambda x, hook: read.append(lens(x)))]
    )
    assert read[0].tolist() == [[1, 2, 1, 2, 3, 2, 1, 0]]
    with pytest.raises(cl.InputError, match=r"also give kind= one of \['classify', 'regress'\]"):
        probed[0].lens(hook=LAST)


def test_tracr_is_read_where_its_counter_is_and_not_in_the_embedding(dyck1, tracr_dyck1):
    options = {"kinds": ("classify", "regress"), "baselines": ("majority", "token_position")}
    result = cl.probe(tracr_dyck1, dyck1, 700, **options)
    scores = result.scores
    for _, of_kind in scores.groupby("kind"):
        assert of_kind.score[of_kind.validation.idxmax()] >= 0.99
    assert not scores.readable[scores.hook == "blocks.0.hook_resid_pre"].any()
    scalar = result.sites.hook[result.sites.form == "scalar"].item()
    assert (scores.score[scores.hook == scalar] >= 0.99).all()
    assert scores.learned.isna().all()


def test_a_planted_counter_is_found_there_and_not_before(dyck1):
    # With the attention switched off, nothing but the planted hook can count.
    model = stock_model()
    for layer in range(2):
        model.add_hook(f"blocks.{layer}.attn.hook_z", lambda z, hook: z * 0)
    plant_counter(model, "blocks.1.hook_resid_pre")
    hooks = ["blocks.0.hook_resid_pre", "blocks.0.hook_resid_mid", "blocks.1.hook_resid_pre"]
    scores = cl.probe(cl.Subject(model, vocab=VOCAB), dyck1, dyck1.sample(1500), hooks=hooks).scores
    assert scores.readable.tolist() == scores.learned.tolist() == [False, False, True]
    assert scores.score.iloc[2] >= 0.99


def test_a_model_is_not_learned_against_itself(dyck1, trained_dyck1):
    subject = cl.Subject(trained_dyck1, untrained=trained_dyck1)
    row = cl.probe(subject, dyck1, dyck1.sample(1000), hooks=LAST).scores.iloc[0]
    assert row.readable and row.learned is not np.True_
    assert row.untrained == pytest.approx(row.score, abs=0.005)


def test_few_strings_are_cross_validated_without_verdicts(dyck1, trained_dyck1):
    strings = dyck1.sample(40, max_len=20)
    corpus = dyck1.encode(strings)
    folds = split_strings(corpus, 0, seed=0)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(strings)))
    for fold in folds:
        sides = [{strings[i] for i in side} for side in (fold.fit, fold.validation, fold.test)]
        assert sum(map(len, sides)) == 40
    row = cl.probe(trained_dyck1, dyck1, strings * 20, hooks=LAST).scores.iloc[0]
    assert "40 distinct strings" in row.reason
    assert row.rows == len(corpus.symbols)
    assert row.readable is pd.NA and row.learned is pd.NA


def test_compare_is_seeded_and_gives_each_model_what_probe_does(dyck1, trained_dyck1):
    strings, models = dyck1.sample(600), {"a": trained_dyck1, "b": trained_dyck1}
    options = {"hooks": LAST, "probe_layers": (1, 2), "seed": 3, "baselines": ("control",)}
    both = cl.compare(models, dyck1, strings, **options).scores.drop(columns="model")
    alone = cl.probe(trained_dyck1, dyck1, strings, **options).scores.drop(columns="model")
    pd.testing.assert_frame_equal(both, pd.concat([alone, alone], ignore_index=True))
    assert alone.readable.isna().all() and alone.majority.isna().all()


def test_targets(shuffle2, trained_shuffle2):
    def opens(string, counters):
        return [symbol in "([" for symbol in string]

    targets = ("nonzero", "depth_per_position", "total", opens)
    result = cl.probe(trained_shuffle2, shuffle2, shuffle2.sample(800), targets=targets,
                      rivals="position", hooks="blocks.0.hook_resid_pre")  # fmt: skip
    scores = result.scores.set_index(["target", "counter"])
    assert len(scores) == 10
    assert scores.kind["depth_per_position", 1] == scores.kind["position", 0] == "regress"
    assert scores.score["opens", 0] == scores.token_position["opens", 0] == 1
    assert scores.r2["position", 0] > 0.99
    assert scores.score["total", 0] == scores.score["total", 1]
    assert not scores.readable.any()
    assert "leaves a probe no room" in scores.reason["opens", 0]


def test_the_verdicts_hook_is_chosen_on_validation_not_on_the_score(probed):
    scores = probed[0].scores.assign(validation=lambda frame: -frame.score)
    best = cl.Result(scores).verdicts
    assert best[["hook", "kind"]].values.tolist() == [["blocks.0.hook_resid_pre", "classify"]]


@pytest.mark.parametrize(
    ("strings", "options", "message"),
    [
        ([], {}, "corpus is empty"),
        ("(())", {}, "single text"),
        (["()", "(())"], {}, "only 2 distinct strings"),
        (["()", "(x)"], {}, r"strings\[1\]: 'x' at position 2"),
        (["()", "())("], {}, r"strings\[1\]: '\)' at position 3 closes nothing"),
        (["()", "()" * 600], {}, r"strings\[1\] has 1200 tokens"),
        (None, {"counters": [1]}, "no counter 1"),
        (None, {"probe_layer": 2}, "did you mean 'probe_layers'"),
        (None, {"targets": ["dept"]}, "did you mean 'depth'"),
        (
            None,
            {"targets": lambda string, counters: 1},
            "must give numbers or class names of shape",
        ),
    ],
)
def test_bad_input_names_its_cause(dyck1, trained_dyck1, strings, options, message):
    with pytest.raises(cl.InputError, match=message):
        cl.probe(trained_dyck1, dyck1, strings, **options)
