"""Shared activations equal those of plain runs, whatever was asked for before or has room."""

import numpy as np
import pytest
import torch
from stock import VOCAB, stock_model

import counterlens as cl
from counterlens.subjects import recording
from counterlens.subjects.binding import bind

HOOKS = ["blocks.0.hook_resid_mid", "blocks.1.mlp.hook_post", "blocks.1.hook_resid_post"]


@pytest.mark.parametrize("direction", ["causal", "bidirectional"])
@pytest.mark.parametrize("memory", [10**8, 3000])
def test_any_order_of_requests_gives_each_rows_own_activations(
    dyck1, monkeypatch, direction, memory
):
    monkeypatch.setattr(recording, "_HELD_NUMBERS", memory)
    model, strings = stock_model(attention_dir=direction), dyck1.sample(40, max_len=12)
    caches = [model.run_with_cache(torch.tensor([[VOCAB[s] for s in text]]))[1] for text in strings]
    expected = {hook: torch.cat([cache[hook][0] for cache in caches]) for hook in HOOKS}
    rng, corpus = np.random.default_rng(0), dyck1.encode(strings)
    with bind(cl.Subject(model, vocab=VOCAB), dyck1) as bound:
        shared = recording.Recording(bound, corpus)
        for _ in range(12):
            rows = rng.integers(len(corpus.symbols), size=rng.integers(1, 120))
            for hook, values in shared.at(rows, [hook for hook in HOOKS if rng.random() < 0.7]):
                torch.testing.assert_close(values, expected[hook][rows], atol=1e-5, rtol=1e-4)


def test_a_causal_model_is_not_run_on_a_string_that_begins_another(dyck1):
    model, run = stock_model(), []
    with bind(cl.Subject(model, vocab=VOCAB), dyck1) as bound:
        model.add_hook("hook_embed", lambda embedded, hook: run.append(embedded.shape[:2]))
        shared = recording.Recording(bound, dyck1.encode(["()", "()()", "()()(())"]))
        for _ in range(2):
            shared.one(np.arange(14), HOOKS[0])
    assert run == [(1, 8)]
