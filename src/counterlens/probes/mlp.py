"""Probes with hidden layers: each grows from the one a layer shallower, in a few large steps.

An identity matrix between two ReLUs changes nothing, so a probe can gain a layer and go on from
where it was. The stages are remembered with the activations. Probes of several depths therefore
cost no more than the deepest, and each is the same whether or not the others were asked for.
"""

import hashlib

import torch
from jaxtyping import Float, Shaped
from torch import Tensor
from torch.nn.functional import pad

from counterlens.probes.batches import BATCH, Batches
from counterlens.probes.data import ProbeData
from counterlens.probes.perceptron import Matrix, Perceptron
from counterlens.probes.probe import HIDDEN_WIDTH, Layer

STEPS = {2: 480, 3: 130, 4: 130, 5: 12, 6: 12}  # of the stage that has this many layers
# On few rows, the first stage ends after this many draws of each, and the others shrink to match.
MAX_EPOCHS = 20
LEAST_SHARE_OF_STEPS = 0.25
# With fewer rows than this, a later step may be a worse one, and earlier probes are offered too.
SAFE_ROWS = 100_000
SNAPSHOT_STEPS = (8, 32)
# Peak rates of the first, hidden and last matrices. Later stages share theirs among the layers.
FIRST_STAGE_RATES = (0.55, 0.17)
LATER_RATES = (0.2, 0.7, 0.15)
DECAY_POWER = 0.7
INITIAL_SPREAD, INITIAL_BIAS_SPREAD = 1.5, 0.7
# Over these steps, outputs must lean towards the targets of rows about to be trained on by this
# many standard errors. Otherwise nothing is being learned, and the probe answers a constant.
# Small batches hold too little evidence for that, and are left to validation.
TRIAL_STEPS = range(12, 28)
TRIAL_EVIDENCE = 2.0
LOWEST_LOGIT = -20.0


@torch.inference_mode()
def fit_mlp(
    fit: ProbeData, targets: Shaped[Tensor, " row"], depth: int, seed: int
) -> list[list[Layer]]:
    """The layers of each probe that validation should choose among, the most trained first.

    Integer `targets` are class indices, and others are standardised values.
    """
    digest = hashlib.sha256(targets.cpu().contiguous().numpy().data).digest()
    growth = fit.remembered((digest, seed), lambda: _Growth(Batches(fit, targets, seed), seed))
    found = [
        _layers(_deepened(matrices, depth), growth.batches.basis)
        for matrices in reversed(growth.up_to(depth, fit, targets))
    ]
    prior = growth.batches.prior
    found.append([(prior.new_zeros(len(prior), fit.inputs.shape[1]), prior)])
    return found if len(fit) < SAFE_ROWS else found[:1]


class _Growth:
    """The stages trained so far, for one column of labels and one seed."""

    def __init__(self, batches: Batches, seed: int) -> None:
        self.batches = batches
        self._generator = torch.Generator().manual_seed(seed)
        self._kept: list[list[Matrix]] | None = None

    def up_to(self, depth: int, fit: ProbeData, targets: Tensor) -> list[list[Matrix]]:
        """Every snapshot with at most `depth` layers, oldest first; none if nothing is learned."""
        if self._kept is None:
            self._kept = self._train(self._initial(), fit, targets)
        while self._kept and (reached := len(self._kept[-1])) < depth:
            self._kept += self._train(_deepened(self._kept[-1], reached + 1), fit, targets)
        return [matrices for matrices in self._kept if len(matrices) <= depth]

    def _initial(self) -> list[Matrix]:
        """Two layers that answer the prior, through a unit that starts as a constant."""
        rank, prior = self.batches.basis.shape[1], self.batches.prior
        first = torch.randn(rank + 1, HIDDEN_WIDTH, generator=self._generator, dtype=torch.float32)
        first[1:] *= INITIAL_SPREAD / len(first) ** 0.5
        first[0] *= INITIAL_BIAS_SPREAD
        first[:, 0] = 0
        first[0, 0] = 1
        return [first.to(prior.device), pad(prior[None], (0, 0, 0, HIDDEN_WIDTH - 1))]

    def _train(self, start: list[Matrix], fit: ProbeData, labels: Tensor) -> list[list[Matrix]]:
        depth, size = len(start), self.batches.size
        share = min(max(MAX_EPOCHS * len(fit) / size / STEPS[2], LEAST_SHARE_OF_STEPS), 1)
        steps = round(STEPS[depth] * share)
        first, hidden, last = (rate / (depth - 1) for rate in LATER_RATES)
        peaks = FIRST_STAGE_RATES if depth == 2 else (first, *[hidden] * (depth - 2), last)
        on_trial = depth == 2 and size == BATCH
        perceptron, snapshots, leanings = Perceptron(start), [], []
        batches = self.batches.draw(fit, labels, steps, self._generator)
        for step, (inputs, targets, weights) in enumerate(batches):
            outputs = perceptron.forward(inputs)
            if depth == 2 and step in SNAPSHOT_STEPS:
                snapshots.append([matrix.clone() for matrix in perceptron.matrices])
            if on_trial and step in TRIAL_STEPS:
                prior = self.batches.prior[:, None].expand_as(outputs)
                leanings.append(((prior - outputs) * _errors(prior, targets, weights)).sum(0))
            if on_trial and step == TRIAL_STEPS.stop:
                leaning = torch.cat(leanings)
                if leaning.sum() <= TRIAL_EVIDENCE * leaning.norm():
                    return []
            pace = (1 - step / steps) ** DECAY_POWER
            perceptron.step(_errors(outputs, targets, weights), [pace * peak for peak in peaks])
        return [*snapshots, perceptron.matrices]


def _deepened(matrices: list[Matrix], depth: int) -> list[Matrix]:
    *hidden, last = matrices
    identity = last.new_ones(HIDDEN_WIDTH).diag()
    return [*hidden, *[identity] * (depth - len(matrices)), last]


def _layers(matrices: list[Matrix], basis: Float[Tensor, "feature rank"]) -> list[Layer]:
    """The first matrix's constant input is its bias, and the others have none."""
    first, *later = matrices
    unbiased = [(matrix.T, matrix.new_zeros(matrix.shape[1])) for matrix in later]
    return [((basis @ first[1:]).T, first[0]), *unbiased]


def _errors(
    outputs: Float[Tensor, "output row"], targets: Tensor, weights: Tensor
) -> Float[Tensor, "output row"]:
    """The gradient of the weighted squared error or cross-entropy."""
    if targets.is_floating_point():
        return (outputs - targets).mul_(weights)
    probabilities = (outputs - outputs.amax(0)).clamp_(min=LOWEST_LOGIT).softmax(0)
    return probabilities.mul_(weights).scatter_add_(0, targets[None], -weights[None])
