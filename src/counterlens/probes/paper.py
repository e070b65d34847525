"""The paper's probe recipe, unchanged: the reference that the fast recipe is held to."""

from itertools import pairwise

import torch
from jaxtyping import Float, Shaped
from torch import Tensor, nn

from counterlens.probes.probe import Layer

EPOCHS = 10
BATCH = 32
RATE = 1e-3
DROPOUT = 0.2


def fit_as_paper(
    inputs: Float[Tensor, "row feature"],
    targets: Shaped[Tensor, " row"],
    widths: list[int],
    seed: int,
) -> list[Layer]:
    """Integer `targets` are class indices, and others are regressed. Inputs are taken raw."""
    generator = torch.Generator(inputs.device).manual_seed(seed)
    with torch.inference_mode(False), torch.enable_grad():
        layers = []
        for fan_in, fan_out in pairwise(widths):
            weight = torch.empty(fan_out, fan_in, device=inputs.device)
            nn.init.xavier_uniform_(weight, generator=generator)
            layers.append((weight.requires_grad_(), weight.new_zeros(fan_out).requires_grad_()))
        optimiser = torch.optim.Adam([p for layer in layers for p in layer], RATE, fused=True)
        for _ in range(EPOCHS):
            order = torch.randperm(len(inputs), generator=generator, device=inputs.device)
            for rows in order.split(BATCH):
                values = nn.functional.linear(inputs[rows], *layers[0])
                for layer in layers[1:]:
                    kept = torch.empty_like(values).bernoulli_(1 - DROPOUT, generator=generator)
                    values = nn.functional.linear(values.relu() * kept / (1 - DROPOUT), *layer)
                optimiser.zero_grad()
                if targets.is_floating_point():
                    nn.functional.mse_loss(values[:, 0], targets[rows]).backward()
                else:
                    nn.functional.cross_entropy(values, targets[rows]).backward()
                optimiser.step()
    return [(weight.detach(), bias.detach()) for weight, bias in layers]
