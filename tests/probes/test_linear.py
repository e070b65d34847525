"""Linear probes against scikit-learn, and on the inputs that trouble linear solvers."""

import pytest
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import r2_score

from counterlens.probes.fit import ProbeData, fit_probes
from counterlens.probes.probe import predict
from counterlens.probes.whitening import whiten


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def depths(rows, classes=12):
    """Like a stack's: the deeper, the rarer."""
    chances = 0.7 ** torch.arange(classes, dtype=torch.float64).mul(12 / classes)
    return chances.multinomial(rows, replacement=True, generator=torch.Generator().manual_seed(1))


def fitted(inputs, labels, kind="classify", held=8000, validation=1000):
    """The probe's answers for the last `held` rows."""
    stop = len(inputs) - held - validation
    rows = [ProbeData(inputs[s], labels[s, None]) for s in (slice(stop), slice(stop, -held))]
    return predict(fit_probes(*rows, kind, 1, "fast", 0), inputs[-held:])[:, 0]


def accuracy(answers, labels):
    return float((torch.as_tensor(answers) == labels[-len(answers) :]).double().mean())


def blurred_counter(rows, width):
    labels = depths(rows)
    inputs = noise(rows, width)
    inputs[:, 0] = labels + 0.3 * inputs[:, 0] * (1 + labels / 4)
    inputs[:, 1] += 2 * (labels % 2)
    return inputs, labels


def unordered_classes(rows, width):
    inputs = noise(rows, width)
    return inputs, (inputs @ noise(width, 7, seed=2) + 2 * noise(rows, 7, seed=3)).argmax(1) * 5 - 9


def few_distinct(rows, width):
    inputs, labels = blurred_counter(rows, width)
    return inputs[:, :2].round() @ noise(2, width, seed=4), labels


@pytest.mark.parametrize("make", [blurred_counter, unordered_classes, few_distinct])
def test_classifier_agrees_with_converged_scikit_learn(make):
    inputs, labels = make(40_000, 10)
    oracle = LogisticRegression(C=1e3, solver="newton-cholesky", max_iter=200)
    oracle.fit(inputs[:-9000].double(), labels[:-9000])
    expected = accuracy(oracle.predict(inputs[-8000:].double()), labels)
    # An invertible, badly conditioned change of basis must make no difference.
    skewed = (inputs * torch.logspace(-2, 1, 10)) @ torch.linalg.qr(noise(10, 10, seed=5)).Q + 20
    assert accuracy(fitted(skewed, labels), labels) == pytest.approx(expected, abs=0.005)


def test_regression_agrees_with_least_squares_on_every_row():
    inputs = noise(60_000, 40) * noise(60_000, 1, seed=1).exp()
    values = inputs @ noise(40, seed=2) + 20 * noise(60_000, seed=3) + 1000
    oracle = LinearRegression().fit(inputs[:-9000].double(), values[:-9000].double())
    expected = oracle.predict(inputs[-8000:].double())
    assert r2_score(expected, fitted(inputs, values, "regress")) > 0.9999


@pytest.mark.parametrize(
    ("classes", "width", "rows"), [(12, 64, 3000), (25, 32, 30_000), (200, 8, 20_000)]
)
def test_a_perfect_scalar_counter_is_read_among_noise(classes, width, rows):
    labels = depths(rows + 9000, classes)
    inputs = noise(len(labels), width)
    inputs[:, 0] = labels
    inputs = inputs @ torch.linalg.qr(noise(width, width, seed=1)).Q
    assert accuracy(fitted(inputs, labels), labels) >= 0.99


def test_constant_collinear_and_outlying_columns_do_no_harm():
    labels = depths(20_000)
    outlier = 3000 * (noise(len(labels), 1) > 2)
    one_hot = torch.nn.functional.one_hot(labels)
    inputs = torch.cat([one_hot, one_hot, outlier, torch.full_like(outlier, 10**6)], 1).float()
    assert accuracy(fitted(inputs, labels), labels) == 1
    assert r2_score(labels[-8000:], fitted(inputs, labels.float(), "regress")) > 0.9999


def test_rounding_error_is_not_amplified_into_a_counter():
    labels = depths(20_000)
    inputs = noise(len(labels), 6)
    inputs[:, 0] = 1e-7 * labels
    assert r2_score(labels[-8000:], fitted(inputs, labels.float(), "regress")) < 0.01


def test_whitening_drops_the_direction_that_layer_norm_removes():
    inputs = torch.nn.functional.layer_norm(noise(5000, 16), (16,)) * 3 + 5
    whitening = whiten(inputs)
    whitened = (inputs - whitening.mean) @ whitening.matrix.float()
    torch.testing.assert_close(whitened.T.cov(), torch.eye(15), atol=1e-3, rtol=0)


def test_a_column_first_seen_late_is_still_used():
    inputs = noise(60_000, 4)
    inputs[:, 0] = 0
    inputs[30_000::500, 0] = 1
    values = 100 * inputs[:, 0] + inputs[:, 1]
    assert r2_score(values[-8000:], fitted(inputs, values, "regress")) > 0.999


def test_fewer_rows_than_features_do_as_well_as_a_ridge():
    labels = depths(4400, 3)
    inputs = noise(len(labels), 256, seed=2) + labels[:, None] * noise(256, seed=3) / 5
    answers = fitted(inputs, labels, held=4000, validation=200)
    oracle = LogisticRegression(max_iter=1000).fit(inputs[:200], labels[:200])
    assert accuracy(answers, labels) > accuracy(oracle.predict(inputs[-4000:]), labels) - 0.005

    answers = fitted(inputs, labels.float(), "regress", held=4000, validation=200)
    oracle = Ridge().fit(inputs[:200], labels[:200])
    assert r2_score(labels[-4000:], answers) > oracle.score(inputs[-4000:], labels[-4000:])


def test_an_exact_counter_is_regressed_exactly_beside_a_strong_direction():
    labels = depths(20_000).float()
    inputs = noise(len(labels), 8) * torch.logspace(0, 2, 8)
    inputs[:, 0] = labels / 10
    inputs = inputs @ torch.linalg.qr(noise(8, 8, seed=1)).Q + 50
    assert (fitted(inputs, labels, "regress") - labels[-8000:]).abs().max() < 0.01


@pytest.mark.slow
def test_classifier_agrees_with_scikit_learn_on_a_trained_model(trained_shuffle2, shuffle2):
    strings = shuffle2.sample(1500, min_len=30, max_len=30, seed=0)
    hook = "blocks.0.hook_resid_post"
    with torch.no_grad():
        _, cache = trained_shuffle2.run_with_cache(trained_shuffle2.to_tokens(strings))
    inputs = cache[hook].flatten(0, 1)
    labels = torch.cat([shuffle2.counters(string)[:, 0] for string in strings])
    oracle = LogisticRegression(C=1e3, solver="newton-cholesky", max_iter=200)
    oracle.fit(inputs[:-9000].double(), labels[:-9000])
    expected = accuracy(oracle.predict(inputs[-8000:].double()), labels)
    assert accuracy(fitted(inputs, labels), labels) == pytest.approx(expected, abs=0.005)
