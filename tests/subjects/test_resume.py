"""Every shortcut gives the logits of a plain `run_with_hooks` on the whole string."""

import numpy as np
import pytest
import torch
from stock import stock_model

from counterlens.models.architecture import initial_weights
from counterlens.models.assemble import assemble
from counterlens.subjects.backend.resume import Resumed, rerun_for
from counterlens.subjects.binding import bind
from counterlens.subjects.card import Architecture
from counterlens.subjects.subject import Subject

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


def plain(bound, tokens, hook, deltas):
    # Before a norm, adding to the stream is adding to attention's output, on any kind of model.
    if bound.card is None or bound.card.architecture.norm != "post":
        hook = hook.replace("resid_mid", "attn_out")

    def add(values, hook):
        return (values + deltas[: len(tokens)].view(values.shape)).to(values.dtype)

    return bound.backend.module.run_with_hooks(tokens[None], fwd_hooks=[(hook, add)])[0].float()


def check_every_hook(model, language, tolerance=1e-4, hooks=HOOKS):
    """Returns the hooks at which a lone token was enough."""
    corpus = language.encode(["([)]", "()", "[[()]]()", "[]"])
    strings, places = np.array([1, 0, 2, 0, 2, 2]), np.array([1, 0, 7, 3, 3, 3])
    generator = torch.Generator().manual_seed(1)
    with bind(model, language) as bound:
        tokens, lengths = bound.tokens(corpus)
        whole = [row[:length] for row, length in zip(tokens, lengths, strict=True)]
        rerun = rerun_for(bound.backend, tokens, lengths, hooks)
        for hook in hooks:
            shape = (len(strings), tokens.shape[1], bound.width(hook))
            deltas = torch.randn(shape, generator=generator)
            everywhere = in_order(rerun.everywhere(hook, strings, deltas))
            at_places = deltas[np.arange(len(places)), places]
            alone = in_order(rerun.at_tokens(hook, strings, places, at_places))
            assert len(everywhere) == len(alone) == len(strings)
            for run, (string, place) in enumerate(zip(strings, places, strict=True)):
                expected = plain(bound, whole[string], hook, deltas[run])
                found = everywhere[run][: len(expected)]
                np.testing.assert_allclose(found, expected, atol=tolerance, err_msg=hook)
                only = deltas[run] * (torch.arange(shape[1]) == place)[:, None]
                expected = plain(bound, whole[string], hook, only)[place]
                np.testing.assert_allclose(alone[run][0], expected, atol=tolerance, err_msg=hook)
        return [hook for hook in hooks if isinstance(rerun, Resumed) and rerun._runs_alone(hook)]


def in_order(batches):
    found = {i: row.float() for at, rows in batches for i, row in zip(at, rows, strict=True)}
    return [found[index] for index in sorted(found)]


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
