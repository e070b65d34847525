"""Collecting one hook's activations, against `run_with_cache` on padded batches."""

import torch
from harness import Row, timed

import counterlens as cl
from counterlens.subjects.collect import collect
from counterlens.subjects.subject import bind

BATCH = 32  # the paper's


def measure():
    language = cl.language("shuffle2")
    model, strings = cl.train(language), language.sample(10_000)
    hook = "blocks.0.hook_resid_post"
    corpus = language.encode(strings)
    tokens = model.to_tokens(strings)
    real = torch.arange(tokens.shape[1]) < torch.from_numpy(corpus.lengths)[:, None]

    def ours():
        with bind(model, language) as reader:
            return dict(collect(reader, language.encode(strings), [hook]))[hook]

    @torch.no_grad()
    def theirs(batch):
        return torch.cat([model.run_with_cache(some)[1][hook] for some in tokens.split(batch)])[
            real
        ]

    ours_s, found = timed(ours, repeats=5)
    theirs_s, expected = timed(lambda: theirs(BATCH), repeats=3)
    larger_s = {batch: timed(lambda batch=batch: theirs(batch))[0] for batch in (256, 2048)}
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)
    others = ", ".join(f"{s / ours_s:.1f}x against batches of {b}" for b, s in larger_s.items())
    return [
        Row(
            "Collecting one hook's activations",
            f"run_with_cache on padded batches of {BATCH}",
            ours_s,
            theirs_s,
            floor=15,
            goal=30,
            note=f"The activations are equal. {others}.",
        )
    ]
