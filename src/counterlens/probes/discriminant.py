"""Linear discriminant analysis: a classifier's coordinates, and the point that it starts from.

Write S for the activations' covariance within classes, and R for the identity on the unwhitened
activations. A linear classifier's ridge measures a weight vector w by wᵀ(S + ρR)w. With ρ = 0 that
is the noise that w puts on a logit, so an exact counter, which has none, can take the very large
weights that it needs. A larger shrinkage ρ also discourages the faint directions, which random
networks have by the hundred. This module finds the axes in which S + ρR is the identity.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float, Int
from torch import Tensor

from counterlens.probes.data import ProbeData
from counterlens.probes.probe import Layer

# No direction's variance within classes is taken to be less than this share of its whole variance.
VARIANCE_FLOOR = 1e-6
# Nearly every model does best at about this ρ.
USUAL_SHRINKAGE = 1.0

# A classifier in float64: each class's bias, then its weight on each axis.
Point = Float[Tensor, "label axis"]


@dataclass(frozen=True)
class ClassMeans:
    counts: Float[Tensor, " label"]
    whitened: Float[Tensor, "label rank"]

    @classmethod
    def of(cls, data: ProbeData, labels: Int[Tensor, " row"]) -> "ClassMeans":
        counts = labels.bincount().double()
        sums = counts.new_zeros(len(counts), data.inputs.shape[1])
        for rows, centred in data.centred_chunks():
            sums.index_add_(0, labels[rows], centred)
        # The mean of all is taken off again, as the whitening holds it only in float32.
        means = sums / counts[:, None] - sums.sum(0) / len(data)
        return cls(counts, means @ data.whitening.matrix)


class Discriminant:
    """Axes in which S + ρR is the identity, with those that part the classes first."""

    def __init__(self, data: ProbeData, means: ClassMeans, shrinkage: float) -> None:
        whitening = data.whitening
        # 1. Whitened activations have covariance I = S + B, where B is that of the class means,
        #    and R is diagonal there. Scaling each axis turns I + ρR into I, so S + ρR into I − B.
        scales = (1 + shrinkage * whitening.raw_penalty).rsqrt()
        centres = means.whitened * scales
        # 2. B has rank below the number of classes. An SVD gives its eigenvectors and values.
        shares = (means.counts / len(data))[:, None]
        vectors, roots, _ = torch.linalg.svd((centres * shares.sqrt()).T, full_matrices=False)
        leading = min(len(centres) - 1, whitening.rank)
        between = roots[:leading].square()
        # 3. Turn those eigenvectors into the first axes. Householder reflections do that and move
        #    the others little, so the rest are still nearly in order of variance.
        self._reflections = torch.geqrf(vectors[:, :leading])
        # 4. I − B is now diagonal, and differs from I only on the first axes. Stretch them.
        self._stretches = torch.ones_like(scales)
        self._stretches[:leading] = (1 - between).clamp(min=VARIANCE_FLOOR).rsqrt()
        self._whitening, self._scales = whitening, scales
        centres = self._turned(centres) * self._stretches

        self.variances: Float[Tensor, " rank"] = scales.square()  # roughly, within classes
        self.separation = float(between[0])  # the most of an axis's variance that classes explain
        # 5. If class k were Gaussian with mean m and covariance I, its logit would be
        #    m·x − m·m/2 + log(share of k). The last term is the prior, and the others the guess.
        self.guess: Point = torch.cat([centres.square().sum(1, keepdim=True) / -2, centres], 1)
        self.prior: Point = torch.nn.functional.pad(shares.log(), (0, whitening.rank))

    def layer(self, point: Point) -> Layer:
        """A point as weights on centred activations, and biases."""
        return (point[:, 1:] @ self.basis.T).float(), point[:, 0].float()

    def point_of(self, layer: Layer) -> Point:
        """The inverse of `layer`. Weight on a direction that the whitening dropped is lost."""
        weight, bias = (part.double() for part in layer)
        turned = self._turned(weight @ self._whitening.inverse / self._scales)
        return torch.cat([bias[:, None], turned / self._stretches], 1)

    @cached_property
    def basis(self) -> Float[Tensor, "feature rank"]:
        return self._turned(self._whitening.matrix * self._scales).mul_(self._stretches)

    def _turned(self, rows: Float[Tensor, "any rank"]) -> Float[Tensor, "any rank"]:
        return torch.ormqr(*self._reflections, rows, left=False)
