"""The two ways to optimise a network. Each yields after every step."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.models.examples import Batch, Examples
from counterlens.models.muon import Muon
from counterlens.models.network import Network
from counterlens.options import Recipe
from counterlens.progress import track

PAPER_EPOCHS, PAPER_BATCH, PAPER_RATE = 25, 32, 5e-3

BATCH_TOKENS = 448
WARM_UP, COOL_DOWN = 0.05, 0.65  # shares of a cycle
# Steps and peak rate. Most models need only the first cycle, and a near miss only a gentle second.
CYCLES = ((220, 1.0), (120, 0.4), (300, 0.5), (700, 0.5), (1600, 0.3))
# One more, for a model that is nearly there. Stack languages often need it.
LAST_CYCLE, NEARLY = (2400, 0.12), 0.95
# A model that is right on only 99% of strings passes this on 1,000 of them one time in 100.
STOP_AT = 0.997


def most_steps(recipe: Recipe, strings: int) -> int:
    """How long a recipe may run by its own rule."""
    if recipe == "paper":
        return PAPER_EPOCHS * math.ceil(strings / PAPER_BATCH)
    return sum(steps for steps, _ in (*CYCLES, LAST_CYCLE))


def paper(
    network: Network, examples: Examples, steps: int | None, rng: np.random.Generator
) -> Iterator[None]:
    """Squared error and RMSProp, for a fixed number of epochs."""
    steps = steps or most_steps("paper", len(examples))
    optimiser = torch.optim.RMSprop(network.parameters.values(), lr=PAPER_RATE, foreach=True)
    for batch in track(islice(examples.shuffled(PAPER_BATCH, rng), steps), "Training", steps):
        optimiser.zero_grad()
        _mean(examples.task.squared_error(network(batch.tokens), batch.answers), batch).backward()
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
    # A string with one answer teaches far less than one with an answer at every token.
    batches = examples.bucketed(BATCH_TOKENS * (3 if examples.task.per_string else 1), rng)
    optimiser = Muon(network)
    for cycle, peak in [(steps, 1.0)] if steps else (*CYCLES, LAST_CYCLE):
        if (cycle, peak) == LAST_CYCLE and not validation.recognised(NEARLY):
            return
        for step in track(range(cycle), "Training"):
            batch = next(batches)
            loss = _mean(examples.task.loss(network(batch.tokens), batch.answers), batch)
            done = (step + 0.5) / cycle
            optimiser.step(loss, peak * min(done / WARM_UP, 1.0, (1 - done) / COOL_DOWN))
            yield
        if steps or validation.recognised(STOP_AT):
            return


def _mean(losses: Float[Tensor, "batch token"], batch: Batch) -> Tensor:
    return (losses * (batch.asked / batch.asked.sum())).sum()
