"""Models that counterlens did not make, under either major version of TransformerLens."""

import warnings

import torch
import transformer_lens

VOCAB = {"(": 7, ")": 3}


def stock_model(seed=0, dtype=torch.float32, **config):
    config = {
        "n_layers": 2, "d_model": 16, "n_heads": 2, "d_head": 8, "d_mlp": 32, "n_ctx": 64,
        "d_vocab": 10, "act_fn": "relu", "normalization_type": "LN", "device": "cpu", **config,
    }  # fmt: skip
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.manual_seed(seed)
        if "HookedTransformer" in transformer_lens.__all__:
            return transformer_lens.HookedTransformer({**config, "dtype": dtype})
        from transformer_lens.model_bridge import TransformerBridge

        return TransformerBridge.boot_native(config, dtype=dtype)


def plant_counter(model, hook_name, scale=1.0):
    """Overwrite coordinate 0 at a hook with the Dyck-1 depth, worked out from the embeddings."""
    opening = model.W_E[VOCAB["("]].detach()
    closing = model.W_E[VOCAB[")"]].detach()
    depth = {}

    def count(embedded, hook):
        steps = (embedded == opening).all(-1).float() - (embedded == closing).all(-1).float()
        depth["now"] = steps.cumsum(1)

    def plant(activations, hook):
        planted = activations.clone()
        planted[..., 0] = scale * depth["now"]
        return planted

    model.add_hook("hook_embed", count)
    model.add_hook(hook_name, plant)


def hook_count(model):
    return sum(len(point._forward_hooks) for point in set(model.hook_dict.values()))
