"""TransformerLens 3.9: `HookedTransformer`."""

import copy
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformer_lens import HookedTransformer, HookedTransformerConfig
from transformer_lens.components import TransformerBlock
from transformer_lens.hook_points import HookPoint
from transformer_lens.loading_from_pretrained import get_official_model_name
from transformer_lens.utilities import repeat_along_head_dimension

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


def embeddings(model: HookedTransformer) -> tuple[Tensor, Tensor | None]:
    """The tables of tokens and of positions."""
    return model.embed.W_E, model.pos_embed.W_pos if hasattr(model, "pos_embed") else None


def reinitialised(model: HookedTransformer) -> HookedTransformer:
    """Copies the modules, not just the config, which knows nothing of a user's own blocks."""
    twin = copy.deepcopy(model, _stand_ins(model))
    twin.cfg.seed = None  # or init_weights would start again from the model's own seed
    twin.init_weights()
    for name, weight in twin.named_parameters():
        if name.endswith(".w"):
            nn.init.ones_(weight)  # a norm's scale
    for module in twin.modules():
        if hasattr(module, "reset_parameters"):
            module.reset_parameters()
    return twin.to(model.embed.W_E.device, print_details=False)


def pretrained(name: str) -> HookedTransformer:
    try:
        get_official_model_name(name)
    except ValueError:
        raise ValueError(
            "TransformerLens 3.9 takes only the names in its own list, such as 'distilgpt2'"
        ) from None
    with _without_deprecation_warning(), redirect_stdout(io.StringIO()):  # it prints on success
        return HookedTransformer.from_pretrained(name, device="cpu")


def _stand_ins(model: HookedTransformer) -> dict[int, Any]:
    """What `deepcopy` takes in place of each weight and each collection of hooks."""
    stand_ins: dict[int, Any] = {id(model.tokenizer): model.tokenizer}
    if hasattr(model, "counterlens"):
        stand_ins[id(model.counterlens)] = None
    for weight in model.parameters():
        stand_ins[id(weight)] = nn.Parameter(torch.zeros_like(weight, device="cpu"))
    for module in model.modules():
        for name, value in vars(module).items():
            is_context = isinstance(module, HookPoint) and name == "ctx"
            if isinstance(value, dict | list) and ("_hooks" in name or is_context):
                stand_ins[id(value)] = type(value)()
    return stand_ins


@contextmanager
def _without_deprecation_warning() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "HookedTransformer.* is deprecated", DeprecationWarning)
        yield
