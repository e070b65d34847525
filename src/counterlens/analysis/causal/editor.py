"""The three edits and their placebos, fitted to one hook. Each gives what to add there."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.analysis.causal.design import Design
from counterlens.analysis.causal.sample import Values
from counterlens.analysis.split import Indices
from counterlens.options import CausalTarget

PLACEBOS = 10
Basis = Float[Tensor, "rank feature"]
_ROUNDING = 1e-5  # of the activations' size: variation below it is not the model's


class Eraser(NamedTuple):
    """LEACE takes the amounts that `read` finds out of the orthonormal directions `write`."""

    read: Basis
    write: Basis


class Editor:
    def __init__(self, design: Design, activations: Values) -> None:
        self.design, self.width = design, activations.shape[1]
        self._means = design.means(activations)
        centred = activations - self._means[design.cells]
        # Features that token and position fix take no part; most of a compiled model's are such.
        reach = centred.amax(0) - centred.amin(0)
        self._varying = (reach > _ROUNDING * self._means.abs().amax(0)).nonzero()[:, 0]
        self._centred = centred[:, self._varying]
        self._readers: dict[CausalTarget, tuple[Tensor, Tensor]] = {}

    @property
    def inert(self) -> bool:
        """Whether token and position fix the activations, so that every edit adds nothing."""
        return not len(self._varying)

    def steer(
        self, counter: int, target: CausalTarget, strata: Indices, steps: np.ndarray
    ) -> Values:
        """Add `steps` of the counter's slope."""
        slopes = self._widen(self.design.slopes(self._products, counter, target))
        return slopes[strata] * torch.from_numpy(steps).float()[:, None]

    def replace_top(self, before: Indices, after: Indices) -> Values:
        """Move from where one bracket on top puts the activations, to where another does."""
        return self._tops[after] - self._tops[before]

    def swap(self, counter: int, target: CausalTarget, strata: Indices, gaps: Values) -> Values:
        """`gaps` is the donors' activations less ours. The pseudo-inverse of all counters' slopes
        reads this counter's part of a gap without mistaking another counter's for it."""
        design = self.design
        if target not in self._readers:
            every = [
                design.slopes(self._products, each, target) for each in range(design.n_counters)
            ]
            self._readers[target] = (
                torch.stack(every, 1),
                torch.linalg.pinv(torch.stack(every, 1), rtol=1e-4),
            )
        slopes, readers = self._readers[target]
        # Counters that fix each other share a direction, and the pseudo-inverse splits it evenly.
        own = torch.from_numpy(design.linked[counter])
        steps = (gaps[:, None, self._varying] @ readers[:, :, own].float()[strata])[:, 0]
        return self._widen((steps[:, None] @ slopes[:, own].float()[strata])[:, 0])

    def erase(self, eraser: Eraser, cells: Indices, activations: Values) -> Values:
        """Rows whose token and position no fitted string has are left alone."""
        centred = (activations - self._means[cells]) * (self.design.sizes[cells] > 0)[:, None]
        return -(centred @ eraser.read.T) @ eraser.write

    def eraser(self, concept: Float[Tensor, "row column"]) -> Eraser:
        """LEACE (Belrose et al., 2023), fitted to what token and position leave over. On the raw
        activations it would erase those two as well, and find the embedding "used".

        With the scatter S = LL', the rows of X L⁻ᵀ are white. There, the least change that leaves
        no linear trace of the concept Z is to project out the span U of L⁻¹X'Z. Back among the
        activations that reads x L⁻ᵀU, and writes along LU. concept-erasure gives the same eraser,
        but works S out again for every concept, which is nearly all of the cost.
        """
        if self.inert or not concept.shape[1]:
            return Eraser(torch.zeros(0, self.width), torch.zeros(0, self.width))
        root = self._scatter_root
        white = torch.linalg.solve_triangular(root, self._doubled.T @ concept, upper=False)
        span, correlations, _ = torch.linalg.svd(white / len(concept) ** 0.5, full_matrices=False)
        span = span[:, correlations > 1e-4]
        read = torch.linalg.solve_triangular(root.T, span, upper=True)
        write, mixing = torch.linalg.qr(root @ span)
        return Eraser(self._widen(mixing @ read.T), self._widen(write.T))

    def random_bases(self, rank: int, seed: int) -> Float[Tensor, "placebo rank feature"]:
        """Orthonormal directions drawn from the variation that nothing explains. Each comes with
        both signs, since luck in the sign would otherwise be most of a placebo's error."""
        generator = torch.Generator().manual_seed(seed)
        noise = torch.randn(PLACEBOS // 2, rank, len(self._unexplained), generator=generator)
        bases, triangle = torch.linalg.qr((noise @ self._unexplained).mT)
        # QR picks signs by a rule of its own, which would tie them to the first feature.
        bases = bases.mT * torch.where(triangle.diagonal(dim1=1, dim2=2) < 0, -1, 1)[..., None]
        return torch.stack([bases, -bases], dim=1).flatten(0, 1)

    @cached_property
    def _products(self) -> Float[Tensor, "stratum regressor varying"]:
        return self.design.products(self._centred)

    @cached_property
    def _doubled(self) -> Float[Tensor, "row varying"]:
        return self._centred.double()

    @cached_property
    def _tops(self) -> Float[Tensor, "kind feature"]:
        top = self.design.trace.top
        assert top is not None
        kinds = self.design.centred(
            torch.from_numpy(
                top[:, None] == np.arange(-1, len(self.design.trace.corpus.alphabet) // 2)
            ).double()
        )
        inverse = torch.linalg.pinv(kinds.T @ kinds, hermitian=True, atol=1e-6)
        return self._widen(inverse @ (kinds.T @ self._doubled))[1:]

    @cached_property
    def _scatter_root(self) -> Float[Tensor, "varying varying"]:
        scatter = self._doubled.T @ self._doubled
        # Directions that hold only float32 rounding must not be whitened up to the counter's size.
        return torch.linalg.cholesky(scatter + 1e-10 * scatter.trace() * torch.eye(len(scatter)))

    @cached_property
    def _unexplained(self) -> Float[Tensor, "row feature"]:
        """Differences between rows with the same token, position, counters and top of stack; or
        the axes, where there are none. A linear fit's residuals would hold the curvature of the
        counter's own code, and a placebo drawn from those would partly steer it."""
        groups = self.design.configurations
        order = np.argsort(groups, kind="stable")
        alike = np.flatnonzero(np.diff(groups[order]) == 0)
        alike = alike[:: len(alike) // 2000 + 1]
        differences = self._centred[order[alike]] - self._centred[order[alike + 1]]
        if differences.square().sum() <= 1e-5 * self._centred[order[alike]].square().sum():
            return torch.eye(self.width)
        return self._widen(differences)

    def _widen(self, vectors: Float[Tensor, "n varying"]) -> Float[Tensor, "n feature"]:
        return torch.zeros(len(vectors), self.width).index_copy_(1, self._varying, vectors.float())
