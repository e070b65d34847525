import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
from stock import stock_model

from counterlens.models.architecture import initial_weights
from counterlens.subjects.backend import versions
from counterlens.subjects.backend.choice import backend_for
from counterlens.subjects.card import Architecture

TOKENS = torch.tensor([[3, 0, 0, 1, 0, 1, 1], [3, 1, 0, 0, 0, 1, 2]])
SETTINGS = [("pre", "sinusoidal"), ("post", "learned"), ("none", "none"), ("post", "rotary")]


def made(norm="pre", positions="learned", alphabet=("(", ")"), bos=False):
    sizes = {"outputs": 3, "layers": 2, "heads": 2, "width": 6, "head_width": 4, "mlp_width": 5}
    architecture = Architecture(
        **sizes, symbols=len(alphabet), context=12, positions=positions, norm=norm, bos=bos
    )
    generator = torch.Generator().manual_seed(1)
    weights = {
        name: weight + 0.3 * torch.randn(weight.shape, generator=generator)
        for name, weight in initial_weights(architecture, 0).items()
    }
    return versions.build(architecture, weights, alphabet), weights


def by_hand(w, norm, positions):
    """The logits and the residual stream, with no TransformerLens."""

    def normed(x, name, when):
        return F.layer_norm(x, (6,), w[f"{name}.w"], w[f"{name}.b"]) if norm == when else x

    def turned(x):
        angles = torch.arange(7)[:, None] * torch.tensor([1, 0.01])
        pairs = torch.view_as_complex(x.unflatten(-1, (2, 2)).contiguous())
        return torch.view_as_real(pairs * torch.exp(1j * angles)).flatten(-2)

    stream = {}
    x = w["embed.W_E"][TOKENS] + (0 if positions == "rotary" else w["pos_embed.W_pos"][:7])
    for b in ("blocks.0", "blocks.1"):
        stream[f"{b}.hook_resid_pre"] = x
        y = normed(x, f"{b}.ln1", "pre")[:, None]
        q, k, v = (y @ w[f"{b}.attn.W_{p}"] + w[f"{b}.attn.b_{p}"][:, None] for p in "QKV")
        q, k = (turned(q), turned(k)) if positions == "rotary" else (q, k)
        z = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        stream[f"{b}.attn.hook_z"] = z.transpose(1, 2)
        x = x + (z @ w[f"{b}.attn.W_O"]).sum(1) + w[f"{b}.attn.b_O"]
        x = stream[f"{b}.hook_resid_mid"] = normed(x, f"{b}.ln1", "post")
        hidden = normed(x, f"{b}.ln2", "pre") @ w[f"{b}.mlp.W_in"] + w[f"{b}.mlp.b_in"]
        x = x + hidden.relu() @ w[f"{b}.mlp.W_out"] + w[f"{b}.mlp.b_out"]
        x = stream[f"{b}.hook_resid_post"] = normed(x, f"{b}.ln2", "post")
    return normed(x, "ln_final", "pre") @ w["unembed.W_U"] + w["unembed.b_U"], stream


def users_model(**changes):
    return stock_model(d_vocab=4, act_fn="gelu", **changes)


@torch.no_grad()
def fresh_twin(model, seed):
    return backend_for(model, None).twin_sources()[0].make(seed)


