"""The linear classifier reaches its optimum: from any start, at any size, in any class order."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import counterlens as cl
from counterlens.probes.discriminant import ClassMeans, Discriminant
from counterlens.probes.fit import ProbeData, fit_probes
from counterlens.probes.logistic import RIDGE, TOLERANCE, Objective
from counterlens.probes.probe import Probe
from counterlens.probes.weighted_rows import WeightedRows

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def classifier(fit, validation, **options):
    return fit_probes(fit, validation, "classify", 1, "fast", 0, **options)[0]


def error(probe, data):
    return float((probe(data.inputs) != data.labels[:, 0]).float().mean())


def oracle_error(fit, test):
    """scikit-learn's exact Newton method with almost no ridge, on rows whitened by an SVD."""
    mean = fit.inputs.double().mean(0)
    _, spreads, axes = torch.linalg.svd(fit.inputs - mean, full_matrices=False)
    matrix = (axes.T / spreads)[:, spreads > 1e-5 * spreads[0]] * len(fit) ** 0.5
    oracle = LogisticRegression(C=1 / RIDGE, solver="newton-cholesky", max_iter=40)
    oracle.fit((fit.inputs - mean) @ matrix, fit.labels[:, 0])
    return 1 - oracle.score((test.inputs - mean) @ matrix, test.labels[:, 0])


class Activations:
    """A model's rows at one hook, for 1,000 strings in random order."""

    def __init__(self, model, language, hook):
        strings = language.sample(1000, seed=1)
        strings = [strings[index] for index in np.random.default_rng(0).permutation(1000)]
        # Attention is causal, so what pads a string cannot reach it.
        tokens = model.to_tokens([string.ljust(50, string[0]) for string in strings])
        with torch.no_grad():
            stream = model.run_with_cache(tokens, names_filter=hook)[1][hook][:, -50:]
        self._inputs = [rows[: len(string)] for rows, string in zip(stream, strings, strict=True)]
        self._depths = [language.counters(string)[:, :1].long() for string in strings]
        self.validation, self.test = self.of(500, 700), self.of(700, 1000)

    def of(self, first, last):
        return ProbeData(torch.cat(self._inputs[first:last]), torch.cat(self._depths[first:last]))


@pytest.fixture(scope="module")
def tracr(dyck1):
    return cl.compile_tracr(dyck1, task="next")


@pytest.fixture(scope="module")
def tracr_twin(tracr, dyck1):
    """Its depth lies along directions 10,000 times fainter than its strongest."""
    return Activations(tracr.counterlens.twin(0), dyck1, "blocks.0.hook_resid_mid")


@pytest.fixture(scope="module")
def trained(trained_shuffle2, shuffle2):
    return Activations(trained_shuffle2, shuffle2, "blocks.0.hook_resid_post")


@pytest.fixture(scope="module")
def twin(trained_shuffle2, shuffle2):
    return Activations(trained_shuffle2.counterlens.twin(0), shuffle2, "blocks.0.hook_resid_mid")


@pytest.mark.parametrize("first", [0, 100, 300])
def test_no_size_stops_short_on_tracrs_twin(tracr_twin, first):
    for size in (100, 125, 150, 170, 178, 190):
        fit = tracr_twin.of(first, first + size)
        probe = classifier(fit, tracr_twin.validation)
        assert error(probe, fit) < 0.002
        assert error(probe, tracr_twin.test) < 0.015


@pytest.mark.parametrize(
    ("model", "first", "size"),
    [
        *[
            (model, *part)
            for model in ("trained", "twin")
            for part in ((0, 20), (50, 40), (90, 160))
        ],
        ("tracr_twin", 0, 40),
    ],
)
def test_held_out_error_is_no_worse_than_newtons(request, model, first, size):
    rows = request.getfixturevalue(model)
    fit = rows.of(first, first + size)
    ours = error(classifier(fit, rows.validation), rows.test)
    assert ours < oracle_error(fit, rows.test) + 0.005


def test_tracrs_counter_is_read_from_forty_strings(tracr, dyck1):
    rows = Activations(tracr, dyck1, "blocks.0.hook_resid_post")
    for first in range(0, 200, 40):
        probe = classifier(rows.of(first, first + 40), rows.validation)
        seen = torch.isin(rows.test.labels[:, 0], probe.classes)
        assert error(probe, ProbeData(rows.test.inputs[seen], rows.test.labels[seen])) <= 0.003


