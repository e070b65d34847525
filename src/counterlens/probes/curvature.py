"""An approximate Hessian of the linear classifier's objective, factored for Newton steps.

A row x with probabilities p adds p_j p_k (e_j − e_k)(e_j − e_k)ᵀ ⊗ xxᵀ to the Hessian for each two
classes j and k. So the Hessian is the Laplacian of a graph whose nodes are the classes and whose
edges are Gram matrices, and the ridge adds the identity to each edge that it ties. Three
approximations make that cheap. They change how many steps a fit takes, and not where it ends.

1. A row counts only on the edges at its own class, with the other class's probability for its
   weight. Unlike p_j p_k, that stays large where the row is confidently wrong.
2. Most of those weights are nearly 0, so a few thousand (row, other class) pairs estimate all of
   the Gram matrices, however many rows and classes there are.
3. Only the first axes get Gram matrices. Each later axis is taken to be independent of the
   others, which leaves it one small Laplacian over the classes.
"""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from counterlens.probes.discriminant import Discriminant, Point
from counterlens.probes.weighted_rows import WeightedRows, evenly_drawn

PAIRS_PER_WEIGHT = 10
# A row's weight on an edge is the other class's probability times this. 1 would be right for a
# row that is nearly sure, and 1/2 for rows in doubt, where both classes' rows count on one edge.
EDGE_SHARE = 0.65
# This share of each edge is added as a diagonal, to stand in for the pairs that were not drawn.
UNDRAWN_SHARE = 0.01
# What that diagonal and the ridge charge the bias, against 1 for a weight.
BIAS_SHARE = 1e-3

Edges = Float[Tensor, "label label"]


def laplacian(edges: Edges) -> Edges:
    return edges.sum(1).diag() - edges


class Curvature:
    def __init__(
        self,
        rows: WeightedRows,
        probabilities: Float[Tensor, "label row"],
        discriminant: Discriminant,
        ties: Edges,
        max_weights: int,
    ) -> None:
        """`ties` is the ridge's strength between each two classes, and `max_weights` bounds the
        classes times the axes that get Gram matrices."""
        classes = rows.classes
        doubts = (probabilities * (EDGE_SHARE * rows.weights)).scatter_(0, rows.labels[None], 0)
        edges = doubts.new_zeros(classes, classes).index_add_(1, rows.labels, doubts).double()
        edges += edges.T.clone()
        self._first = first = min(max(max_weights // classes, 2), discriminant.prior.shape[1])
        variances = pad(discriminant.variances, (1, 0), value=1)

        # The first axes: Gram matrices and diagonals, as one matrix.
        blocks = _grams(rows, doubts, edges, discriminant.basis[:, : first - 1].float())
        diagonals = UNDRAWN_SHARE * edges[..., None] * variances[:first] + ties[..., None]
        diagonals[..., 0] *= BIAS_SHARE
        blocks.diagonal(dim1=2, dim2=3).add_(diagonals)
        self._factor = _factorise(blocks, held=int(edges.sum(1).argmax()))

        # A later axis of variance v has the Hessian v·L(edges) + L(ties). One change of basis over
        # the classes makes both Laplacians diagonal, and so serves every such axis. (The constant
        # fills the null space of L(ties), where no gradient points.)
        untie = torch.linalg.cholesky(laplacian(ties) + ties.mean()).inverse()
        stiffness, modes = torch.linalg.eigh(untie @ laplacian(edges) @ untie.T)
        self._modes = untie.T @ modes
        self._stiffness = stiffness.clamp(min=0)[:, None] * variances[first:] + 1

    def solve(self, gradient: Point) -> Point:
        """The inverse Hessian times `gradient`."""
        first = gradient[:, : self._first].float().reshape(-1, 1)
        first = torch.linalg.solve_triangular(self._factor, first, upper=False)
        first = torch.linalg.solve_triangular(self._factor.T, first, upper=True)
        later = self._modes @ (self._modes.T @ gradient[:, self._first :] / self._stiffness)
        return torch.cat([first.view(len(gradient), -1), later], 1)


def _grams(
    rows: WeightedRows,
    doubts: Float[Tensor, "label row"],
    edges: Edges,
    basis: Float[Tensor, "feature axis"],
) -> Float[Tensor, "label label axis axis"]:
    """For each two classes, the Gram matrix of the rows that confuse them. Axis 0 is a constant."""
    classes, size = rows.classes, basis.shape[1] + 1
    # Weak edges need their pairs too, so an edge is drawn as the root of its weight.
    boost = (edges / edges.max() + 1e-3).rsqrt().float()
    chances = boost.index_select(1, rows.labels).mul_(doubts)
    draws = evenly_drawn(chances.flatten(), PAIRS_PER_WEIGHT * classes * size)
    picks, copies = draws.unique_consecutive(return_counts=True)
    shares = copies * (chances.sum() / len(draws))
    other, drawn = picks // len(rows), picks % len(rows)
    own = rows.labels[drawn]
    edge, order = (own.minimum(other) * classes + own.maximum(other)).int().sort(stable=True)
    roots = (shares / boost[other, own]).sqrt_()[order, None]

    basis = pad(basis, (1, 0))
    if len(rows) < 2 * len(drawn):
        features = (rows.centred @ basis).index_select(0, drawn[order])
    else:
        features = rows.centred.index_select(0, drawn[order]) @ basis
    features[:, 0] = 1
    edge, sizes = edge.unique_consecutive(return_counts=True)
    grams = torch.stack([part.T @ part for part in features.mul_(roots).split(sizes.tolist())])
    blocks = grams.new_zeros(classes, classes, size, size)
    blocks[edge // classes, edge % classes] = blocks[edge % classes, edge // classes] = grams
    return blocks


def _factorise(
    blocks: Float[Tensor, "label label axis axis"], held: int
) -> Float[Tensor, "weight weight"]:
    """The Cholesky factor of the Laplacian whose edges are `blocks`."""
    degrees = blocks.sum(1)
    # Adding one vector to every class changes nothing, so the Laplacian is singular. Doubling one
    # class's block mends that, and in effect holds that class still.
    degrees[held] *= 2
    blocks.neg_().diagonal().copy_(degrees.permute(1, 2, 0))
    hessian = blocks.transpose(1, 2).flatten(0, 1).flatten(1).T  # in LAPACK's column order
    for slack in (2e-5, 1e-3, 1e-1):  # the least that covers float32's rounding
        hessian.diagonal().mul_(1 + slack)
        factor, failed = torch.linalg.cholesky_ex(hessian)
        if not failed:
            return factor
    return hessian.diagonal().sqrt().diag()
