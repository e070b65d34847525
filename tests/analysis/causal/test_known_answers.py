"""Verdicts on models whose use of the counter is known by construction."""

import pytest
import torch

import counterlens as cl
from counterlens.models.architecture import initial_weights
from counterlens.models.assemble import assemble
from counterlens.subjects.card import Architecture

EMBEDDING, MIDDLE, LAST = (f"blocks.0.hook_resid_{stage}" for stage in ("pre", "mid", "post"))


def planted(language, held, *, read=True):
    """A model into whose stream a hook writes `held(depths, positions)`. Its feed-forward layer
    allows closing where that is above a half or, unless `read`, a later hook answers alone."""
    symbols, pairs = len(language.alphabet), language.n_counters
    sizes = {"symbols": symbols, "outputs": symbols, "layers": 1, "heads": 1, "head_width": 2}
    style = {"width": 12, "mlp_width": 4, "context": 24, "positions": "none", "norm": "none"}
    architecture = Architecture(**sizes, **style, bos=False)
    weights = {name: 0 * value for name, value in initial_weights(architecture, 0).items()}
    weights["embed.W_E"][:symbols, :symbols] = torch.eye(symbols)
    weights["unembed.b_U"][:] = torch.tensor([1, -0.5] * pairs)
    for pair in range(pairs):
        weights["blocks.0.mlp.W_in"][4 + pair, pair] = float(read)
        weights["blocks.0.mlp.W_out"][pair, 8 + pair] = 1
        weights["unembed.W_U"][8 + pair, 2 * pair + 1] = 1
    model = assemble(language, "next", "trained", architecture, weights, trained_on=None)

    def writing(first, function):
        def write(stream, hook):
            depths = (stream[..., 0:symbols:2] - stream[..., 1:symbols:2]).cumsum(1)
            stream = stream.clone()
            positions = torch.arange(1, stream.shape[1] + 1)[:, None]
            stream[..., first : first + pairs] = function(depths, positions)
            return stream

        return write

    model.add_hook(MIDDLE, writing(4, held))
    if not read:
        model.add_hook(LAST, writing(8, lambda depths, _: depths > 0.5))
    return model


def effects_of(model, language):
    strings = language.sample(1500, max_len=24, seed=0)
    assert cl.evaluate(model, language, strings[:200])["correct"].all()
    effects = cl.intervene(model, language, strings, counters=[0])
    return effects.set_index(["hook", "target", "method"]).sort_index(), strings


@pytest.fixture(params=["dyck1", "shuffle2"])
def language(request):
    return cl.language(request.param)


def test_a_counter_that_feeds_the_output_is_used(language):
    effects, _ = effects_of(planted(language, lambda depths, _: depths), language)
    steer = effects.loc[MIDDLE, "depth", "steer"]
    assert steer["used"] and steer["effect"] == 1 and steer["spill"] == 0
    assert effects.loc[MIDDLE, "nonzero", "swap"]["effect"] == 1
    assert effects.loc[LAST]["used"].isna().all()


def test_a_counter_that_feeds_no_output_is_readable_and_not_used(language):
    model = planted(language, lambda depths, _: depths, read=False)
    effects, strings = effects_of(model, language)
    options = {"hooks": MIDDLE, "counters": 0, "baselines": ("majority", "token_position")}
    assert cl.probe(model, language, strings, **options).scores["readable"].all()
    assert (effects.loc[MIDDLE]["effect"] == 0).all()
    assert effects.loc[MIDDLE]["used"].dropna().tolist() == [False] * 4


@pytest.mark.parametrize(
    "strength", [lambda _: 1, lambda positions: 0.55 + 2 / positions], ids=["steady", "fading"]
)
def test_the_bit_alone_is_used_for_nonzero_and_not_for_depth(language, strength):
    model = planted(language, lambda depths, positions: (depths > 0.5) * strength(positions))
    effects, _ = effects_of(model, language)
    assert effects.loc[MIDDLE, "nonzero", "steer"]["used"]
    assert effects.loc[MIDDLE, "nonzero", "swap"]["used"]
    depth = effects.loc[MIDDLE, "depth"]
    assert depth["used"].dropna().to_dict() == {"steer": False}
    assert depth.loc["steer", "effect"] <= 0.02


