"""Probes with hidden layers: a few hundred large steps on the rows that need them."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from counterlens.probes.data import ProbeData
from counterlens.probes.discriminant import ClassMeans, Discriminant
from counterlens.probes.growing import pilot_of
from counterlens.probes.logistic import Objective
from counterlens.probes.network import Perceptron
from counterlens.probes.probe import Layer
from counterlens.probes.weighted_rows import WeightedRows

STEPS = {2: 480, 3: 400, 4: 300, 5: 260, 6: 240}
BATCH = 640
MIN_BATCH = 128
RATE = 0.2
WARM_UP = 0.05
# A row is drawn in proportion to this plus the root of a linear classifier's doubt about it.
SURE_CHANCE = 0.05
# Past this many draws of each row a run may memorise, so shorter runs are offered too.
SAFE_EPOCHS = 8
SHORTER_RUNS = (4, 16)
# Over these steps, outputs must lean towards the targets of rows about to be trained on by this
# many standard errors. Otherwise nothing is being learned, and the probe answers a constant.
TRIAL_STEPS = range(12, 28)
TRIAL_EVIDENCE = 2.0
LOWEST_LOGIT = -20.0


@dataclass(frozen=True)
class _Pool:
    """What batches are drawn from."""

    rows: Int[Tensor, " row"]
    targets: Shaped[Tensor, " row"]
    chances: Float[Tensor, " row"]
    weights: Float[Tensor, " row"]
    """Undoes the chances, so that the loss is that of all rows alike."""
    prior: Float[Tensor, " output"]
    """The best constant output."""


def fit_mlp(
    fit: ProbeData, targets: Shaped[Tensor, " row"], widths: list[int], scarce: bool, seed: int
) -> Iterator[list[Layer]]:
    """The full run's layers, then those of any runs that overfit less.

    Integer `targets` are class indices, and others are standardised values.
    """
    whitening = fit.whitening
    matrix = whitening.matrix.float()
    pool = _pool(fit, targets, widths[-1], seed)
    steps, batch = STEPS[len(widths) - 1], min(BATCH, max(MIN_BATCH, len(fit) // 16))
    runs = [(matrix, steps)]
    if steps * batch > SAFE_EPOCHS * len(fit):
        runs += [(matrix, steps // divisor) for divisor in SHORTER_RUNS]
    if scarce:
        # Whitening makes every faint direction as easy to memorise as the strong ones.
        spreads = whitening.raw_penalty.rsqrt().float()
        raw = matrix * spreads / spreads.square().mean().sqrt()
        runs += [(raw, steps // divisor) for divisor in SHORTER_RUNS]
    for basis, length in runs:
        yield _train(fit, pool, basis, widths, (length, batch), seed)


def _pool(fit: ProbeData, targets: Shaped[Tensor, " row"], outputs: int, seed: int) -> _Pool:
    if targets.is_floating_point():
        rows, ones = torch.arange(len(fit), device=targets.device), torch.ones_like(targets)
        return _Pool(rows, targets, ones / len(fit), ones, ones.new_zeros(1))
    whole = WeightedRows.of_all(fit, targets, outputs)
    axes = Discriminant(fit, ClassMeans.of(fit, targets), 0.0)
    _, guess = Objective(axes, ordered=False).best_multiple(pilot_of(whole, seed), axes.guess)
    doubts = 1 - whole.losses(axes.layer(guess)).neg_().exp_()
    need = doubts.clamp_(min=0).sqrt_().add_(SURE_CHANCE)
    need /= need @ whole.weights / len(fit)
    prior = (targets.bincount() / len(fit)).log()
    return _Pool(whole.rows, whole.labels, need * whole.weights, 1 / need, prior)


def _train(
    fit: ProbeData,
    pool: _Pool,
    basis: Float[Tensor, "feature rank"],
    widths: list[int],
    shape: tuple[int, int],
    seed: int,
) -> list[Layer]:
    steps, batch = shape
    generator = torch.Generator().manual_seed(seed)
    network = Perceptron([basis.shape[1], *widths[1:]], pool.prior, generator)
    peak = RATE / (len(widths) - 2) ** 0.5
    leanings = []
    for step, picks in enumerate(_draw(pool.chances, steps * batch, generator).split(batch)):
        targets, weights = pool.targets.take(picks), pool.weights.take(picks) / batch
        outputs = network.forward(fit.centred(pool.rows.take(picks)) @ basis)
        if step in TRIAL_STEPS:
            prior = pool.prior[:, None].repeat(1, batch)
            leanings.append(((prior - outputs) * _errors(prior, targets, weights)).sum(0))
        elif step == TRIAL_STEPS.stop:
            leaning = torch.cat(leanings)
            if leaning.sum() <= TRIAL_EVIDENCE * leaning.norm():
                return [(basis.new_zeros(len(pool.prior), len(basis)), pool.prior)]
        rate = peak * min((step + 1) / (WARM_UP * steps), (1 - step / steps) / (1 - WARM_UP))
        network.step(_errors(outputs, targets, weights), rate)
    (weight, bias), *rest = network.layers()
    return [(weight @ basis.T, bias), *rest]


def _draw(chances: Float[Tensor, " row"], count: int, generator: torch.Generator) -> Tensor:
    """Each row as nearly its share of `count` times as can be, in random order."""
    ladder = chances.cumsum(0, dtype=torch.float64)
    marks = (ladder * (count / ladder[-1])).round_().long()
    picks = torch.repeat_interleave(marks.diff(prepend=marks.new_zeros(1)))
    return picks.take(torch.randperm(count, generator=generator).to(picks.device))


def _errors(
    outputs: Float[Tensor, "output row"], targets: Tensor, weights: Tensor
) -> Float[Tensor, "output row"]:
    if targets.is_floating_point():
        return (outputs - targets).mul_(weights)
    probabilities = (outputs - outputs.amax(0)).clamp_(min=LOWEST_LOGIT).softmax(0)
    return probabilities.mul_(weights).scatter_add_(0, targets[None], -weights[None])
