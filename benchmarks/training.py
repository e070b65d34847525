"""`cl.train` against the paper's 25 epochs in a plain TransformerLens loop."""

import statistics
import warnings
from functools import partial

import torch
from harness import Row, timed
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import counterlens as cl

LANGUAGES = ("dyck1", "shuffle6")  # the easiest and the hardest of the paper's four
SEEDS = (0, 1, 2)


def measure() -> list[Row]:
    return [row for name in LANGUAGES for row in _compare(cl.language(name))]


def _compare(language):
    strings = language.sample(10_000, seed=100)
    training, test = strings[:8000], strings[8000:]
    plain = _untrained(language)  # also pays for the imports, which neither side is timed on
    epochs = list(_plain_epochs(plain, language, training, test))

    runs = [timed(partial(cl.train, language, strings=training, seed=seed)) for seed in SEEDS]
    ours_s = statistics.median(seconds for seconds, _ in runs)
    rates = [_recognition(model, language, test) for _, model in runs]
    row = partial(Row, ours_s=ours_s, ours_accuracy=statistics.mean(rates))
    rows = [
        row(
            work=f"Training to 99%, {language.name}",
            against="the paper's 25 epochs in a plain loop",
            theirs_s=epochs[-1][0],
            theirs_accuracy=epochs[-1][1],
            floor=25,
            goal=50,
            note=f"ours: {len(SEEDS)} seeds, median time, worst {min(rates):.1%}; "
            f"the loop: one seed, best epoch {max(rate for _, rate in epochs):.1%}",
        )
    ]
    for epoch, (seconds, rate) in enumerate(epochs, start=1):
        if rate >= 0.99:
            first = row(
                work=rows[0].work,
                against="that loop, up to its first 99%",
                theirs_s=seconds,
                theirs_accuracy=rate,
                note=f"epoch {epoch}; the loop's checks are not timed",
            )
            return [*rows, first]
    return rows


def _untrained(language):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.ShortfallWarning)
        return cl.snapshots(cl.train(language, steps=1, snapshot_every=1))["step 0"]


def _plain_epochs(model, language, training, test):
    """After each epoch: the seconds spent training so far, and recognition on `test`."""
    ids = {symbol: index for index, symbol in enumerate(language.alphabet)}
    examples = [
        (
            torch.tensor([ids[s] for s in text]),
            language.next_tokens(text).float(),
            torch.ones(len(text)),
        )
        for text in training
    ]
    loader = DataLoader(
        examples,
        batch_size=32,
        shuffle=True,
        collate_fn=lambda batch: [
            pad_sequence(p, batch_first=True) for p in zip(*batch, strict=True)
        ],
        generator=torch.Generator().manual_seed(0),
    )
    optimiser = torch.optim.RMSprop(model.parameters(), lr=5e-3)

    def epoch():
        for tokens, wanted, real in loader:
            optimiser.zero_grad()
            errors = (model(tokens).sigmoid() - wanted).square().mean(-1)
            ((errors * real).sum() / real.sum()).backward()
            optimiser.step()

    seconds = 0.0
    for _ in range(25):
        seconds += timed(epoch)[0]
        yield seconds, _recognition(model, language, test)


def _recognition(model, language, strings):
    return float(cl.evaluate(model, language, strings).correct.mean())
