"""TransformerLens 3.9: `HookedTransformer`."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from jaxtyping import Float
from torch import Tensor, nn
from transformer_lens import HookedTransformer, HookedTransformerConfig
from transformer_lens.components import TransformerBlock
from transformer_lens.utilities import repeat_along_head_dimension

from counterlens.subjects.backend import twins
from counterlens.subjects.backend.config import config_fields
from counterlens.subjects.card import Architecture, Weights

Stream = Float[Tensor, "batch pos d_model"]


class PostNormBlock(TransformerBlock):
    """Normalises the stream after each addition, as `nn.TransformerEncoderLayer` does."""

    def forward(
        self, resid_pre: Stream, shortformer_pos_embed: None = None, **attention: Any
    ) -> Stream:
        resid_pre = self.hook_resid_pre(resid_pre)
        attn_out = self.hook_attn_out(self.attn(*self._attention_inputs(resid_pre), **attention))
        resid_mid = self.hook_resid_mid(self.ln1(resid_pre + attn_out))
        mlp_in = self.hook_mlp_in(resid_mid.clone()) if self.cfg.use_hook_mlp_in else resid_mid
        return self.hook_resid_post(self.ln2(resid_mid + self.apply_mlp(mlp_in)))

    def _attention_inputs(self, resid_pre: Stream) -> list[Tensor]:
        if self.cfg.use_split_qkv_input:
            hooks = (self.hook_q_input, self.hook_k_input, self.hook_v_input)
            return [
                hook(repeat_along_head_dimension(resid_pre, self.cfg.n_heads)) for hook in hooks
            ]
        if self.cfg.use_attn_in:
            return [self.hook_attn_in(repeat_along_head_dimension(resid_pre, self.cfg.n_heads))] * 3
        return [resid_pre] * 3


def build(architecture: Architecture, weights: Weights) -> HookedTransformer:
    config = HookedTransformerConfig(**config_fields(architecture), init_weights=False)
    with _without_deprecation_warning():
        model = HookedTransformer(config)
    if architecture.norm == "post":
        for layer in range(architecture.layers):
            model.blocks[layer] = PostNormBlock(config, layer)
        model.ln_final = nn.Identity()
        model.setup()
    model.load_state_dict({**dict(model.named_buffers()), **weights})
    return model


def named_weights(model: HookedTransformer) -> Weights:
    return dict(model.named_parameters())


def position_table(model: HookedTransformer) -> Tensor:
    return model.pos_embed.W_pos


def twin_sources(model: HookedTransformer) -> list[twins.TwinSource]:
    """Copies of the modules, not just of the config, which knows nothing of a user's own blocks."""
    schemes = {"TransformerLens's initialisation": _as_configured}
    if model.cfg.original_architecture or not model.cfg.init_weights:  # the weights came from afar
        schemes = {"Hugging Face's initialisation": _as_hugging_face, **schemes}
    builds = {name: partial(twins.reinitialised, model, scheme) for name, scheme in schemes.items()}
    return twins.sources(model, builds)


def _as_configured(twin: Any) -> None:
    twin.cfg.seed = None  # or init_weights would start again from the model's own seed
    twin.init_weights()
    for module in twin.modules():
        if type(module).__module__.startswith("transformer_lens."):
            for name, weight in module.named_parameters(recurse=False):
                if name == "w":  # a norm's scale
                    nn.init.ones_(weight)
                elif name.lstrip("_").partition("_")[0] == "b":
                    nn.init.zeros_(weight)


def _as_hugging_face(twin: Any) -> None:
    """GPT-2's: small weights, and smaller ones where a layer writes to the stream."""
    twin.cfg.init_mode, twin.cfg.initializer_range = "gpt2", 0.02
    _as_configured(twin)
    for name, weight in twin.named_parameters():
        if name.endswith(("W_O", "W_out")):
            weight /= (2 * twin.cfg.n_layers) ** 0.5


@contextmanager
def _without_deprecation_warning() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "HookedTransformer.* is deprecated", DeprecationWarning)
        yield
