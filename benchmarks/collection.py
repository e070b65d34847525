"""Collecting one hook's activations, against `run_with_cache` on padded batches.

Most of the gain is in the layers that are not run, so it is measured at three depths.
"""

import warnings

import torch
from harness import Row, timed

import counterlens as cl
from counterlens.subjects.collect import collect
from counterlens.subjects.subject import bind

BATCHES = (32, 256)  # the faster of these is the baseline


def measure():
    language = cl.language("shuffle2")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.ShortfallWarning)  # its weights do not matter here
        deep = cl.train(language, layers=4, width=256, steps=1)
    cases = (
        ("the default model's last", cl.train(language), "blocks.0.hook_resid_post", 10_000),
        ("after attention 1 of 4, width 256", deep, "blocks.0.hook_resid_mid", 1000),
        ("Tracr's counts", cl.compile_tracr(language), "blocks.0.hook_resid_post", 1000),
    )
    return [compare(language, *case) for case in cases]


def compare(language, name, model, hook, count):
    strings = language.sample(count)
    tokens = model.to_tokens(strings)
    lengths = torch.tensor([len(string) for string in strings])
    longest = int(lengths.max())
    real = torch.arange(longest) < lengths[:, None]

    def ours():
        with bind(model, language) as reader:
            return dict(collect(reader, language.encode(strings), [hook]))[hook]

    @torch.no_grad()
    def theirs(batch):
        found = torch.cat([model.run_with_cache(some)[1][hook] for some in tokens.split(batch)])
        return found[:, -longest:][real]

    ours_s, found = timed(ours, repeats=5)
    theirs_s, expected = min(
        (timed(lambda batch=batch: theirs(batch), repeats=2) for batch in BATCHES),
        key=lambda measured: measured[0],
    )
    torch.testing.assert_close(found, expected, atol=1e-2, rtol=1e-4)
    note = f"{count:,} strings; the activations are equal; the faster of batch sizes {BATCHES}."
    against = "run_with_cache on padded batches"
    return Row(
        f"Collecting one hook: {name}", against, ours_s, theirs_s, floor=15, goal=30, note=note
    )
