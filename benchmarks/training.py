"""`cl.train` against the paper's recipe in a plain TransformerLens loop, stopped in time."""

import statistics
import warnings
from functools import partial

import torch
from harness import Row, timed

import counterlens as cl

LANGUAGES = ("dyck1", "shuffle6")  # the easiest and the hardest of the paper's four
SEEDS = (0, 1, 2)
CHECKED, CHECK_EVERY, MOST_STEPS = 500, 50, 6250


def measure() -> list[Row]:
    return [_compare(cl.language(name)) for name in LANGUAGES]


def _compare(language):
    strings = language.sample(11_000, seed=100)
    training, test = strings[:9000], strings[9000:]
    _untrained(language, 0)  # pays for the imports, which neither side is timed on
    ours = [timed(partial(cl.train, language, training, seed=seed)) for seed in SEEDS]
    theirs = [
        timed(partial(_plain_loop, _untrained(language, s), language, training)) for s in SEEDS
    ]
    seconds, rates = zip(
        *(
            (
                statistics.median(taken for taken, _ in runs),
                statistics.mean(
                    cl.evaluate(model, language, test).correct.mean() for _, model in runs
                ),
            )
            for runs in (ours, theirs)
        ),
        strict=True,
    )
    note = (
        f"The median of {len(SEEDS)} seeds on each side, from the same initial weights. The loop "
        f"checks {CHECKED} strings every {CHECK_EVERY} steps and stops at its first 99%; ours "
        "stops at 99.7%. Labelling and checks are timed on both sides."
    )
    against = "the paper's loop, up to its first 99%"
    return Row(f"Training {language.name} to 99%", against, *seconds, *rates, note=note)


def _untrained(language, seed):
    with warnings.catch_warnings(action="ignore", category=cl.ShortfallWarning):
        return cl.snapshots(cl.train(language, steps=1, snapshot_every=1, seed=seed))["step 0"]


def _plain_loop(model, language, strings):
    """The paper's loss, optimiser and batches, on strings labelled all at once."""
    corpus = language.encode(strings)
    allowed = language.allowed(language.trace(corpus))
    tokens = torch.from_numpy(corpus.padded(corpus.symbols, 0)).long()
    wanted = torch.from_numpy(corpus.padded(allowed, False))
    real = torch.from_numpy(corpus.padded(corpus.symbols >= 0, False))
    optimiser = torch.optim.RMSprop(model.parameters(), lr=5e-3)
    generator = torch.Generator().manual_seed(0)
    for step in range(1, MOST_STEPS + 1):
        batch = torch.randint(CHECKED, len(strings), (32,), generator=generator)
        errors = (model(tokens[batch]).sigmoid() - wanted[batch].float()).square().mean(-1)
        optimiser.zero_grad()
        errors[real[batch]].mean().backward()
        optimiser.step()
        if step % CHECK_EVERY == 0:
            with torch.no_grad():
                right = ((model(tokens[:CHECKED]) > 0) == wanted[:CHECKED]).all(-1) | ~real[
                    :CHECKED
                ]
            if right.all(-1).float().mean() >= 0.99:
                break
    return model
