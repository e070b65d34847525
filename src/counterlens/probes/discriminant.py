"""Where a linear classifier starts: linear discriminant analysis, with a fitted temperature."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.probes.probe import Layer
from counterlens.probes.softmax_loss import Sample

# The start is the best pairing of a floor on the within-class variance and a scale of logits.
VARIANCE_FLOORS = (1e-2, 1e-4, 1e-6)
SCALES = (0.1, 0.4, 1.0)
LEAST_PENALTY = 1e-6


@dataclass(frozen=True)
class Start:
    """Coordinates for a linear classifier, and a point in them. Axis 0 is the bias."""

    basis: Float[Tensor, "feature rank"]
    penalty: Float[Tensor, " axis"]
    """What the ridge charges each axis."""
    point: Float[Tensor, "label axis"]

    def layer(self, point: Float[Tensor, "label axis"]) -> Layer:
        """A point as weights on centred activations, and biases."""
        return point[:, 1:] @ self.basis.T, point[:, 0]


def discriminant_start(pilot: Sample) -> Start:
    """Whitened axes, with those that part the class means first.

    An axis is charged its within-class variance, so an exact counter can take the very large
    weights that it needs.
    """
    matrix = pilot.fit.whitening.matrix
    whitened = pilot.fit.project(pilot.rows, matrix).T
    table = whitened.new_zeros(pilot.classes, len(pilot))
    table.scatter_(0, pilot.labels[None], pilot.weights[None])
    prior = table.sum(1, keepdim=True).clamp(min=0.5 / len(pilot.fit))
    means = table @ whitened.T / prior
    rotation = torch.linalg.svd((means - whitened @ pilot.weights) * prior.sqrt()).Vh
    leading = rotation[: pilot.classes - 1]
    scores, means = leading @ whitened, means @ leading.T
    deviations = (scores - means[pilot.labels].T).double()
    within = (deviations * pilot.weights) @ deviations.T
    # Counting every class alike keeps a rare, distant one from getting enormous weights.
    spread = means.double().T @ means.double() / pilot.classes
    spread.diagonal().add_(1)

    candidates, losses = [], []
    for floor in VARIANCE_FLOORS:
        weight = torch.linalg.solve(within + floor * spread, means.double().T).T.float()
        bias = -(weight * means).sum(1, keepdim=True) / 2
        logits = torch.addmm(bias, weight, scores)
        logits -= logits.amax(0)
        for scale in SCALES:
            candidates.append(torch.cat([bias * scale + prior.log(), weight * scale], 1))
            scaled = logits * scale + prior.log()
            losses.append(
                scaled.clamp(min=-50).logsumexp(0) @ pilot.weights - (scaled * table).sum()
            )
    best = candidates[int(torch.stack(losses).argmin())]

    rest = (0, len(rotation) - len(leading))
    penalty = torch.nn.functional.pad(within.diagonal().float(), rest, value=1)
    penalty = penalty.clamp(LEAST_PENALTY, 1)
    penalty = torch.cat([penalty.amin(0, keepdim=True), penalty])
    return Start(matrix @ rotation.T, penalty, torch.nn.functional.pad(best, rest))
