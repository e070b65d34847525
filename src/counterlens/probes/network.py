"""A ReLU network with its backward pass and optimiser written out.

At this size autograd and `torch.optim` cost more than the arithmetic.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.probes.probe import Layer

MOMENTUM = 0.8
SQUARE_MOMENTUM = 0.98
# Each round maps a singular value s to a·s + b·s³ + c·s⁵; together they bring all near 1.
ORTHOGONALISING_ROUNDS = ((4.08, -6.89, 2.93), (3.95, -6.30, 2.64), (3.25, -4.2, 1.7))
# Rates, as multiples of the hidden matrices'. The first layer's is shared out with depth.
FIRST_RATE = 3.0
ADAM_RATE = 0.3


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it, and float32 where it would be emulated."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


class Perceptron:
    """Muon moves every matrix but the last; Adam moves the last and the biases.

    The first layer works in float32, since a counter may sit in small differences of the input.
    """

    def __init__(
        self, widths: list[int], prior: Float[Tensor, " output"], generator: torch.Generator
    ) -> None:
        """It starts by answering `prior`, with hidden layers near the identity."""
        inputs, width, outputs, device = widths[0], widths[1], widths[-1], prior.device
        self._dtype = fast_dtype(device)
        self._hidden = len(widths) - 3
        first = torch.randn(1, inputs, width, generator=generator) * 2 / inputs**0.5
        hidden = torch.randn(self._hidden, width, width, generator=generator) / 2 / width**0.5
        self._matrices = [first.to(device), (hidden + torch.eye(width)).to(device)]
        self._velocities = [torch.zeros_like(stack) for stack in self._matrices]
        # The last matrix, the hidden biases and the last bias are views of one vector.
        sizes = [outputs * width, (self._hidden + 1) * width, outputs]
        self._plain = torch.zeros(sum(sizes), device=device)
        self._average, self._square = torch.zeros_like(self._plain), torch.zeros_like(self._plain)
        last, biases, last_bias = self._plain.split(sizes)
        self._last, self._biases = last.view(-1, width), biases.view(-1, width)
        self._last_bias = last_bias.copy_(prior)[:, None]
        self._steps = 0

    def layers(self) -> list[Layer]:
        matrices = [matrix.T for stack in self._matrices for matrix in stack]
        layers = [*zip(matrices, self._biases, strict=True), (self._last, self._last_bias[:, 0])]
        return [(weight.clone(), bias.clone()) for weight, bias in layers]

    def forward(self, inputs: Float[Tensor, "row input"]) -> Float[Tensor, "output row"]:
        first, hidden = self._matrices
        self._inputs = inputs
        self._working = hidden.to(self._dtype), self._last.to(self._dtype)
        self._values = [torch.addmm(self._biases[0], inputs, first[0]).to(self._dtype).relu_()]
        for matrix, bias in zip(self._working[0], self._biases[1:].to(self._dtype), strict=True):
            self._values.append(torch.addmm(bias, self._values[-1], matrix).relu_())
        return self._working[1] @ self._values[-1].T + self._last_bias

    def step(self, errors: Float[Tensor, "output row"], rate: float) -> None:
        """Descend, given the loss's gradient for the outputs of the last `forward`."""
        hidden, last = self._working
        rounded = errors.to(self._dtype)
        last_gradient, bias_gradients = rounded @ self._values[-1], []
        back = rounded.T @ last
        gradients = torch.empty_like(hidden)
        for index in range(self._hidden, -1, -1):
            back = torch.ops.aten.threshold_backward(back, self._values[index], 0)
            bias_gradients.append(back.sum(0))
            if index:
                torch.mm(self._values[index - 1].T, back, out=gradients[index - 1])
                back = back @ hidden[index - 1].T
        first_gradient = (self._inputs.to(self._dtype).T @ back)[None]

        self._muon(0, first_gradient, rate * FIRST_RATE / (1 + self._hidden))
        if self._hidden:
            self._muon(1, gradients, rate)
        plain = torch.cat([last_gradient.flatten(), *bias_gradients[::-1], errors.sum(1)])
        self._adam(plain, rate * ADAM_RATE)

    def _muon(
        self, index: int, gradient: Float[Tensor, "matrix input output"], rate: float
    ) -> None:
        gradient = gradient.float()
        ahead = gradient.lerp_(self._velocities[index].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
        self._matrices[index].sub_(self._orthogonalised(ahead), alpha=rate)

    def _adam(self, gradient: Float[Tensor, " weight"], rate: float) -> None:
        self._steps += 1
        self._average.lerp_(gradient, 1 - MOMENTUM)
        self._square.lerp_(gradient.square_(), 1 - SQUARE_MOMENTUM)
        unbias = (1 - SQUARE_MOMENTUM**self._steps) ** 0.5 / (1 - MOMENTUM**self._steps)
        spread = (self._square + 1e-16).sqrt_()
        self._plain.addcdiv_(self._average, spread, value=-rate * unbias)

    def _orthogonalised(self, stack: Float[Tensor, "matrix input output"]) -> Tensor:
        tall = stack.shape[1] > stack.shape[2]
        stack = stack / (torch.linalg.vector_norm(stack, dim=(1, 2), keepdim=True) + 1e-20)
        stack = (stack.mT if tall else stack).to(self._dtype)
        for linear, cubic, quintic in ORTHOGONALISING_ROUNDS:
            gram = torch.bmm(stack, stack.mT)
            gram = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
            stack = torch.baddbmm(stack, gram, stack, beta=linear)
        return stack.mT if tall else stack
