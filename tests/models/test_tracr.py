import itertools

import numpy as np
import pytest
import torch

import counterlens as cl
from counterlens.models.assemble import assemble
from counterlens.models.tracr import MAX_EXACT_LEN

T, P, F = range(3)


def balances(symbols, pairs):
    steps = [1 * (symbols == 2 * pair) - 1 * (symbols == 2 * pair + 1) for pair in range(pairs)]
    return np.stack(steps, axis=-1).cumsum(axis=1)


def statuses(balance):
    broken = np.maximum.accumulate((balance < 0).any(axis=-1), axis=1)
    return np.where(broken, F, np.where(balance.any(axis=-1), P, T))


def with_bos(symbols, pairs):
    return torch.from_numpy(np.insert(symbols, 0, 2 * pairs + 1, axis=1))


def hard_strings(length, pairs):
    """Every sixth height of mountain, walks of every drift, and a late single mistake."""
    rng = np.random.default_rng(0)
    heights = [*range(0, length, max(length // 6, 1)), length // 2, length]
    mountains = [[0] * height + [1] * (length - height) for height in heights]
    walks = [
        2 * rng.integers(pairs, size=length) + (rng.random(length) > drift)
        for drift in np.linspace(0.4, 0.9, 8)
    ]
    flat = [0, 1] * length
    return np.array([*mountains, *walks, [*flat[: length - 2], 1, 1], [1, *flat[: length - 1]]])


def assert_exact(model, symbols, pairs):
    sites = cl.counter_sites(model)
    with torch.no_grad():
        logits, cache = model.run_with_cache(with_bos(symbols, pairs), names_filter=[*sites.hook])
    balance = balances(symbols, pairs)
    np.testing.assert_array_equal(logits[:, 1:].argmax(-1), statuses(balance))
    assert len(sites) == 3 * pairs
    for site in sites.itertuples():
        depth = balance[..., site.counter, None]
        expected = {
            "counts": (symbols[..., None] == 2 * site.counter + np.arange(2)).cumsum(axis=1),
            "scalar": depth,
            "one_hot": depth == np.arange(len(site.coordinates)),
        }[site.form]
        np.testing.assert_allclose(cache[site.hook][:, 1:, site.coordinates], expected, atol=0.02)


def test_exact_on_every_dyck1_string_up_to_length_10(tracr_dyck1):
    assert_exact(tracr_dyck1, np.array([*itertools.product(range(2), repeat=10)]), pairs=1)


@pytest.mark.parametrize(
    ("pairs", "max_len"),
    [
        (1, 100),
        (3, 12),
        pytest.param(2, 127, marks=pytest.mark.slow),
        pytest.param(1, MAX_EXACT_LEN, marks=pytest.mark.slow),
    ],
)
def test_exact_on_long_and_deep_strings(pairs, max_len):
    model = cl.compile_tracr(cl.language(f"shuffle{pairs}"), max_len=max_len)
    assert_exact(model, hard_strings(max_len, pairs), pairs)


def test_next_allows_what_may_follow_and_nothing_once_illegal(tracr_shuffle2_next):
    symbols = np.array([*itertools.product(range(4), repeat=5)])
    balance = balances(symbols, 2)
    allowed = np.stack([np.ones_like(balance), balance], axis=-1).reshape(-1, 5, 4) > 0
    with torch.no_grad():
        logits = tracr_shuffle2_next(with_bos(symbols, 2))[:, 1:]
    np.testing.assert_array_equal(logits > 0, allowed & (statuses(balance) != F)[..., None])
    assert logits.abs().min() > 0.99


def test_the_stream_is_tracrs_own_and_every_build_is_the_same(tracr_shuffle2_next, shuffle2):
    from counterlens.models import tracr_program, tracr_weights

    pairs, symbols = [(0, 1), (2, 3)], hard_strings(50, 2)[-4]
    compiled = tracr_program.compile_program(pairs, 50)
    theirs = compiled.apply(["compiler_bos", *map(tracr_program.token, symbols)])
    tokens = with_bos(symbols[None], 2)
    _, cache = tracr_shuffle2_next.run_with_cache(tokens)
    layers = range(tracr_shuffle2_next.cfg.n_layers)
    hooks = [f"blocks.{layer}.hook_resid_{stage}" for layer in layers for stage in ("mid", "post")]
    np.testing.assert_array_equal(cache["blocks.0.hook_resid_pre"], theirs.input_embeddings)
    for hook, residual in zip(hooks, theirs.residuals, strict=True):
        np.testing.assert_allclose(cache[hook], residual, atol=1e-3)

    converted = tracr_weights.convert(compiled, pairs, "status", 50)
    status = assemble(shuffle2, "status", "tracr", *converted, trained_on=None)
    assert ["TPF"[i] for i in status(tokens)[0, 1:].argmax(-1)] == theirs.decoded[1:]


def test_a_site_is_empty_before_its_hook(tracr_dyck1):
    _, cache = tracr_dyck1.run_with_cache("((()")
    for site in cl.counter_sites(tracr_dyck1).itertuples():
        assert not cache[site.hook.replace("post", "mid")][..., site.coordinates].any()


def test_a_users_own_symbols_in_any_order(tmp_path):
    (tmp_path / "blocks.toml").write_text(
        'name = "blocks"\nalphabet = ["end", "begin"]\ncounters = ["n"]\n'
        'accept = [{ zero = ["n"] }]\nrule = [{ read = "begin", add = { n = 1 } },'
        '{ read = "end", nonzero = ["n"], add = { n = -1 } }]'
    )
    language = cl.language(tmp_path / "blocks.toml")
    model = cl.compile_tracr(language, max_len=6, task="next")
    string = "begin begin end end end begin"
    assert torch.equal(model(string)[0, 1:] > 0, language.next_tokens(string))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("anbn", {}, "cannot express anbn.*2 states"),
        ("dyck1", {"max_len": MAX_EXACT_LEN + 1}, "exact up to"),
        ("dyck1", {"max_len": 0}, "max_len"),
        ("dyck1", {"task": "depth"}, "task"),
        ("shuffle8", {"max_len": 200}, "up to max_len=128"),
        ("shuffle17", {"max_len": 4}, "the limit is 16"),
    ],
)
def test_refusals(name, options, message):
    with pytest.raises(cl.InputError, match=message):
        cl.compile_tracr(cl.language(name), **options)


def test_only_a_compiled_model_has_sites(trained_dyck1):
    with pytest.raises(cl.InputError, match="compile_tracr"):
        cl.counter_sites(trained_dyck1)