@pytest.mark.parametrize("shrinkage", [0.0, 100.0])
def test_the_descent_ends_at_scikit_learns_minimum_of_the_same_objective(twin, shrinkage):
    fit = twin.of(0, 60)
    classes, labels = fit.labels[:, 0].unique(return_inverse=True)
    axes = Discriminant(fit, ClassMeans.of(fit, labels), shrinkage)
    objective, rows = (
        Objective(axes, ordered=False),
        WeightedRows.of_each(fit, labels, len(classes)),
    )
    point, _ = objective.minimise(rows, objective.best_multiple(rows, axes.guess)[1])

    features = (fit.inputs - fit.whitening.mean).double() @ axes.basis
    oracle = LogisticRegression(C=1 / RIDGE, solver="newton-cholesky").fit(features, labels)
    best = torch.from_numpy(np.column_stack([oracle.intercept_, oracle.coef_]))

    def value(point):
        logits = features @ point[:, 1:].T + point[:, 0]
        ridge = RIDGE / 2 * (point[:, 1:] - point[:, 1:].mean(0)).square().sum()
        return float(torch.nn.functional.cross_entropy(logits, labels) + ridge / len(fit))

    assert value(best) <= value(point) < 1.01 * value(best) + 2 * TOLERANCE


def test_the_axes_make_the_shrunken_covariance_within_classes_the_identity(twin):
    fit = twin.of(0, 60)
    labels = fit.labels[:, 0]
    axes = Discriminant(fit, ClassMeans.of(fit, labels), 0.0)
    features = fit.inputs.double() @ axes.basis
    within = torch.cat(
        [features[labels == k] - features[labels == k].mean(0) for k in labels.unique()]
    )
    identity = torch.eye(features.shape[1], dtype=torch.float64)
    torch.testing.assert_close(within.T @ within / len(fit), identity, atol=1e-5, rtol=0)
    torch.testing.assert_close(
        axes.point_of(axes.layer(axes.guess)), axes.guess, atol=1e-3, rtol=1e-4
    )


@pytest.mark.parametrize("model", ["trained", "tracr_twin"])
def test_any_start_gives_the_same_answer(request, model):
    rows = request.getfixturevalue(model)
    fit = rows.of(0, 160)
    cold = error(classifier(fit, rows.validation), rows.test)
    fewer, width = rows.of(0, 10), fit.inputs.shape[1]
    starts = [
        classifier(fewer, rows.validation),  # it has seen fewer classes
        classifier(fewer.with_labels(3 * fewer.labels - 5), fewer),
        Probe(noise(width), [(1e6 * noise(4, width), noise(4))], torch.arange(4)),
        Probe(noise(width + 1), [(noise(4, width + 1), noise(4))], torch.arange(4)),
        fit_probes(fewer, fewer, "regress", 1, "fast", 0)[0],
    ]
    for start in starts:
        warm = classifier(fit, rows.validation, starts=[start])
        assert error(warm, rows.test) == pytest.approx(cold, abs=0.005)


def test_a_start_at_the_answer_saves_the_descent(trained, monkeypatch):
    fit, passes = trained.of(0, 160), []
    logits = Objective.logits
    monkeypatch.setattr(Objective, "logits", lambda *args: passes.append(1) or logits(*args))
    answer = classifier(fit, trained.validation)
    cold = len(passes)
    classifier(fit, trained.validation, starts=[answer])
    assert len(passes) - cold < cold / 2


def test_unordered_classes_can_be_renumbered(twin):
    fit, renumber = twin.of(0, 40), torch.randperm(30, generator=torch.Generator().manual_seed(0))
    shuffled = [data.with_labels(renumber[data.labels]) for data in (fit, twin.validation)]

    def disagreement(ordered):
        plain = classifier(fit, twin.validation, ordered=ordered)(twin.test.inputs)
        return (renumber[plain] != classifier(*shuffled, ordered=ordered)(twin.test.inputs)).float()

    assert disagreement(False).mean() < 0.01 < disagreement(True).mean()


def test_many_unordered_classes_agree_with_newton():
    inputs = noise(9000, 12)
    labels = (inputs @ noise(12, 65, seed=1) + noise(9000, 65, seed=2) / 2).argmax(1, keepdim=True)
    fit, test = ProbeData(inputs[:3000], labels[:3000]), ProbeData(inputs[3000:], labels[3000:])
    ours = error(classifier(fit, ProbeData(inputs[:0], labels[:0]), ordered=False), test)
    assert ours < oracle_error(fit, test) + 0.005


def test_a_counter_in_the_faintest_direction_is_not_shrunk_away():
    """Its noise grows with the depth, so discriminant analysis alone does not find it."""
    labels = noise(9000, 1, seed=1).abs().mul(3).long()
    inputs = noise(9000, 40)
    inputs[:, :1] = (labels + 0.05 * inputs[:, :1] * (1 + labels)) / 3000
    fit, validation, test = map(ProbeData, inputs.split(3000), labels.split(3000))
    assert error(classifier(fit, validation), test) < oracle_error(fit, test) + 0.005


def test_rows_left_out_of_the_descent_are_still_classified(tracr_twin):
    fit = tracr_twin.of(0, 1000)
    start = classifier(tracr_twin.of(0, 100), fit)
    assert error(classifier(fit, fit, starts=[start]), fit) < 0.001
