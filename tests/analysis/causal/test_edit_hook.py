"""`edit`'s function under a key-value cache: the logits of a whole run, or a refusal."""

import pytest
import torch
from stock import BOS, HAS_HOOKED_TRANSFORMER, VOCAB, hugging_face_model, ids_of, stock_model
from transformer_lens.model_bridge.sources import build_bridge_from_module

import counterlens as cl

STRING = "(()(()))()"
TOKENS = ids_of(STRING, [BOS])
HOOK = "blocks.0.hook_resid_post"
EDITS = [
    {"by": 30},
    {"by": 30, "position": 5},
    {"method": "erase", "on": STRING},
    {"method": "swap", "on": STRING, "donor": "((((()))))"},
]
needs_hooked = pytest.mark.skipif(not HAS_HOOKED_TRANSFORMER, reason="4.x has only bridges")


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def fitted(model, hook=HOOK, **options):
    subject = cl.Subject(model, vocab=VOCAB, prefix=BOS)
    return cl.edit(
        subject, "dyck1", cl.language("dyck1").sample(300, max_len=16), hook=hook, **options
    )


def bridge_of(model):
    return build_bridge_from_module(model, type(model).__name__, hf_config=model.config).eval()


def on_first_layer(model, function):
    (layers,) = (part for part in model.modules() if isinstance(part, torch.nn.ModuleList))
    return layers[0].register_forward_hook(lambda _module, _inputs, output: function(output))


def assert_same_and_edited(stepwise, whole, clean):
    torch.testing.assert_close(stepwise, whole, atol=1e-4, rtol=1e-4)
    assert (whole - clean).abs().max() > 1e-3


@needs_hooked
@pytest.mark.parametrize("options", EDITS)
def test_a_hooked_transformers_cache(options):
    from transformer_lens import TransformerLensKeyValueCache

    model = stock_model()
    cache = TransformerLensKeyValueCache.init_cache(model.cfg, "cpu", 1)

    def step(tokens):
        return model(tokens, past_kv_cache=cache, attention_mask=torch.ones_like(tokens))

    with model.hooks([(HOOK, fitted(model, **options))]):
        whole = model(TOKENS)
        steps = [step(part) for part in TOKENS[:, :6].split([3, 1, 2], 1)]
        cache.freeze()
        steps.append(step(TOKENS[:, 6:]))
    assert_same_and_edited(torch.cat(steps, 1), whole, model(TOKENS))


@pytest.mark.parametrize("options", EDITS)
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_hugging_face_cache(family, options):
    from transformers import DynamicCache

    model = hugging_face_model(family)
    cache = DynamicCache(config=model.config)
    with on_first_layer(model, fitted(model, **options)):
        whole = model(TOKENS).logits
        steps = [model(part, past_key_values=cache) for part in TOKENS.split([3, 1, 1, 4, 2], 1)]
    assert_same_and_edited(torch.cat([s.logits for s in steps], 1), whole, model(TOKENS).logits)


@pytest.mark.parametrize("cached", [True, False])
@pytest.mark.parametrize("make", [stock_model, lambda: bridge_of(hugging_face_model())])
@pytest.mark.parametrize("hook", ["blocks.0.attn.hook_z", "blocks.1.hook_attn_out"])
def test_generate_edits_a_token_that_is_still_to_come(make, cached, hook):
    model, added = make(), []
    function = fitted(model, hook, position=5, by=30)

    def noting(activations, hook):
        edited = function(activations)
        added.append((edited - activations)[0])
        return edited

    with model.hooks([(hook, noting)]):
        how = {"do_sample": False, "stop_at_eos": False, "verbose": False}
        model(model.generate(TOKENS[:, :3], 7, use_past_kv_cache=cached, **how))
    *steps, whole = added
    assert whole.flatten(1).any(1).nonzero().tolist() == [[6]]
    torch.testing.assert_close(torch.stack([step[-1] for step in steps]), whole[2:-1])


def test_hugging_faces_generate():
    model = hugging_face_model()
    with on_first_layer(model, fitted(model, position=5, by=30)):
        how = {"min_new_tokens": 7, "output_logits": True, "return_dict_in_generate": True}
        generated = model.generate(TOKENS[:, :3], max_new_tokens=7, **how)
        whole = model(generated.sequences).logits[:, 2:-1]
    clean = model(generated.sequences).logits[:, 2:-1]
    assert_same_and_edited(torch.stack(generated.logits, 1), whole, clean)


def test_a_cache_that_hides_its_length_is_refused():
    model = hugging_face_model("mamba")
    with on_first_layer(model, fitted(model, by=30)):
        first = model(TOKENS[:, :6], use_cache=True)
        with pytest.raises(cl.InputError, match="run the whole string"):
            model(TOKENS[:, 6:7], cache_params=first.cache_params)


def test_a_cache_of_a_users_own_is_refused():
    with pytest.raises(cl.InputError, match="was run on 0 tokens; under a cache"):
        fitted(stock_model())(torch.zeros(1, 1, 16))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"position": 5}, "starts at position 5, and was run on 4 tokens"),
        ({"method": "erase", "on": STRING}, "made for a string of 10 tokens, and was run on 4"),
        ({"method": "erase", "on": "()"}, "made for a string of 2 tokens, and was run on 4"),
    ],
)
def test_a_whole_run_on_another_length_is_refused(options, message):
    for model in (stock_model(), bridge_of(hugging_face_model())):
        with pytest.raises(cl.InputError, match=message):
            model.run_with_hooks(TOKENS[:, :5], fwd_hooks=[(HOOK, fitted(model, **options))])
    model = hugging_face_model()
    function = fitted(model, **options)
    with on_first_layer(model, function), pytest.raises(cl.InputError, match=message):
        model(TOKENS[:, :5])


def test_padding_on_the_left_is_refused():
    model, mask = hugging_face_model(), torch.ones_like(TOKENS)
    mask[:, 0] = 0
    with on_first_layer(model, fitted(model)), pytest.raises(cl.InputError, match="on the left"):
        model(TOKENS, attention_mask=mask)


def test_only_the_position_asked_for_changes_in_each_string_of_a_batch():
    function, activations = fitted(stock_model(), position=5), torch.zeros(3, 9, 16)
    assert function(activations).any(-1).nonzero().tolist() == [[0, 6], [1, 6], [2, 6]]
    assert not activations.any()
