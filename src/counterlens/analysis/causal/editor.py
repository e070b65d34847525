"""The three edits and their placebos, fitted to one hook. Each gives what to add there."""

import warnings
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from counterlens.analysis.causal.directions import Design, Regression
from counterlens.analysis.causal.study import Activations
from counterlens.exceptions import InputError
from counterlens.options import CausalTarget

PLACEBOS = 20
Places = Int[np.ndarray, " row"]
Basis = Float[Tensor, "rank feature"]


class Eraser(NamedTuple):
    """LEACE takes the amounts that `read` finds out of the orthonormal directions `write`."""

    read: Basis
    write: Basis


class Editor:
    def __init__(self, design: Design, hook: str, activations: Activations) -> None:
        if not activations.sum().isfinite():
            raise InputError(f"the activations at {hook} are not all finite numbers")
        self.design, self.width = design, activations.shape[1]
        self._means = design.means(activations)
        centred = activations - self._means[design.cells]
        # Features that token and position fix take no part; most of a compiled model's are such.
        self._varying = (centred.amax(0) > centred.amin(0)).nonzero()[:, 0]
        self._centred = centred[:, self._varying].double()
        self._products = design.products(self._centred)

    @property
    def inert(self) -> bool:
        """Whether token and position fix the activations, so that every edit adds nothing."""
        return not len(self._varying)

    def steer(
        self, regression: Regression, positions: Places, steps: Float[np.ndarray, " row"]
    ) -> Activations:
        directions = self._widen(regression.direction(self._products))
        return directions[positions] * torch.from_numpy(steps).float()[:, None]

    def swap(self, regression: Regression, positions: Places, gaps: Activations) -> Activations:
        """`gaps` is the donors' activations less ours. The pseudo-inverse of all the slopes reads
        this counter's part of a gap without mistaking another counter's for it."""
        # The others' slopes come from a fit that explains all of this counter, and so hold none.
        everything = Regression(self.design, list(range(self._products.shape[1])))
        slopes = everything.slopes(self._products)[:, regression.columns]
        slopes[:, 0] = regression.direction(self._products)
        readers = torch.linalg.pinv(slopes, rtol=1e-4)[:, :, 0]
        steps = (self._widen(readers)[positions] * gaps).sum(1)
        return self.steer(regression, positions, steps.numpy())

    def erase(
        self,
        eraser: Eraser,
        positions: Places,
        symbols: Places,
        activations: Activations,
    ) -> Activations:
        """Rows whose token and position no fitted string has are left alone."""
        read, write = eraser
        cells = self.design.cells_of(positions, symbols)
        centred = (activations - self._means[cells]) * (self.design.sizes[cells] > 0)[:, None]
        return -(centred @ read.T) @ write

    def eraser(self, counter: int, target: CausalTarget) -> Eraser:
        """LEACE, fitted to what token and position leave over. On the raw activations it would
        erase those two as well, since they predict the counter, and find the embedding "used"."""
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            from concept_erasure import LeaceFitter  # it uses torch.jit

        concept = self.design.concept(counter, target)
        if self.inert or not concept.shape[1]:
            return Eraser(torch.zeros(0, self.width), torch.zeros(0, self.width))
        # The defaults leave some of the concept behind: shrinkage blurs the small directions in
        # which a counter can live, and svd_tol is in the concept's units.
        fitter = LeaceFitter(
            len(self._varying),
            concept.shape[1],
            dtype=torch.float64,
            shrinkage=False,
            constrain_cov_trace=False,
            svd_tol=1e-4,
        )
        fitter.n, fitter.sigma_xx_ = torch.tensor(len(concept)), self._scatter
        fitter.sigma_xz_ = self._centred.T @ concept
        kept = fitter.eraser.proj_left.any(0)
        write, mixing = torch.linalg.qr(fitter.eraser.proj_left[:, kept])
        return Eraser(self._widen(mixing @ fitter.eraser.proj_right[kept]), self._widen(write.T))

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
    def _scatter(self) -> Float[Tensor, "varying varying"]:
        scatter = self._centred.T @ self._centred
        # Directions that hold only float32 rounding must not be whitened up to the counter's size.
        return scatter + 1e-10 * scatter.trace() * torch.eye(len(scatter))

    @cached_property
    def _unexplained(self) -> Float[Tensor, "factor feature"]:
        """A square root of the scatter among rows with one token, position and set of counters,
        or the identity where they do not differ."""
        configurations = self.design.configurations
        sizes = configurations.bincount()
        sums = self._centred.new_zeros(len(sizes), len(self._varying))
        between = sums.index_add_(0, configurations, self._centred) / sizes.sqrt()[:, None]
        variances, axes = torch.linalg.eigh(self._scatter - between.T @ between)
        if variances.sum() <= 1e-5 * self._scatter.trace():
            return torch.eye(self.width)
        return self._widen(axes.T * variances.clamp(min=0).sqrt()[:, None])

    def _widen(self, vectors: Float[Tensor, "n varying"]) -> Float[Tensor, "n feature"]:
        return torch.zeros(len(vectors), self.width).index_copy_(1, self._varying, vectors.float())
