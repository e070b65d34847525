"""What holds for probes of every size, kind and recipe."""

import pytest
import torch
from safetensors.torch import load, save
from sklearn.metrics import r2_score
from torch import nn

from counterlens.exceptions import InputError
from counterlens.probes import paper, perceptron
from counterlens.probes.fit import ProbeData, fit_probes
from counterlens.probes.probe import Probe, predict

KINDS = ("classify", "regress")


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def fit(inputs, labels, kind="classify", layers=1, recipe="fast", seed=0):
    labels = labels.view(len(inputs), -1).to(torch.int64 if kind == "classify" else torch.float32)
    split = len(inputs) * 9 // 10
    rows = ProbeData(inputs[:split], labels[:split]), ProbeData(inputs[split:], labels[split:])
    return fit_probes(*rows, kind, layers, recipe, seed)


def parity(inputs):
    return (inputs[:, :3].prod(1) > 0).long()


@pytest.mark.parametrize("layers", [1, 2, 6])
def test_only_hidden_layers_read_a_parity(layers):
    inputs, fresh = noise(50_000, 6), noise(5000, 6, seed=1)
    (probe,) = fit(inputs, parity(inputs), layers=layers)
    assert len(probe.weights) == layers
    score = (probe(fresh) == parity(fresh)).float().mean()
    assert score > 0.95 if layers > 1 else score < 0.55


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_written_backward_pass_matches_autograd(monkeypatch, dtype):
    monkeypatch.setattr(perceptron, "fast_dtype", lambda device: dtype)
    shapes = [(5, 16), (16, 16), (16, 16), (16, 3)]
    matrices = [noise(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    inputs, errors = noise(256, 5, seed=8), noise(3, 256, seed=9)
    written = perceptron.Perceptron(matrices)
    written.forward(inputs)

    values = inputs
    for index, matrix in enumerate(matrices):
        values = (values.relu() if index else values) @ matrix.requires_grad_()
    values.backward(errors.T)
    rounding = 1e-5 if dtype == torch.float32 else 0.15
    for ours, matrix in zip(written.gradients(errors), matrices, strict=True):
        assert (ours - matrix.grad).norm() < rounding * matrix.grad.norm()


def test_a_layered_probe_is_the_same_whatever_was_fitted_before_it():
    inputs = noise(1500, 4)
    labels = parity(inputs)[:, None]
    nothing = ProbeData(inputs[:0], labels[:0])

    def last_of(*requests):
        data = ProbeData(inputs, labels)
        for wanted, layers, seed in requests:
            (probe,) = fit_probes(
                data.with_labels(wanted), nothing, "classify", layers, "fast", seed
            )
        return probe.tensors()

    others = [(1 - labels, 3, 0), (labels, 3, 1), (labels, 2, 0), (labels, 4, 0)]
    torch.testing.assert_close(
        last_of(*others, (labels, 3, 0)), last_of((labels, 3, 0)), atol=0, rtol=0
    )


def test_a_layered_probe_on_few_noisy_rows_is_no_worse_than_a_constant():
    inputs, values = noise(3000, 30), noise(3000, seed=1)[:, None]
    parts = [ProbeData(inputs[s], values[s]) for s in (slice(500), slice(500, 1000))]
    probes = fit_probes(*parts, "regress", 3, "fast", 0)
    assert r2_score(values[1000:], predict(probes, inputs[1000:])) > -0.03


def test_a_faint_signal_is_not_given_up_on():
    inputs, fresh = noise(100_000, 6), noise(5000, 6, seed=1)
    values = inputs[:, 0] * inputs[:, 1] + 4 * noise(len(inputs), seed=2)
    (probe,) = fit(inputs, values, "regress", layers=3)
    assert r2_score(fresh[:, 0] * fresh[:, 1], probe(fresh)) > 0.8


def test_random_labels_on_repeated_rows_are_memorised():
    """As a control's are: an optimiser that gave up on them would inflate selectivity."""
    distinct = noise(200, 16)
    labels = noise(200, 8, seed=1).argmax(1)
    (probe,) = fit(distinct.repeat(200, 1), labels.repeat(200), layers=2)
    assert (probe(distinct) == labels).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("layers", "recipe"), [(1, "fast"), (2, "fast"), (2, "paper")])
def test_a_column_depends_on_its_seed_and_not_on_its_companions(kind, layers, recipe):
    inputs = noise(400, 4)
    labels = torch.stack([noise(400, seed=1), inputs[:, 0] * 2], 1).round()
    state = torch.get_rng_state()
    (alone,), (_, second) = (fit(inputs, y, kind, layers, recipe) for y in (labels[:, 1], labels))
    rounding = 1e-6 if (kind, layers) == ("regress", 1) else 0  # these share their products
    torch.testing.assert_close(alone.tensors(), second.tensors(), atol=rounding, rtol=0)
    assert torch.equal(state, torch.get_rng_state())
    if layers > 1:
        (other,) = fit(inputs, labels[:, 1], kind, layers, recipe, seed=1)
        assert not torch.equal(other.weights[0], alone.weights[0])


def test_the_paper_recipe_matches_a_plain_loop():
    inputs = noise(200, 5)
    labels = inputs[:, :3].argmax(1)
    generator = torch.Generator().manual_seed(0)
    plain = nn.utils.skip_init(nn.Linear, 5, 3)
    nn.init.xavier_uniform_(plain.weight, generator=generator)
    nn.init.zeros_(plain.bias)
    optimiser = torch.optim.Adam(plain.parameters(), lr=1e-3)
    for _ in range(10):
        for rows in torch.randperm(200, generator=generator).split(32):
            optimiser.zero_grad()
            nn.functional.cross_entropy(plain(inputs[rows]), labels[rows]).backward()
            optimiser.step()
    (ours,) = paper.fit_as_paper(inputs, labels, [5, 3], seed=0)
    torch.testing.assert_close(ours, (plain.weight, plain.bias))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layers", [1, 3])
def test_constant_labels_or_inputs_give_a_constant(kind, layers):
    inputs = noise(100, 3)
    assert (predict(fit(inputs, torch.full((100,), 7), kind, layers), inputs) == 7).all()
    labels = torch.tensor([2, 2, 5]).repeat(100)
    answers = predict(fit(torch.zeros(300, 3), labels, kind, layers), inputs)
    assert answers.tolist() == [[pytest.approx(2 if kind == "classify" else 3)]] * 100


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layers", [1, 2])
def test_two_rows_and_no_validation_are_enough(kind, layers):
    inputs, labels = noise(2, 50), torch.tensor([[3], [9]])
    probes = fit_probes(
        ProbeData(inputs, labels), ProbeData(inputs[:0], labels[:0]), kind, layers, "fast", 0
    )
    assert predict(probes, inputs).round().tolist() == [[3], [9]]


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
@pytest.mark.parametrize("row", [0, 20_000])
def test_values_that_are_not_finite_are_refused(bad, row):
    inputs, values = noise(30_000, 3), noise(30_000)
    probes = fit(inputs, values, "regress")
    spoilt = inputs.clone()
    spoilt[row, 1] = bad
    with pytest.raises(InputError, match="activations contain NaN or infinity"):
        fit(spoilt, values, "regress")
    with pytest.raises(InputError, match="activations contain NaN or infinity"):
        predict(probes, spoilt)
    with pytest.raises(InputError, match="labels contain NaN or infinity"):
        fit(inputs, spoilt[:, 1], "regress")


@pytest.mark.parametrize("kind", KINDS)
def test_a_probe_survives_safetensors_and_takes_any_shape_and_float(kind):
    inputs = noise(600, 4).half().float()
    (probe,) = fit(inputs, inputs[:, 0].round() * 10, kind, layers=2)
    loaded = Probe.from_tensors(load(save(probe.tensors())))
    for dtype in (torch.float16, torch.float64):
        assert torch.equal(loaded(inputs.view(20, 30, 4).to(dtype)), probe(inputs).view(20, 30))
    with pytest.raises(InputError, match="reads 4 features"):
        loaded(inputs[:, :3])
    with pytest.raises(InputError, match="lacks its tensor"):
        Probe.from_tensors({"mean": inputs[0]})


def test_predict_gives_each_probe_its_own_answers():
    inputs = noise(5000, 4)
    probes = fit(inputs, inputs[:, :2].round()) + fit(inputs + 1, inputs[:, 2].round())
    assert torch.equal(predict(probes, inputs), torch.stack([p(inputs) for p in probes], 1))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layers", [1, 2])
def test_the_default_dtype_changes_nothing(kind, layers):
    inputs = noise(400, 4)
    (expected,) = fit(inputs, inputs[:, 0].round(), kind, layers)
    torch.set_default_dtype(torch.float64)
    try:
        (probe,) = fit(inputs, inputs[:, 0].round(), kind, layers)
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(probe.tensors(), expected.tensors())


@pytest.mark.parametrize("layers", [1, 2])
def test_gradients_flow_through_a_fitted_probe(layers):
    inputs = noise(400, 4)
    (probe,) = fit(inputs, inputs[:, 0].round(), layers=layers)
    probe.outputs(inputs.requires_grad_())[:, 0].sum().backward()
    assert inputs.grad.abs().sum(0).argmax() == 0


def test_arguments_that_do_not_match_are_refused():
    data = ProbeData(noise(10, 3), torch.arange(10)[:, None])
    with pytest.raises(InputError, match="2 starts for 1 columns"):
        fit_probes(data, data, "classify", 1, "fast", 0, starts=[None, None])
    with pytest.raises(InputError, match=r"\(3, 1\), and the validation rows \(2, 1\)"):
        fit_probes(data, ProbeData(data.inputs[:, :2], data.labels), "classify", 1, "fast", 0)


@pytest.mark.parametrize("seed", range(3))
def test_a_layered_regression_reads_values_that_few_rows_have(seed):
    """As in Tracr's one-hot depth: whitening throws the deepest rows a long way out."""
    depths = torch.cat([torch.arange(400_000) % 4, torch.arange(4, 20)])
    inputs = nn.functional.one_hot(depths).float()
    rows = ProbeData(inputs, depths[:, None]), ProbeData(inputs[:100], depths[:100, None])
    (probe,) = fit_probes(*rows, "regress", 2, "fast", seed)
    assert (probe(torch.eye(20)) - torch.arange(20)).abs().max() < 0.5
