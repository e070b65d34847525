"""The two ways to optimise a network. Each yields after every step."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from counterlens.models.examples import Batch, Examples, outputs
from counterlens.models.muon import Muon
from counterlens.models.network import Network
from counterlens.options import Recipe, Task
from counterlens.progress import track

PAPER_EPOCHS, PAPER_BATCH, PAPER_RATE = 25, 32, 5e-3

BATCH_TOKENS = 448
WARM_UP, COOL_DOWN = 0.05, 0.65  # shares of a cycle
# Steps and peak rate. Most models need only the first cycle, and a near miss only a gentle second.
CYCLES = ((220, 1.0), (120, 0.4), (300, 0.5), (700, 0.5), (1600, 0.3))
# A model that is right on only 99% of strings passes this on 1,000 of them one time in 100.
STOP_AT = 0.997


def most_steps(recipe: Recipe, strings: int) -> int:
    """How long a recipe may run by its own rule."""
    if recipe == "paper":
        return PAPER_EPOCHS * math.ceil(strings / PAPER_BATCH)
    return sum(steps for steps, _ in CYCLES)


def paper(
    network: Network, examples: Examples, steps: int | None, rng: np.random.Generator
) -> Iterator[None]:
    """Squared error and RMSProp, for a fixed number of epochs."""
    steps = steps or most_steps("paper", len(examples))
    optimiser = torch.optim.RMSprop(network.parameters.values(), lr=PAPER_RATE, foreach=True)
    for batch in track(islice(examples.shuffled(PAPER_BATCH, rng), steps), "Training", steps):
        optimiser.zero_grad()
        _squared_error(examples.task, outputs(network, batch), batch).backward()
        optimiser.step()
        yield


def fast(
    network: Network,
    examples: Examples,
    validation: Examples,
    steps: int | None,
    rng: np.random.Generator,
) -> Iterator[None]:
    """Cross-entropy and Muon, in cycles until the validation strings are recognised."""
    batches = examples.bucketed(BATCH_TOKENS, rng)
    optimiser = Muon(network)
    for cycle, peak in [(steps, 1.0)] if steps else CYCLES:
        for step in track(range(cycle), "Training"):
            batch = next(batches)
            loss = _cross_entropy(examples.task, outputs(network, batch), batch)
            done = (step + 0.5) / cycle
            optimiser.step(loss, peak * min(done / WARM_UP, 1.0, (1 - done) / COOL_DOWN))
            yield
        if steps or validation.recognised(network, STOP_AT):
            return


def _squared_error(task: Task, logits: Tensor, batch: Batch) -> Tensor:
    wanted = (
        functional.one_hot(batch.answers[..., 0].long(), 3) if task == "status" else batch.answers
    )
    given = logits if task == "depth" else logits.sigmoid()
    return _mean(functional.mse_loss(given, wanted.float(), reduction="none"), batch)


def _cross_entropy(task: Task, logits: Tensor, batch: Batch) -> Tensor:
    if task == "depth":  # a number, not a class
        return _squared_error(task, logits, batch)
    if task == "status":
        return _mean(-logits.log_softmax(-1).gather(-1, batch.answers.long()), batch)
    wanted = batch.answers.float()
    return _mean(
        functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none"), batch
    )


def _mean(losses: Float[Tensor, "batch pos output"], batch: Batch) -> Tensor:
    """Over real tokens only."""
    return (losses * (batch.real / (batch.real.sum() * losses.shape[-1]))[..., None]).sum()