@pytest.mark.parametrize(("norm", "positions"), SETTINGS)
def test_a_built_model_computes_its_architecture(norm, positions):
    model, weights = made(norm, positions)
    expected, stream = by_hand(weights, norm, positions)
    logits, cache = model.run_with_cache(TOKENS)
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=1e-4)
    for hook, activations in stream.items():
        torch.testing.assert_close(cache[hook], activations, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(versions.weights_of(model), weights, atol=0, rtol=0)
    assert torch.equal(model.blocks[1].attn.W_O, weights["blocks.1.attn.W_O"])


@pytest.mark.parametrize("norm", ["pre", "post", "none"])
@pytest.mark.parametrize("stage", ["pre", "mid", "post"])
def test_a_residual_hook_carries_the_whole_stream(norm, stage):
    model, _ = made(norm)
    hook = f"blocks.0.hook_resid_{stage}"
    swapped = model.run_with_hooks(TOKENS, fwd_hooks=[(hook, lambda x, hook: x.flip(0))])
    torch.testing.assert_close(swapped, model(TOKENS).flip(0))


@pytest.mark.parametrize("stage", ["mid", "post"])
def test_an_edit_reaches_the_whole_stream_of_anyones_model(stage):
    for model in (users_model(), made("post")[0]):
        edit = f"blocks.0.hook_resid_{stage}", lambda x: x.flip(0)
        swapped = backend_for(model, None).run(TOKENS, [edit])
        torch.testing.assert_close(swapped, model(TOKENS).flip(0))


def test_building_is_silent_and_leaves_the_random_state_alone():
    made()  # the first call imports TransformerLens
    state = torch.get_rng_state()
    with warnings.catch_warnings(action="error"):
        fresh_twin(made("post")[0], seed=3)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("alphabet", "text", "bos", "ids"),
    [
        (("(", ")"), "(( ))", False, [0, 0, 1, 1]),
        (("<", "|", ">"), "<|>", True, [4, 0, 1, 2]),
        (("if", "i", "end-if"), "if i  end-if", False, [0, 1, 2]),
        (("if", "i", "end-if"), "i if", True, [4, 1, 0]),
    ],
)
def test_each_symbol_is_one_token(alphabet, text, bos, ids):
    model, _ = made(alphabet=alphabet, bos=bos)
    assert model.to_tokens(text).tolist() == [ids]
    assert torch.equal(model(text), model(torch.tensor([ids])))


def test_an_unknown_symbol_is_not_tokenised():
    with pytest.raises(Exception, match="vocabulary"):
        made()[0].to_tokens("(x)")


def test_a_deep_copy_shares_no_weights():
    model, _ = made("post")
    expected, duplicate = model(TOKENS), copy.deepcopy(model)
    with torch.no_grad():
        for weight in model.parameters():
            weight.zero_()
    assert torch.equal(duplicate(TOKENS), expected)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"attn_only": True},
        {"positional_embedding_type": "rotary"},
        {"normalization_type": "RMS"},
    ],
)
def test_a_twin_takes_no_weight_and_no_hook(changes):
    model = users_model(**changes)
    newborn = fresh_twin(model, seed=0)(TOKENS)
    model.requires_grad_(False)
    for weight in model.parameters():
        weight.requires_grad_(False).add_(100)
    calls = []
    model.add_hook("blocks.0.hook_resid_post", lambda x, hook: calls.append(x), is_permanent=True)
    model.embed.register_forward_hook(lambda *_: calls.append(None))

    assert torch.equal(fresh_twin(model, seed=0)(TOKENS), newborn)
    assert not torch.equal(fresh_twin(model, seed=1)(TOKENS), newborn)
    assert not torch.allclose(newborn[0], newborn[1])
    assert not calls
    model(TOKENS)
    assert len(calls) == 2
    assert all(weight.min() > 50 for weight in model.parameters())


def test_a_twin_keeps_the_dtype():
    twin = fresh_twin(users_model().to(torch.bfloat16), seed=0)
    assert twin(TOKENS).dtype == torch.bfloat16


@pytest.mark.parametrize(("positions", "kept"), [("sinusoidal", True), ("learned", False)])
def test_a_twin_keeps_frozen_positions_and_post_norm_blocks(positions, kept):
    model, weights = made("post", positions)
    twin = fresh_twin(model, seed=0)
    assert torch.equal(twin.W_pos, weights["pos_embed.W_pos"]) == kept
    stream = twin.run_with_cache(TOKENS)[1]["blocks.0.hook_resid_post"]
    assert (stream.std(-1, correction=0) - 1).abs().max() < 1e-2
