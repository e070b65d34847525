"""What each head writes, against the model's own output projection and norm."""

import pytest
import torch
from stock import HAS_HOOKED_TRANSFORMER, VOCAB, hugging_face_model, ids_of, seeded, stock_model
from transformer_lens.model_bridge.sources import build_bridge_from_module

import counterlens as cl
from counterlens.subjects.binding import bind

TOKENS = ids_of("(()(()))()((")


def written(model, language):
    """By each head of layer 1, as counterlens has it: [row, head, feature]."""
    with bind(cl.Subject(model, vocab=VOCAB, prefix=()), language) as bound:
        layer = bound.backend.attention_layers()[1]
        (z,) = bound.backend.capture(TOKENS, [layer.z_hook])
    return torch.einsum("rhd,hdf->rhf", layer.scaled(z[0]), layer.weights)


def through_norm(parts, norm):
    """An RMS norm multiplies each number by a factor, which the heads' parts then share."""
    whole = parts.sum(1)
    return parts * (norm(whole[None])[0] / whole)[:, None]


@pytest.mark.parametrize("family", ["llama", "gemma2", "olmo2"])
@pytest.mark.parametrize("noise", [0, 0.3])  # without it, the norm's epsilon matters
@torch.no_grad()
def test_a_hugging_face_models_heads_add_up_as_they_enter_the_stream(dyck1, family, noise):
    model = hugging_face_model(family, noise=noise)
    block, mixed = model.model.layers[1], []
    project = block.self_attn.o_proj
    with project.register_forward_pre_hook(lambda _, inputs: mixed.append(inputs[0][0])):
        model(TOKENS)
    parts = project(mixed[0][:, None] * torch.eye(2).repeat_interleave(8, dim=1))
    expected = parts if family == "llama" else through_norm(parts, block.post_attention_layernorm)
    tolerance = 1e-3 * expected.abs().max()
    torch.testing.assert_close(written(model, dyck1), expected, atol=tolerance, rtol=0)


@pytest.mark.skipif(not HAS_HOOKED_TRANSFORMER, reason="TransformerLens 4 has only bridges")
@pytest.mark.parametrize(
    ("config", "norm"),
    [
        ({"use_normalization_before_and_after": True}, "ln1_post"),
        ({"original_architecture": "Olmo2ForCausalLM"}, "ln1"),
    ],
    ids=["gemma2", "olmo2"],
)
@torch.no_grad()
def test_a_hooked_transformers_heads_add_up_as_they_enter_the_stream(dyck1, config, norm):
    model = stock_model(normalization_type="RMS", **config)
    block = model.blocks[1]
    with seeded():
        block.get_submodule(norm).w.uniform_(0.5, 2)
    cache = model.run_with_cache(TOKENS, remove_batch_dim=True)[1]
    parts = torch.einsum("rhd,hdf->rhf", cache["z", 1], block.attn.W_O)
    expected = through_norm(parts, block.get_submodule(norm))
    entering = cache["resid_mid", 1] - cache["resid_pre", 1]
    torch.testing.assert_close(expected.sum(1), entering, atol=1e-4, rtol=0)
    torch.testing.assert_close(written(model, dyck1), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("family", ["gemma2", "olmo2"])
def test_a_scale_that_the_norm_removes_changes_no_share(dyck1, family):
    model, strings = hugging_face_model(family, noise=0.3), dyck1.sample(300, max_len=16)
    subject = cl.Subject(model, vocab=VOCAB)
    before = cl.heads(subject, dyck1, strings).writes
    with torch.no_grad():
        for block in model.model.layers:
            block.self_attn.o_proj.weight *= 30
    assert cl.heads(subject, dyck1, strings).writes.tolist() == pytest.approx([*before], abs=0.01)
    assert before[:2].sum() == pytest.approx(1, abs=0.05)  # the embedding holds no count


@pytest.mark.parametrize(("family", "maskable"), [("gpt2", True), ("opt", False), ("gptj", False)])
def test_masking_is_reported_only_where_it_takes_effect(family, maskable):
    vocab = {"(": 3, ")": 4, "[": 5, "]": 6}
    subject = cl.Subject(hugging_face_model(family), vocab=vocab, task="lm")
    heads = cl.heads(subject, "dyck2", cl.language("dyck2").sample(100, max_len=12))
    assert heads.top_attention.notna().all() and heads.top_mask_drop.notna().any() == maskable


def test_a_bridge_that_never_reaches_its_patterns_is_refused(dyck1):
    model = hugging_face_model("opt", attn_implementation="sdpa")
    bridge = build_bridge_from_module(model, "OPTForCausalLM", hf_config=model.config)
    with pytest.raises(cl.InputError, match=r"never reaches blocks\.0\.attn\.hook_pattern.*eager"):
        cl.heads(cl.Subject(bridge, vocab=VOCAB), dyck1, 50)
