"""What each head does, on models in which that is known."""

import copy

import pytest
import torch
from planted import MIDDLE

import counterlens as cl
from counterlens.models.architecture import initial_weights
from counterlens.models.assemble import assemble
from counterlens.subjects.card import Architecture


def test_heads_names_tracrs_counting_heads_and_no_others(tracr_shuffle2_next, shuffle2):
    model = tracr_shuffle2_next
    # The head that counts a symbol is the first-layer head that attends to that symbol alone.
    _, cache = model.run_with_cache("([)]")
    attended = cache["blocks.0.attn.hook_pattern"][0, :, -1, 1:].argmax(1).tolist()
    expected = {("([)]"[key] in "[]", 0, head) for head, key in enumerate(attended)}
    table = cl.heads(model, shuffle2, shuffle2.sample(1000, max_len=24))
    counting = table[table["counts"]]
    assert set(counting[["counter", "layer", "head"]].itertuples(index=False)) == expected
    assert counting.groupby("counter")["writes"].sum().tolist() == pytest.approx([1, 1], abs=0.02)
    assert counting["probe_drop"].min() > 0.3 and counting["output_drop"].min() > 0.3
    # A probe may lean a little on the other counter, but not on heads that write nothing.
    assert table[~table["counts"]]["probe_drop"].max() < counting["probe_drop"].min() / 3
    assert (table.query("layer > 0")[["probe_drop", "output_drop"]] == 0).all(axis=None)


def test_heads_with_even_attention(trained_dyck1, dyck1):
    model = copy.deepcopy(trained_dyck1)

    def fixed_attention(pattern, hook):
        """Head 0 attends evenly, and the others to the current token, so they hold no count."""
        length = pattern.shape[-1]
        fixed = torch.eye(length).expand_as(pattern).clone()
        fixed[:, 0] = torch.ones(length, length).tril() / torch.arange(1, length + 1)[:, None]
        return fixed

    model.add_hook("blocks.0.attn.hook_pattern", fixed_attention)
    result = cl.examine(
        model, dyck1, dyck1.sample(1500, max_len=30), hooks=MIDDLE, baselines=(), skip="causal"
    )
    table = result.heads
    assert table["counts"].tolist() == [True, False, False, False]
    assert table["writes"].tolist() == pytest.approx([1, 0, 0, 0], abs=1e-3)
    assert table.loc[0, ["adds (", "adds )"]].tolist() == pytest.approx([1, -1], abs=0.05)
    assert table["uniformity"][0] == pytest.approx(1, abs=1e-5)
    assert table["uniformity"][1:].max() < 0.25
    shown = result.attention.iloc[0]
    tokens = len(shown.string.split())
    assert set(result.attention["head"]) == {0}
    assert shown.percent.split()[tokens : 2 * tokens] == ["50", "50", *["0"] * (tokens - 2)]


def test_a_head_that_fetches_the_top_is_found_and_masking_it_costs():
    """Head 0 attends to the top and copies its kind, which the output reads. Head 1 is idle."""
    language = cl.language("dyck2")
    sizes = {"symbols": 4, "outputs": 4, "layers": 1, "heads": 2, "head_width": 4, "width": 8}
    architecture = Architecture(
        **sizes, mlp_width=2, context=64, positions="none", norm="none", bos=True
    )
    weights = {name: 0 * value for name, value in initial_weights(architecture, 0).items()}
    weights["embed.W_E"][:4, :4] = weights["blocks.0.attn.W_V"][0, :4] = torch.eye(4)
    weights["blocks.0.attn.W_O"][0, :, 4:] = torch.eye(4)
    weights["unembed.W_U"][[4, 6], [1, 3]] = 10
    weights["unembed.b_U"][:] = torch.tensor([5, -5, 5, -5])
    model = assemble(language, "next", "trained", architecture, weights, trained_on=None)
    seen = {}

    def attend(pattern, hook):
        steps = seen["symbols"][..., 0:4:2].sum(-1) - seen["symbols"][..., 1:4:2].sum(-1)
        level = steps.cumsum(1)
        opened = ((steps[:, None] > 0) & (level[:, None] == level[..., None])).tril()
        tops = (opened * torch.arange(level.shape[1])).argmax(-1)  # the BOS, on an empty stack
        pattern = pattern.clone()
        pattern[:, 0] = 0.99 * torch.eye(level.shape[1])[tops] + 0.01 * pattern[:, 0]
        return pattern

    model.add_hook("hook_embed", lambda embedded, hook: seen.update(symbols=embedded))
    model.add_hook("blocks.0.attn.hook_pattern", attend)
    fetching, idle = cl.heads(model, language, 1000).itertuples()
    assert fetching.top_attention > 0.99 and idle.top_attention < 0.15
    assert fetching.top_mask_drop > 0.95
    assert fetching.random_mask_drop == idle.top_mask_drop == 0
