import pytest
import torch
from stock import VOCAB, byte_tokenizer, hook_count, plant_counter, stock_model

import counterlens as cl
from counterlens.subjects.binding import bind
from counterlens.subjects.bound import OUTPUTS

HOOKS = [
    "hook_embed",
    "blocks.0.attn.hook_z",
    "blocks.0.hook_resid_post",
    "blocks.1.hook_resid_pre",
    "blocks.1.attn.hook_z",
    "blocks.2.hook_resid_pre",
    "blocks.2.hook_resid_post",
]


@pytest.mark.parametrize(
    ("config", "prefix", "planted"),
    [
        ({}, (), False),
        ({}, (0, 1), True),
        ({"attn_only": True, "positional_embedding_type": "rotary"}, (0,), False),
        ({"positional_embedding_type": "shortformer"}, (), False),
        ({"attention_dir": "bidirectional"}, (), False),
    ],
)
def test_collect_equals_run_with_cache(dyck1, config, prefix, planted):
    model = stock_model(n_layers=3, **config)
    if planted:
        plant_counter(model, "blocks.1.hook_resid_pre")
    strings = dyck1.sample(12, max_len=10)
    corpus = dyck1.encode(strings)
    order = torch.randperm(len(corpus.symbols), generator=torch.Generator().manual_seed(0))
    with bind(cl.Subject(model, vocab=VOCAB, prefix=prefix), dyck1) as bound:
        found = bound.collect(corpus, bound.hooks(HOOKS[::-1]), order.numpy())
    assert list(found) == HOOKS

    expected = {name: [] for name in HOOKS}
    for string in strings:
        keep = [(n, lambda x, hook, n=n: expected[n].append(x[0, len(prefix) :])) for n in HOOKS]
        with model.hooks(fwd_hooks=keep):
            model(torch.tensor([[*prefix, *map(VOCAB.get, string)]]))
    for name in HOOKS:
        wanted = torch.cat(expected[name]).flatten(1)[order]
        torch.testing.assert_close(found[name], wanted, atol=1e-5, rtol=1e-4)


def test_the_model_is_left_as_found_even_after_an_error(dyck1):
    model = stock_model().train()
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}

    def fail_on_long_strings(activations, hook):
        if activations.shape[1] > 8:
            raise RuntimeError("the user's hook failed")

    model.add_hook("blocks.1.hook_resid_mid", fail_on_long_strings)
    subject = cl.Subject(model, vocab=VOCAB)
    state = torch.get_rng_state()
    cl.probe(subject, dyck1, dyck1.sample(20, max_len=8))
    with pytest.raises(RuntimeError, match="the user's hook failed"):
        cl.probe(subject, dyck1, dyck1.sample(20, max_len=12))
    assert hook_count(model) == 1
    assert model.training
    assert torch.equal(state, torch.get_rng_state())
    assert all(torch.equal(weights[name], now) for name, now in model.state_dict().items())


def test_bfloat16_and_hooks_off_the_residual_stream(dyck1):
    model = stock_model(dtype=torch.bfloat16)
    hooks = ["blocks.0.attn.hook_z", "blocks.0.mlp.hook_post"]
    result = cl.probe(cl.Subject(model, vocab=VOCAB), dyck1, dyck1.sample(600), hooks=hooks)
    assert result.scores.hook.tolist() == hooks
    assert (result.scores.score > result.scores.majority).all()
    assert result.lens(hooks[0])(torch.zeros(3, 5, 2, 8, dtype=torch.bfloat16)).shape == (3, 5)


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        ({}, {}, "no tokenizer"),
        ({"vocab": {"(": 1}}, {}, r"no token for '\)'"),
        ({"vocab": {"(": 1, ")": 1}}, {}, "shares the token id 1"),
        ({"vocab": {"(": 1, ")": 10}}, {}, "token id 10 is outside"),
        (
            {"vocab": VOCAB},
            {"hooks": ["blocks.0.hook_resid_pots"]},
            "did you mean 'blocks.0.hook_resid_post'",
        ),
        ({"vocab": VOCAB}, {"hooks": ["blocks.0.attn.hook_pattern"]}, "one vector a position"),
        ({"vocab": VOCAB}, {"device": "cuda:99"}, "device 'cuda:99' cannot be used"),
        ({"vocab": VOCAB}, {"protocol": "published"}, "padding token"),
        ({"vocab": VOCAB, "readout": "argmax"}, {}, "readout='argmax' must be"),
    ],
)
def test_a_bad_subject_is_refused(dyck1, subject, options, message):
    with pytest.raises(cl.InputError, match=message):
        cl.probe(cl.Subject(stock_model(), **subject), dyck1, dyck1.sample(20), **options)


@pytest.mark.parametrize(
    ("readout", "answer"),
    [
        ("sigmoid", lambda logits: logits[..., [7, 3]].sigmoid() > 0.5),
        (0.02, lambda logits: logits.softmax(-1)[..., [7, 3]] > 0.02),
        (lambda logits: logits[..., :2] > -0.5, lambda logits: logits[..., :2] > -0.5),
    ],
)
def test_readouts(dyck1, readout, answer):
    model = stock_model()
    strings = dyck1.sample(8, max_len=6)
    with bind(cl.Subject(model, vocab=VOCAB, readout=readout), dyck1) as bound:
        found = bound.collect(dyck1.encode(strings), [OUTPUTS])[OUTPUTS] > bound.task.threshold
    expected = [answer(model(torch.tensor([[VOCAB[s] for s in text]])))[0] for text in strings]
    assert found.tolist() == torch.cat(expected).tolist()


def test_a_readout_is_never_guessed_from_a_shape(dyck1):
    with pytest.raises(cl.InputError, match="readout="):
        cl.evaluate(cl.Subject(stock_model(d_vocab_out=2), vocab=VOCAB), dyck1, ["()"])


@pytest.mark.slow
def test_a_pretrained_model_gets_one_token_a_bracket(dyck1):
    model = cl.Subject("distilbert/distilgpt2")
    with bind(model, dyck1) as bound:
        tokens, _ = bound.tokens(dyck1.encode(["(())"]))
    assert tokens.tolist() == [[50256, 7, 7, 8, 8]]
    scores = cl.probe(model, dyck1, dyck1.sample(30, max_len=10), kinds="regress").scores
    assert len(scores) == 13
    assert scores[["score", "untrained"]].notna().all(axis=None)


def test_an_edit_that_would_miss_the_stream_is_refused(dyck1):
    subject = cl.Subject(stock_model(), vocab=VOCAB)
    if not hasattr(subject.model, "original_model"):
        pytest.skip("only a bridge's hook_resid_mid is off the stream")
    with pytest.raises(cl.InputError, match=r"edit blocks\.0\.hook_attn_out"):
        cl.edit(subject, dyck1, dyck1.sample(50), hook="blocks.0.hook_resid_mid")


@pytest.mark.parametrize("prepends", [True, False])
def test_a_subject_gets_the_bos_that_the_bare_model_would(dyck1, prepends):
    model = stock_model(d_vocab=300)
    model.tokenizer = byte_tokenizer(["(())"] * 5)
    model.cfg.default_prepend_bos = prepends
    for given in (model, cl.Subject(model, readout="softmax")):
        with bind(given, dyck1) as bound:
            tokens, _ = bound.tokens(dyck1.encode(["(())"]))
        assert model.tokenizer.convert_ids_to_tokens(tokens[0]) == ["<s>"] * prepends + [*"(())"]
