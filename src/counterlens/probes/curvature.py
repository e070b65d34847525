"""An approximate Hessian of a linear classifier's loss, factored for Newton steps.

A row makes the loss curve only between its own class and each rival. The Hessian is therefore a
graph Laplacian over classes whose edges are Gram matrices, and a sample of (row, rival) pairs
estimates it at the cost of one Gram matrix, however many classes there are.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.probes.discriminant import Start
from counterlens.probes.softmax_loss import Sample

# Up to this many weights get the sampled Hessian; further axes are taken to be still white.
MAX_WEIGHTS = 2200
PAIRS_PER_WEIGHT = 8
MIN_PAIRS = 4096
# Stands in for the rows that the sample missed.
SHRINKAGE = 0.03
# While this share of the prior's doubt is left, every axis is as good as white.
UNINFORMED = 0.8


class Curvature:
    def __init__(
        self, sample: Sample, rivalries: Float[Tensor, "label row"], start: Start, chain: Tensor
    ) -> None:
        classes = sample.classes
        edges = rivalries.new_zeros(classes, classes).index_add_(1, sample.labels, rivalries)
        edges = edges + edges.T
        # Adding one vector to every class changes nothing, so the best connected one is held.
        self._free = torch.arange(classes, device=edges.device) != edges.sum(1).argmax()

        axes = min(MAX_WEIGHTS // classes, len(start.penalty))
        prior = edges.new_zeros(classes).index_add_(0, sample.labels, sample.weights)
        if edges.sum() > UNINFORMED * (prior.sum() - prior @ prior / prior.sum()):
            axes = 0
        self._axes = axes
        # With white axes, one eigenbasis over classes serves each axis's own penalty.
        tied = torch.linalg.cholesky(self._laplacian(chain.double()))
        untie = torch.linalg.inv(tied)
        values, vectors = torch.linalg.eigh(untie @ self._laplacian(edges.double()) @ untie.T)
        self._modes = untie.T @ vectors
        self._scales = 1 / (values.clamp(min=0)[:, None] + start.penalty[axes:])
        if axes:
            pairs = max(PAIRS_PER_WEIGHT * axes * classes, MIN_PAIRS)
            floors = edges * (SHRINKAGE * axes * classes / pairs) + chain
            grams = _grams(sample, rivalries, edges, start.basis[:, : axes - 1], pairs)
            self._factor = self._factorise(grams, floors, start.penalty[:axes])

    def solve(self, gradient: Float[Tensor, "label axis"]) -> Float[Tensor, "label axis"]:
        """The inverse Hessian times `gradient`."""
        free = gradient[self._free]
        white = self._modes.T @ free[:, self._axes :].double()
        free[:, self._axes :] = self._modes @ (white * self._scales)
        if self._axes:
            solved = free[:, : self._axes].reshape(-1, 1)
            solved = torch.linalg.solve_triangular(self._factor, solved, upper=False)
            solved = torch.linalg.solve_triangular(self._factor.T, solved, upper=True)
            free[:, : self._axes] = solved.view(-1, self._axes)
        return torch.zeros_like(gradient).index_put_((self._free,), free)

    def _laplacian(self, edges: Float[Tensor, "label label"]) -> Float[Tensor, "free free"]:
        return (torch.diag(edges.sum(1)) - edges)[self._free][:, self._free]

    def _factorise(
        self,
        grams: dict[tuple[int, int], Float[Tensor, "axis axis"]],
        floors: Float[Tensor, "label label"],
        penalty: Float[Tensor, " axis"],
    ) -> Float[Tensor, "weight weight"]:
        size = len(floors) - 1
        hessian = floors.new_zeros(size, self._axes, size, self._axes)
        hessian.diagonal(dim1=1, dim2=3).copy_(self._laplacian(floors)[..., None] * penalty)
        places = (self._free.cumsum(0) * self._free - 1).tolist()  # -1 for the held class
        for (low, high), gram in grams.items():
            ends = [places[end] for end in (low, high) if places[end] >= 0]
            for end in ends:
                hessian[end, :, end].add_(gram)
            if len(ends) == 2:
                hessian[ends[0], :, ends[1]].sub_(gram)
        # Only the upper triangle is filled, which is the lower one in LAPACK's column order.
        hessian = hessian.view(size * self._axes, -1).T
        for slack in (2e-5, 1e-3, 1e-1):  # enough to cover float32's rounding
            hessian.diagonal().mul_(1 + slack)
            factor, failed = torch.linalg.cholesky_ex(hessian)
            if not failed:
                return factor
        return torch.diag(hessian.diagonal().sqrt())


def _grams(
    sample: Sample,
    rivalries: Float[Tensor, "label row"],
    edges: Float[Tensor, "label label"],
    basis: Float[Tensor, "feature axis"],
    pairs: int,
) -> dict[tuple[int, int], Float[Tensor, "axis axis"]]:
    """For each two classes, the Gram matrix of the rows that confuse them; axis 0 is a 1."""
    boost = (edges / edges.max() + 1e-3).rsqrt()  # weak edges need their rows too
    chances = boost.index_select(1, sample.labels).mul_(rivalries)
    ladder = chances.flatten().cumsum(0, dtype=torch.float64)
    rung = float(ladder[-1]) / pairs
    steps = torch.arange(pairs, device=ladder.device, dtype=torch.float64)
    picks, copies = torch.searchsorted(ladder, (steps + 0.5) * rung).unique_consecutive(
        return_counts=True
    )
    rival, rows = picks // len(sample), picks % len(sample)
    own = sample.labels[rows]
    edge, order = (own.minimum(rival) * sample.classes + own.maximum(rival)).sort(stable=True)
    roots = (copies * rung / boost[rival, own]).sqrt()[order, None]

    distinct, places = sample.rows[rows[order]].unique(return_inverse=True)
    features = sample.fit.project(distinct, torch.nn.functional.pad(basis, (1, 0)))
    features[:, 0] = 1
    features = features.index_select(0, places).mul_(roots)
    edge, sizes = edge.unique_consecutive(return_counts=True)
    parts = zip(edge.tolist(), features.split(sizes.tolist()), strict=True)
    return {divmod(index, sample.classes): part.T @ part for index, part in parts}
