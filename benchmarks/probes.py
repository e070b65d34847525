"""Probes against the paper's loop and against scikit-learn."""

import math
from itertools import islice
from pathlib import Path

import torch
from harness import Row, timed
from probing import careful_classifier
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import counterlens as cl
from counterlens.experiments.reproduce import PUBLISHED
from counterlens.probes.fit import ProbeData, fit_probes
from counterlens.probes.probe import predict

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"
HOOK = "blocks.0.hook_resid_post"
SIZES = (1, 2, 3, 4, 6)
TIMED_STEPS = 1500
ROWS = 250_000


def measure() -> list[Row]:
    data = activations()
    return [paper_table(), linear(*data), regression(*data)]


def paper_table() -> Row:
    released = REFERENCE.is_dir()
    step_seconds = sum(loop_step_seconds(layers) for layers in SIZES)
    ours_s = theirs_s = 0.0
    gaps, cells = [], []
    for name, published in PUBLISHED.items():
        language = cl.language(name)
        if released:
            model = cl.import_checkpoint(
                REFERENCE / name / "model.pt", language, heads=published.heads
            )
            strings = cl.read_strings(REFERENCE / name / "train.txt", language)
        else:
            model = cl.train(language, norm="post")
            strings = language.sample(10_000, min_len=2, max_len=50, seed=0)
        seconds, scores = timed(lambda m=model, g=language, s=strings: published_scores(m, g, s))
        ours_s += seconds
        steps = 10 * math.ceil(0.8 * len(strings) * max(map(len, strings)) / 32)
        theirs_s += 2 * language.n_counters * steps * step_seconds
        first = scores[scores.counter == 0].sort_values("probe_layers").score.tolist()
        cells += first
        gaps += [ours - theirs for ours, theirs in zip(first, published.accuracy, strict=True)]
    note = (
        f"130 probes. The loop is timed for {TIMED_STEPS:,} steps a size and scaled; ours is all "
        "of `cl.probe`, with collection and scoring. Accuracy is the mean of the first stack's "
        "20 cells"
    )
    ours = sum(cells) / len(cells)
    if released:
        theirs = ours - sum(gaps) / len(gaps)
        note += (
            f", the loop's as published; our worst cell is {100 * min(gaps):+.1f} points from it."
        )
    else:
        theirs = None
        note += ", on models trained here, for which no accuracy of the loop is published."
    return Row(
        "The paper's probe table", "its loop", ours_s, theirs_s, ours, theirs, 400, 1000, note
    )


def published_scores(model, language, strings):
    options = {"protocol": "published", "baselines": ("control",), "probe_layers": SIZES}
    return cl.probe(model, language, strings, hooks=[HOOK], **options).scores


def loop_step_seconds(layers):
    """One step of the paper's loop, whose cost does not depend on the values in its rows."""
    widths = [32, *[128] * (layers - 1)]
    hidden = [
        module
        for width in widths[:-1]
        for module in (nn.Linear(width, 128), nn.ReLU(), nn.Dropout(0.2))
    ]
    probe = nn.Sequential(*hidden, nn.Linear(widths[-1], 15))
    optimiser = torch.optim.Adam(probe.parameters(), lr=1e-3)
    rows = TensorDataset(torch.randn(400_000, 32), torch.randint(15, (400_000,)))
    batches = iter(DataLoader(rows, batch_size=32, shuffle=True))

    def run(steps):
        for inputs, labels in islice(batches, steps):
            optimiser.zero_grad()
            nn.functional.cross_entropy(probe(inputs), labels).backward()
            optimiser.step()

    run(50)
    return timed(lambda: run(TIMED_STEPS))[0] / TIMED_STEPS


def activations():
    """Shuffled rows of the default Shuffle-2 model, and the rows of other strings to score on."""
    language = cl.language("shuffle2")
    model = cl.train(language, seed=0)
    strings = language.sample(6000, min_len=50, max_len=50, seed=0)
    with torch.no_grad():
        batches = model.to_tokens(strings).split(500)
        found = [model.run_with_cache(batch, names_filter=HOOK)[1][HOOK] for batch in batches]
    inputs = torch.cat(found).flatten(0, 1)
    depths = torch.cat([language.counters(string)[:, 0] for string in strings])
    order = torch.randperm(ROWS, generator=torch.Generator().manual_seed(0))
    return inputs[order], depths[order], inputs[ROWS:], depths[ROWS:]


def ours(inputs, labels, kind):
    """From nothing, so the whitening is timed too."""
    rows = ProbeData(inputs, labels[:, None]), ProbeData(inputs[:0], labels[:0, None])
    return fit_probes(*rows, kind, 1, "fast", seed=0)


def linear(inputs, depths, test_inputs, test_depths) -> Row:
    ours_s, probes = timed(lambda: ours(inputs, depths, "classify"), repeats=5)
    accuracy = float((predict(probes, test_inputs)[:, 0] == test_depths).double().mean())
    exact = inputs.double().numpy()  # in float32 it meets a singular Hessian, and stops short
    theirs_s, oracle = timed(lambda: careful_classifier().fit(exact, depths.numpy()))
    theirs = oracle.score(test_inputs.numpy(), test_depths.numpy())
    note = "Shuffle-2 depth from the default model's last layer; both sides' whitening is timed."
    work, against = f"A linear probe, {ROWS:,} rows", "`newton-cholesky` on whitened rows"
    return Row(work, against, ours_s, theirs_s, accuracy, theirs, note=note)


def regression(inputs, depths, test_inputs, test_depths) -> Row:
    values = depths.float()
    ours_s, probes = timed(lambda: ours(inputs, values, "regress"), repeats=9)
    theirs_s, oracle = timed(lambda: Ridge().fit(inputs.numpy(), values.numpy()), repeats=9)
    answers = predict(probes, test_inputs)[:, 0].numpy(), oracle.predict(test_inputs.numpy())
    scores = [r2_score(test_depths.numpy(), found) for found in answers]
    note = "The same rows, in float32 for both; accuracy is R²."
    return Row("A regression probe", "`Ridge`", ours_s, theirs_s, *scores, note=note)
