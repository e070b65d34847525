"""Muon's one idea (Jordan et al., 2024), for both the models' training and the layered probes'."""

from jaxtyping import Float
from torch import Tensor

# Each round maps a singular value s to a·s + b·s³ + c·s⁵, which raises small ones towards 1.
NEWTON_SCHULZ, ROUNDS = (3.4445, -4.7750, 2.0315), 3


def orthogonalise(matrices: Float[Tensor, "matrix m n"]) -> Float[Tensor, "matrix m n"]:
    """The same singular vectors, with every singular value that is not tiny brought near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_(min=1e-12)
    for _ in range(ROUNDS):
        gram = matrices.bmm(matrices.mT)
        factor = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
        matrices = matrices.baddbmm(factor, matrices, beta=linear)
    return matrices