def test_a_model_that_answers_with_the_depth(dyck1):
    model = planted(dyck1, lambda depths, _: depths)
    subject = cl.Subject(model, task="depth", readout=lambda x: (x[..., 1:] + 0.5).round().long())
    effects, _ = effects_of(subject, dyck1)
    assert effects.loc[MIDDLE, "depth", "steer"]["effect"] == 1


def test_tracrs_status_program_uses_its_balance(tracr_dyck1, dyck1):
    hook = cl.counter_sites(tracr_dyck1).query("form == 'scalar'")["hook"].iloc[0]
    effects = cl.intervene(tracr_dyck1, dyck1, hooks=hook, methods="steer", targets="depth")
    assert effects["used"].item() and effects["effect"].item() >= 0.95


def test_a_model_at_chance_gets_no_verdict(dyck1):
    model = planted(dyck1, lambda depths, _: depths + 1)
    effects = cl.intervene(model, dyck1, dyck1.sample(1000, max_len=24), hooks=MIDDLE)
    assert effects["used"].isna().all()


@pytest.fixture(scope="module")
def on_tracr(tracr_shuffle2_next, shuffle2):
    places = cl.counter_sites(tracr_shuffle2_next)
    hook = places.query("form == 'scalar'")["hook"].iloc[0]
    late = f"blocks.{tracr_shuffle2_next.cfg.n_layers - 1}.hook_resid_mid"
    effects = cl.intervene(tracr_shuffle2_next, shuffle2, hooks=[EMBEDDING, hook, late])
    return {name: effects[effects["hook"] == name] for name in (EMBEDDING, hook, late)}.values()


def test_steering_tracrs_balance_moves_that_counter_alone(on_tracr):
    _, balance, _ = on_tracr
    steered = balance.query("method == 'steer' and target == 'depth'")
    assert steered["used"].tolist() == [True, True]
    assert steered["effect"].min() >= 0.95
    assert steered[["placebo", "spill"]].max(axis=None) <= 0.05


def test_past_tracrs_zero_test_only_the_bit_is_used(on_tracr):
    *_, late = on_tracr
    used = late.query("method == 'steer'").groupby("target")["used"].agg(list)
    assert used.to_dict() == {"depth": [False, False], "nonzero": [True, True]}


def test_the_embedding_is_never_used(on_tracr, trained_shuffle2, shuffle2):
    compiled, *_ = on_tracr
    for effects in (compiled, cl.intervene(trained_shuffle2, shuffle2, hooks=EMBEDDING)):
        assert effects["used"].dropna().tolist() == [False] * 8
        assert (effects["effect"] == 0).all()


def test_the_released_models_use_of_depth_shows_before_its_norm(reference, shuffle2):
    model = cl.import_checkpoint(reference / "shuffle2" / "model.pt", shuffle2, heads=1)
    strings = cl.read_strings(reference / "shuffle2" / "train.txt", shuffle2)
    effects = cl.intervene(model, shuffle2, strings, methods="steer", targets="depth")
    assert effects.query("hook == 'blocks.0.hook_attn_out'")["used"].tolist() == [True, True]


def test_heads_names_tracrs_counting_heads_and_no_others(tracr_shuffle2_next, shuffle2):
    model = tracr_shuffle2_next
    # The head that counts a symbol is the first-layer head that attends to that symbol alone.
    _, cache = model.run_with_cache("([)]")
    attended = cache["blocks.0.attn.hook_pattern"][0, :, -1, 1:].argmax(1).tolist()
    expected = {("([)]"[key] in "[]", 0, head) for head, key in enumerate(attended)}
    table = cl.heads(model, shuffle2)
    counting = table[table["counts"]]
    assert set(counting[["counter", "layer", "head"]].itertuples(index=False)) == expected
    assert counting.groupby("counter")["writes"].sum().tolist() == pytest.approx([1, 1], abs=0.02)
    assert counting["probe_drop"].min() > 0.3 and counting["output_drop"].min() > 0.3
    # A probe may lean a little on the other counter, but not on heads that write nothing.
    assert table[~table["counts"]]["probe_drop"].max() < counting["probe_drop"].min() / 3
    assert (table.query("layer > 0")[["probe_drop", "output_drop"]] == 0).all(axis=None)
