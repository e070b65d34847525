"""The training network, its optimiser and its initial weights, against independent definitions."""

import math

import pytest
import torch

from counterlens.models.architecture import count_weights, initial_weights, sinusoids
from counterlens.models.muon import Muon
from counterlens.models.network import Network
from counterlens.orthogonal import orthogonalise
from counterlens.subjects.backend.versions import build
from counterlens.subjects.card import Architecture

CPU = torch.device("cpu")


def architecture(**changes):
    sizes = {"symbols": 2, "outputs": 3, "layers": 2, "heads": 2, "width": 12, "head_width": 6}
    rest = {"mlp_width": 20, "context": 16, "positions": "sinusoidal", "norm": "pre", "bos": False}
    return Architecture(**sizes | rest | changes)


def seeded():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize("norm", ["pre", "post", "none"])
@pytest.mark.parametrize("positions", ["sinusoidal", "learned", "rotary", "none"])
def test_the_network_computes_what_the_hooked_model_does(positions, norm):
    shape, generator = architecture(positions=positions, norm=norm), seeded()
    network = Network(shape, initial_weights(shape, 0), CPU)
    for parameter in network.parameters.values():  # zero biases would hide mistakes
        parameter.data += 0.2 * torch.randn(parameter.shape, generator=generator)
    tokens = torch.randint(4, (5, 16), generator=generator)
    model = build(shape, network.weights(), ("(", ")"))
    torch.testing.assert_close(network(tokens), model(tokens), atol=1e-4, rtol=1e-4)


def test_weights_come_back_as_given_and_are_copies():
    given = initial_weights(architecture(), 0)
    network = Network(architecture(), given, CPU)
    before = network.weights()
    Muon(network).step(network(torch.tensor([[0, 1, 1]])).square().sum(), 1.0)
    torch.testing.assert_close(before, initial_weights(architecture(), 0), atol=0, rtol=0)
    torch.testing.assert_close(given, before, atol=0, rtol=0)
    assert not torch.equal(network.weights()["blocks.1.attn.W_Q"], before["blocks.1.attn.W_Q"])


def test_a_step_stays_on_the_networks_device():
    network = Network(architecture(), initial_weights(architecture(), 0), torch.device("meta"))
    Muon(network).step(network(torch.zeros(2, 5, dtype=torch.long, device="meta")).sum(), 1.0)
    assert all(tensor.is_meta for tensor in network.tensors.values())


@pytest.mark.parametrize("width", [7, 8])
def test_sinusoids_follow_the_formula(width):
    expected = [
        [
            (math.cos if i % 2 else math.sin)(p / 10_000 ** (i // 2 * 2 / width))
            for i in range(width)
        ]
        for p in range(30)
    ]
    torch.testing.assert_close(sinusoids(30, width), torch.tensor(expected))


def test_count_weights_counts_every_matrix():
    weights = initial_weights(architecture(), 0)
    matrices = sum(tensor.numel() for name, tensor in weights.items() if ".W_" in name)
    assert count_weights(architecture()) == matrices


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_orthogonalise_keeps_singular_vectors_and_levels_their_values(shape):
    matrices = 1e-4 * torch.randn(3, *shape, generator=seeded())
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalise(matrices) @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(core, values.diag_embed(), atol=1e-4, rtol=0)
    assert values.min() > 0.6 and values.max() < 1.3


def test_orthogonalise_leaves_a_zero_gradient_at_zero():
    assert not orthogonalise(torch.zeros(1, 4, 4)).any()
