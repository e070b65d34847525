"""Every shortcut gives the logits of a plain `run_with_hooks` on the whole string."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from stock import stock_model

from counterlens.models.architecture import initial_weights
from counterlens.models.assemble import assemble
from counterlens.subjects.card import Architecture
from counterlens.subjects.resume import Resumer
from counterlens.subjects.subject import Subject, bind

HOOKS = [
    "hook_embed",
    "blocks.0.hook_resid_pre",
    "blocks.0.attn.hook_q",
    "blocks.0.attn.hook_k",
    "blocks.0.attn.hook_v",
    "blocks.0.attn.hook_z",
    "blocks.0.hook_attn_out",
    "blocks.0.hook_resid_mid",
    "blocks.0.mlp.hook_post",
    "blocks.0.hook_resid_post",
    "blocks.1.hook_resid_mid",
    "blocks.1.hook_mlp_out",
    "blocks.1.hook_resid_post",
]


def random_model(language, **changes):
    sizes = {"symbols": 4, "outputs": 4, "layers": 2, "heads": 2, "width": 8, "head_width": 4}
    style = {"mlp_width": 12, "context": 16, "positions": "learned", "norm": "pre", "bos": False}
    architecture = Architecture(**sizes, **style | changes)
    generator = torch.Generator().manual_seed(0)
    weights = {
        name: value + 0.3 * torch.randn(value.shape, generator=generator) * ("attn.W" in name)
        for name, value in initial_weights(architecture, 0).items()
    }
    return assemble(language, "next", "trained", architecture, weights, trained_on=None)


def plain(reader, corpus, hook, string, deltas):
    rows = corpus.rows_of(np.array([string]))

    def add(values, hook):
        values = values.clone()
        ours = values[0, reader.offset :]
        ours.copy_(ours + deltas[rows].view(ours.shape))
        return values

    # Before a norm, adding to the stream is adding to attention's output, on any kind of model.
    if reader.card is None or reader.card.architecture.norm != "post":
        hook = hook.replace("resid_mid", "attn_out")
    tokens = reader.tokens(corpus.symbols[rows][None])
    return reader.model.run_with_hooks(tokens, fwd_hooks=[(hook, add)])[0, reader.offset :].float()


def check_every_hook(model, language, tolerance=1e-4):
    """Returns the hooks at which a lone token was enough."""
    corpus = language.encode(["([)]", "()", "[[()]]()", "[]"])
    rows = np.array([5, 0, 13, 3, 9, 9])
    generator = torch.Generator().manual_seed(1)
    with bind(model, language) as reader:
        reader = replace(reader, decoder=lambda logits: logits.float())
        resumer = Resumer(reader, corpus, HOOKS)
        for hook in HOOKS:
            shape = (2, len(corpus.symbols), math.prod(reader.shape_of(hook)))
            deltas = torch.randn(shape, generator=generator)
            for edit, found in zip(deltas, resumer.everywhere(hook, deltas), strict=True):
                expected = torch.cat([plain(reader, corpus, hook, s, edit) for s in range(4)])
                np.testing.assert_allclose(found, expected, atol=tolerance, err_msg=hook)
            for row, found in zip(rows, resumer.at_rows(hook, rows, edit[rows]), strict=True):
                only = edit * (torch.arange(len(edit)) == row)[:, None]
                whole = plain(reader, corpus, hook, corpus.owners[row], only)
                expected = whole[corpus.positions[row]]
                np.testing.assert_allclose(found, expected, atol=tolerance, err_msg=hook)
        return [hook for hook in HOOKS if resumer._runs_alone(hook)]


@pytest.mark.parametrize("changes", [{}, {"bos": True}, {"norm": "post"}, {"norm": "none"}])
def test_lone_tokens_give_the_whole_runs_logits(shuffle2, changes):
    assert check_every_hook(random_model(shuffle2, **changes), shuffle2) == HOOKS[1:]


def test_rotary_attention_runs_on_prefixes(shuffle2):
    model = random_model(shuffle2, positions="rotary", bos=True)
    alone = check_every_hook(model, shuffle2)
    assert alone == ["blocks.1.hook_resid_mid", "blocks.1.hook_resid_post"]


def test_a_stock_model_with_its_own_attention_scale(shuffle2):
    model = stock_model(d_vocab=4, attn_scale=0.5)
    vocab = {symbol: index for index, symbol in enumerate(shuffle2.alphabet)}
    alone = check_every_hook(Subject(model, vocab=vocab, readout="sigmoid"), shuffle2)
    assert "blocks.0.hook_resid_post" not in alone


def test_bfloat16(shuffle2):
    check_every_hook(random_model(shuffle2).to(torch.bfloat16), shuffle2, tolerance=0.1)


def test_a_users_hook_sees_whole_prefixes_and_survives(shuffle2):
    model = random_model(shuffle2)
    model.add_hook("blocks.1.hook_resid_pre", lambda values, hook: values.cumsum(1))
    tokens = model.to_tokens("([)]")
    before = model(tokens)
    assert check_every_hook(model, shuffle2) == []
    assert torch.equal(model(tokens), before)
