"""The fast recipe's optimiser: Muon (Jordan et al., 2024) in the blocks, Adam for the rest."""

from collections import defaultdict

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from counterlens.models.network import Network, leaf

MOMENTUM, SQUARES = 0.9, 0.95
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 3
RATES = dict(matrix=.05, emb=.3, un=.06, vec=.01, pos=.02, qk=1)


class Muon:
    """Moves the parameters into one buffer, so that a step is a few large operations."""

    def __init__(self, network: Network) -> None:
        by_shape: dict[torch.Size | None, list[str]] = defaultdict(list)
        for name, tensor in network.parameters.items():
            in_block = name.startswith("blocks.") and tensor.ndim == 2
            by_shape[tensor.shape if in_block else None].append(name)
        names = [name for group in by_shape.values() for name in group]
        self._parameters = [network.parameters[name] for name in names]
        self._values = parameters_to_vector(self._parameters).detach()
        vector_to_parameters(self._values, self._parameters)
        self._rates = parameters_to_vector(
            torch.full_like(network.parameters[name], _rate(name, network)) for name in names
        )
        self._momentum, self._squares, self._update = self._values.new_zeros(3, len(self._values))
        sizes = [sum(network.parameters[n].numel() for n in group) for group in by_shape.values()]
        updates = dict(zip(by_shape, self._update.split(sizes), strict=True))
        self._plain = updates.pop(None)
        self._squares = torch.zeros_like(self._plain)
        self._stacks = [part.view(-1, *shape) for shape, part in updates.items()]
        self._steps = 0

    def step(self, loss: Tensor, scale: float) -> None:
        gradient = parameters_to_vector(torch.autograd.grad(loss, self._parameters))
        # The loss falls by orders of magnitude; at unit length, late gradients still count.
        gradient /= gradient.norm().clamp_(min=1e-12)
        self._steps += 1
        self._momentum.lerp_(gradient, 1 - MOMENTUM)
        torch.lerp(gradient, self._momentum, MOMENTUM, out=self._update)
        self._squares.lerp_(gradient[: len(self._plain)].square(), (1-SQUARES)/(1-SQUARES**self._steps))
        self._plain /= self._squares.sqrt().add_(1e-8)
        for stack in self._stacks:
            stack.copy_(orthogonalise(stack))
        self._values.addcmul_(self._update, self._rates, value=-scale)


def orthogonalise(matrices: Float[Tensor, "matrix m n"]) -> Float[Tensor, "matrix m n"]:
    """The same singular vectors, with every singular value that is not tiny brought near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_(min=1e-12)
    for _ in range(ITERATIONS):
        gram = matrices.bmm(matrices.mT)
        factor = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
        matrices = matrices.baddbmm(factor, matrices, beta=linear)
    return matrices


def _rate(name: str, network: Network) -> float:
    k = leaf(name)
    if k == "W_E": return RATES["emb"]
    if k == "W_pos": return RATES["pos"]
    if k == "W_U": return RATES["un"] * 32 / network.architecture.width
    if k in ("W_Q", "W_K"): return RATES["matrix"] * RATES["qk"]
    return RATES["matrix"] if k.startswith("W_") else RATES["vec"]
