"""A ReLU network with its backward pass and its step written out.

At this size autograd and `torch.optim` cost more than the arithmetic. Each matrix moves along its
orthogonalised gradient, taken as if the layer's inputs were whitened. ReLU units are strongly
correlated, and undoing that saves many steps.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.orthogonal import orthogonalise

Matrix = Float[Tensor, "input output"]

MOMENTUM = 0.7
# The hidden units' second moments are updated this often, each time by this share.
REFRESH_EVERY = 12
REFRESH_SHARE = 0.25
# Added to a second moment before it is inverted, as a share of its mean eigenvalue.
DAMPING = 0.05


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it, and float32 where it would be emulated."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        # Older versions of torch cannot say.
        capabilities = (
            torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
        )
        native = device.type == "cpu" and capabilities.get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32


class Perceptron:
    """Matrices with ReLU between them. They need no biases, as the inputs include a constant."""

    def __init__(self, matrices: Sequence[Matrix]) -> None:
        self.matrices = [matrix.clone() for matrix in matrices]
        self._dtype = fast_dtype(matrices[0].device)
        self._velocities = [torch.zeros_like(matrix) for matrix in matrices]
        self._moments: dict[int, Tensor] = {}
        self._whiteners: dict[int, Tensor] = {}  # by layer; the first's inputs are white already
        self._steps = 0

    def forward(self, inputs: Float[Tensor, "row input"]) -> Float[Tensor, "output row"]:
        first, *later = self.matrices
        self._rounded = [matrix.to(self._dtype) for matrix in later]
        # The first product is in float32, since a counter may sit in small differences.
        self._values = [inputs.to(self._dtype), (inputs @ first).to(self._dtype).relu_()]
        for matrix in self._rounded[:-1]:
            self._values.append((self._values[-1] @ matrix).relu_())
        return (self._rounded[-1].T @ self._values[-1].T).float()

    def gradients(self, errors: Float[Tensor, "output row"]) -> list[Matrix]:
        """For each matrix, given the loss's gradient for the outputs of the last `forward`."""
        back, gradients = errors.to(self._dtype).T, []
        for values, matrix in zip(self._values[:0:-1], self._rounded[::-1], strict=True):
            gradients.append(values.T @ back)
            # ReLU passes the gradient where its value is positive, and there its sign is 1.
            back = (back @ matrix.T).mul_(values.sign())
        gradients.append(self._values[0].T @ back)
        return [gradient.float() for gradient in reversed(gradients)]

    def step(self, errors: Float[Tensor, "output row"], rates: Sequence[float]) -> None:
        if self._steps % REFRESH_EVERY == 0 or self._steps in (1, 3):  # units change fast at first
            self._refresh_whiteners()
        self._steps += 1
        for index, gradient in enumerate(self.gradients(errors)):
            velocity = self._velocities[index].lerp_(gradient, 1 - MOMENTUM)
            ahead = gradient.lerp_(velocity, MOMENTUM)  # Nesterov's look-ahead
            if index:
                whitener = self._whiteners[index]
                step = whitener.T @ self._orthogonalised(whitener @ ahead)
            else:
                step = self._orthogonalised(ahead)
            self.matrices[index].sub_(step, alpha=rates[index])

    def _orthogonalised(self, matrix: Matrix) -> Matrix:
        # A thin matrix takes longer to hand to the bfloat16 kernels than to multiply.
        dtype = self._dtype if min(matrix.shape) >= 64 else torch.float32
        return orthogonalise(matrix[None].to(dtype))[0].float()

    def _refresh_whiteners(self) -> None:
        for index in range(1, len(self.matrices)):
            values = self._values[index].float()
            latest = values.T @ values / len(values)
            moment = self._moments.setdefault(index, latest).lerp_(latest, REFRESH_SHARE)
            identity = moment.new_ones(len(moment)).diag()
            damped = moment + identity * (DAMPING * moment.diagonal().mean() + 1e-12)
            root = torch.linalg.cholesky_ex(damped).L
            self._whiteners[index] = torch.linalg.solve_triangular(root, identity, upper=False)
