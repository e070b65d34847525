"""Models into whose stream a hook writes a known quantity, and whose output may or may not read it.

They have no attention, which would hold depth ÷ position of its own accord.
"""

import torch

from counterlens.models.architecture import initial_weights
from counterlens.models.assemble import assemble
from counterlens.subjects.card import Architecture

EMBEDDING, MIDDLE, LAST = (f"blocks.0.hook_resid_{stage}" for stage in ("pre", "mid", "post"))


def planted(language, held, *, read=None, seed=0):
    """A model of a language of bracket pairs that says which symbols may follow.

    After attention its stream has `held(tokens)`, a number for each pair. Its feed-forward layer
    allows a pair's closing bracket where that number is above a half. If `read` is given, the
    layer ignores the stream, and a later hook writes `read(tokens)` for the output to go by.
    A random rotation hides all of this from anything that looks at single coordinates.
    """
    symbols, pairs = len(language.alphabet), len(language.alphabet) // 2
    width = 2 * symbols + 4
    sizes = {"symbols": symbols, "outputs": symbols, "layers": 1, "heads": 1, "head_width": 4}
    style = {"mlp_width": pairs, "context": 64, "positions": "none", "norm": "none", "bos": False}
    architecture = Architecture(**sizes, **style, width=width)
    axes = torch.linalg.qr(
        torch.randn(width, width, generator=torch.Generator().manual_seed(seed))
    ).Q
    token_axes, held_axes, read_axes = axes[:symbols], axes[symbols:][:pairs], axes[-pairs:]
    weights = {name: 0 * value for name, value in initial_weights(architecture, 0).items()}
    weights["embed.W_E"][:symbols] = token_axes
    weights["blocks.0.mlp.W_in"] = held_axes.T * (read is None)
    weights["blocks.0.mlp.W_out"] = read_axes
    weights["unembed.W_U"][:, 1::2] = 12 * read_axes.T
    weights["unembed.b_U"][:] = torch.tensor([6.0, -6.0] * pairs)
    model = assemble(language, "next", "trained", architecture, weights, trained_on=None)

    def writing(function, along):
        return lambda stream, hook: (
            stream + function((stream @ token_axes.T).argmax(-1), pairs).float() @ along
        )

    model.add_hook(MIDDLE, writing(held, held_axes))
    if read is not None:
        model.add_hook(LAST, writing(read, read_axes))
    return model


def depth(tokens, pairs):
    symbols = torch.nn.functional.one_hot(tokens, 2 * pairs)
    return (symbols[..., 0::2] - symbols[..., 1::2]).cumsum(1)


def nonzero(tokens, pairs):
    return depth(tokens, pairs) > 0


def top(tokens, pairs):
    """One-hot for the bracket on top of a single stack."""
    level = depth(tokens, pairs).sum(-1)
    opened_here = (tokens[:, None] % 2 == 0) & (level[:, None] == level[..., None])
    places = torch.arange(1, tokens.shape[1] + 1) * opened_here.tril()
    kinds = tokens.gather(1, places.argmax(-1)) // 2
    return torch.nn.functional.one_hot(kinds, pairs) * (level > 0)[..., None]
