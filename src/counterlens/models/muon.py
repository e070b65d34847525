"""The fast recipe's optimiser: Muon (Jordan et al., 2024) in the blocks, Adam for the rest."""

from collections import defaultdict

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from counterlens.models.network import Network, leaf
from counterlens.orthogonal import orthogonalise
from counterlens.subjects.card import Architecture

MOMENTUM, SQUARES_DECAY = 0.9, 0.95
MATRIX_RATE = 0.05  # queries and keys included: attention is as free to learn as the rest
EMBEDDING_RATE, POSITION_RATE, VECTOR_RATE = 0.3, 0.02, 0.01
# Without a norm in front of it, attention saturates on embeddings that grow fast, and stays so.
UNNORMED_EMBEDDING_RATE = 0.04
UNEMBEDDING_RATE = 1.92  # divided by the width, so that logits move alike in any model


class Muon:
    """Moves the parameters into one buffer, so that a step is a few large operations.

    Adam's parameters come first, then the blocks' matrices in stacks of one shape.

    `torch.optim.Muon` takes one matrix at a time, always in bfloat16, and needs a second optimiser
    for the rest. On the default model that costs as much as the gradient: with it and a fused
    Adam, the same 220 steps reach the same recognition and take 1.7 times as long.
    """

    def __init__(self, network: Network) -> None:
        parameters = network.parameters
        by_shape: dict[torch.Size | None, list[str]] = defaultdict(list, {None: []})
        for name, tensor in parameters.items():
            is_block_matrix = name.startswith("blocks.") and tensor.ndim == 2
            by_shape[tensor.shape if is_block_matrix else None].append(name)
        names = [name for group in by_shape.values() for name in group]
        self._parameters = [parameters[name] for name in names]
        self._values = parameters_to_vector(self._parameters).detach()
        vector_to_parameters(self._values, self._parameters)
        self._rates = parameters_to_vector(
            torch.full_like(parameters[name], _rate(name, network.architecture)) for name in names
        )

        self._momentum, self._update = self._values.new_zeros(2, len(self._values))
        sizes = [sum(parameters[name].numel() for name in group) for group in by_shape.values()]
        updates = zip(by_shape, self._update.split(sizes), strict=True)
        self._stacks = [update.view(-1, *shape) for shape, update in updates if shape]
        self._adam_update = self._update[: sizes[0]]
        self._squares = torch.zeros_like(self._adam_update)
        self._steps = 0

    def step(self, loss: Tensor, scale: float) -> None:
        """Descend `loss`, at `scale` times the peak rates."""
        gradient = parameters_to_vector(torch.autograd.grad(loss, self._parameters))
        # The loss falls by orders of magnitude; at unit length, late gradients still count.
        gradient /= gradient.norm().clamp_(min=1e-12)
        self._momentum.lerp_(gradient, 1 - MOMENTUM)
        torch.lerp(gradient, self._momentum, MOMENTUM, out=self._update)  # Nesterov's look-ahead

        self._steps += 1
        unbiased_weight = (1 - SQUARES_DECAY) / (1 - SQUARES_DECAY**self._steps)
        self._squares.lerp_(gradient[: len(self._squares)].square(), unbiased_weight)
        self._adam_update /= self._squares.sqrt().add_(1e-8)
        for stack in self._stacks:
            stack.copy_(orthogonalise(stack))
        self._values.addcmul_(self._update, self._rates, value=-scale)


def _rate(name: str, architecture: Architecture) -> float:
    match leaf(name):
        case "W_E":
            return EMBEDDING_RATE if architecture.norm == "pre" else UNNORMED_EMBEDDING_RATE
        case "W_pos":
            return POSITION_RATE
        case "W_U":
            return UNEMBEDDING_RATE / architecture.width
        case other:
            return MATRIX_RATE if other.startswith("W_") else VECTOR_RATE
