"""The weights of a transformer before training."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.subjects.card import Architecture, Weights

SPECIAL_TOKENS = 2  # padding and BOS
WAVELENGTH_BASE = 10_000.0


def sinusoids(context: int, width: int) -> Float[Tensor, "pos width"]:
    """Vaswani et al.'s positions: sines in the even coordinates, cosines in the odd ones."""
    rates = WAVELENGTH_BASE ** (-torch.arange(0, width, 2, dtype=torch.float64) / width)
    angles = torch.arange(context, dtype=torch.float64)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :width].float()


def count_weights(architecture: Architecture) -> int:
    """Those in matrices, which are nearly all."""
    attention = 4 * architecture.heads * architecture.head_width
    blocks = architecture.layers * (attention + 2 * architecture.mlp_width)
    tables = architecture.symbols + SPECIAL_TOKENS + architecture.context + architecture.outputs
    return architecture.width * (blocks + tables)


def initial_weights(architecture: Architecture, seed: int) -> Weights:
    """Where both recipes start, and so what an untrained twin holds."""
    generator = torch.Generator().manual_seed(seed)
    width, heads, head_width = architecture.width, architecture.heads, architecture.head_width
    weights: Weights = {}

    def normal(*shape: int, std: float) -> Tensor:
        return torch.randn(shape, generator=generator) * std

    def add_linear(name: str, suffix: str, shape: tuple[int, ...], bias: tuple[int, ...]) -> None:
        # TransformerLens's own scale, which is by the model's width for every matrix.
        weights[f"{name}.W_{suffix}"] = normal(*shape, std=0.8 / math.sqrt(width))
        weights[f"{name}.b_{suffix}"] = torch.zeros(bias)

    def add_norm(name: str) -> None:
        weights[f"{name}.w"], weights[f"{name}.b"] = torch.ones(width), torch.zeros(width)

    # As large as the sinusoids, which would drown a smaller embedding.
    weights["embed.W_E"] = normal(architecture.symbols + SPECIAL_TOKENS, width, std=1.0)
    for layer in range(architecture.layers):
        block, hidden = f"blocks.{layer}", architecture.mlp_width
        for part in "QKV":
            add_linear(f"{block}.attn", part, (heads, width, head_width), (heads, head_width))
        add_linear(f"{block}.attn", "O", (heads, head_width, width), (width,))
        add_linear(f"{block}.mlp", "in", (width, hidden), (hidden,))
        add_linear(f"{block}.mlp", "out", (hidden, width), (width,))
        if architecture.norm != "none":
            add_norm(f"{block}.ln1")
            add_norm(f"{block}.ln2")
    if architecture.norm == "pre":
        add_norm("ln_final")
    add_linear("unembed", "U", (width, architecture.outputs), (architecture.outputs,))

    # Drawn last, so that one seed gives every kind of positions the same other weights.
    if architecture.positions == "learned":
        positions = normal(architecture.context, width, std=0.8 / math.sqrt(width))
    elif architecture.positions == "sinusoidal":
        positions = sinusoids(architecture.context, width)
    else:
        positions = torch.zeros(architecture.context, width)
    if architecture.positions != "rotary":
        weights["pos_embed.W_pos"] = positions
    return weights
