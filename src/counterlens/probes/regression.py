"""Least squares, with and without a ridge, for all columns at once.

The whitening is an eigendecomposition of the activations' Gram matrix, so the solve is already
done: on whitened axes that matrix is the identity, and each weight is its axis's covariance with
the target. A ridge on the unwhitened weights is diagonal there too, and only divides them.
"""

from collections.abc import Iterator, Sequence

from jaxtyping import Float
from torch import Tensor

from counterlens.probes.data import ProbeData


def fit_least_squares(
    fit: ProbeData, targets: Float[Tensor, "column row"], ridges: Sequence[float]
) -> Iterator[Float[Tensor, "column feature"]]:
    """For targets with mean 0: the weights on centred activations at each of `ridges`."""
    whitening = fit.whitening
    moments = whitening.matrix.new_zeros(len(targets), fit.inputs.shape[1])
    for rows, centred in fit.centred_chunks():
        moments.addmm_(targets[:, rows].double(), centred)
    covariances = moments @ whitening.matrix / len(fit)
    for ridge in ridges:
        shrunk = covariances / (1 + whitening.raw_penalty * ridge / len(fit))
        yield (shrunk @ whitening.matrix.T).float()
