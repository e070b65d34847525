"""TransformerLens 4.x: `TransformerBridge`, which wraps a native or a Hugging Face module."""

import copy
from functools import partial
from typing import Any

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn
from transformer_lens.config import TransformerBridgeConfig
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.model_bridge.generalized_components.base import GeneralizedComponent
from transformer_lens.model_bridge.sources import build_bridge_from_module
from transformer_lens.model_bridge.sources.native import (
    NativeBlock,
    NativeModel,
    initialize_native_model,
)
from transformers import PreTrainedModel

from counterlens.subjects.backend import twins
from counterlens.subjects.backend.config import config_fields
from counterlens.subjects.card import Architecture, Weights

NATIVE = "TransformerLensNative"
Stream = Float[Tensor, "batch pos d_model"]

# By a weight's name in HookedTransformer: its native name, and its axes in each of the two.
_SAME = ("...", "...")
_TURNED = ("a b", "b a")
_LAYOUT = {
    "embed.W_E": ("tok_embed.weight", *_SAME),
    "pos_embed.W_pos": ("pos.weight", *_SAME),
    "ln_final.w": ("ln_out.weight", *_SAME),
    "ln_final.b": ("ln_out.bias", *_SAME),
    "unembed.W_U": ("head.weight", *_TURNED),
    "unembed.b_U": ("head.bias", *_SAME),
}
_BLOCK_LAYOUT = {
    **{f"attn.W_{x}": (f"attn.{x.lower()}.weight", "h w d", "(h d) w") for x in "QKV"},
    **{f"attn.b_{x}": (f"attn.{x.lower()}.bias", "h d", "(h d)") for x in "QKV"},
    "attn.W_O": ("attn.o.weight", "h d w", "w (h d)"),
    "attn.b_O": ("attn.o.bias", *_SAME),
    **{f"mlp.W_{x}": (f"mlp.fc_{x}.weight", *_TURNED) for x in ("in", "out")},
    **{f"mlp.b_{x}": (f"mlp.fc_{x}.bias", *_SAME) for x in ("in", "out")},
    **{f"{norm}.w": (f"{norm}.weight", *_SAME) for norm in ("ln1", "ln2")},
    **{f"{norm}.b": (f"{norm}.bias", *_SAME) for norm in ("ln1", "ln2")},
}


class PreNormBlock(NativeBlock):
    """The stock block, with a place to hook the stream between attention and the MLP.

    The stock `hook_resid_mid` is the second norm's input, so an edit there reaches only the MLP.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.resid_mid = nn.Identity()

    def forward(self, hidden_states: Stream, **attention: Any) -> tuple[Stream]:
        attn_out = self.attn(self.ln1(hidden_states), **attention)[0]
        resid_mid = self.resid_mid(hidden_states + attn_out)
        return (resid_mid + self.mlp(self.ln2(resid_mid)),)


class PostNormBlock(NativeBlock):
    """Normalises the stream after each addition, as `nn.TransformerEncoderLayer` does."""

    def forward(self, hidden_states: Stream, **attention: Any) -> tuple[Stream]:
        resid_mid = self.ln1(hidden_states + self.attn(hidden_states, **attention)[0])
        return (self.ln2(resid_mid + self.mlp(resid_mid)),)


def build(architecture: Architecture, weights: Weights) -> TransformerBridge:
    config = TransformerBridgeConfig(**config_fields(architecture))
    native = _native(config, PostNormBlock if architecture.norm == "post" else PreNormBlock)
    native.head = nn.Linear(architecture.width, architecture.outputs)  # the stock one has no bias
    state = {}
    for name, weight in weights.items():
        native_name, our_axes, native_axes = _layout(architecture.layers)[name]
        state[native_name] = rearrange(weight, f"{our_axes} -> {native_axes}")
    native.load_state_dict(state)
    return _wrap_native(native, config)


def named_weights(model: TransformerBridge) -> Weights:
    ours = {layout[0]: (name, *layout[1:]) for name, layout in _layout(model.cfg.n_layers).items()}
    weights = {}
    for native_name, weight in _parameters(model).items():
        name, our_axes, native_axes = ours.get(native_name, (native_name, *_SAME))
        sizes = {"h": model.cfg.n_heads} if "(h d)" in native_axes else {}
        weights[name] = rearrange(weight, f"{native_axes} -> {our_axes}", **sizes)
    return weights


def position_table(model: TransformerBridge) -> Tensor:
    return model.pos_embed.original_component.weight


def twin_sources(model: TransformerBridge) -> list[twins.TwinSource]:
    native = type(model.original_model) is NativeModel
    name = "TransformerLens's initialisation" if native else "Hugging Face's initialisation"
    return twins.sources(model, {name: partial(_from_config, model)})


def _from_config(model: TransformerBridge) -> TransformerBridge:
    """Not a copy: a bridge keeps its weights in places that we cannot list."""
    original, config = model.original_model, copy.deepcopy(model.cfg)
    config.device, config.n_devices = "cpu", 1
    dtype = next(model.parameters()).dtype
    if type(original) is NativeModel:
        block = type(model.blocks[0].original_component)
        native = _native(config, block if block in _REWIRINGS else NativeBlock)
        initialize_native_model(native, config, seed=torch.initial_seed())
        twin = _wrap_native(native.to(dtype), config)
    elif isinstance(original, PreTrainedModel):
        module = type(original)(copy.deepcopy(original.config)).to(dtype)
        twin = build_bridge_from_module(module, config.architecture, tl_config=config)
    else:
        raise twins.no_twin(f"it is a bridge around a {type(original).__name__}")
    if _parts(twin) != _parts(model):
        raise twins.no_twin("its modules differ from those that its config describes")
    twin.tokenizer = model.tokenizer
    if model.compatibility_mode:
        twin.enable_compatibility_mode(disable_warnings=True, no_processing=True)
    return twin


def _layout(layers: int) -> dict[str, tuple[str, str, str]]:
    return _LAYOUT | {
        f"blocks.{layer}.{name}": (f"layers.{layer}.{native_name}", our_axes, native_axes)
        for layer in range(layers)
        for name, (native_name, our_axes, native_axes) in _BLOCK_LAYOUT.items()
    }


def _parameters(model: TransformerBridge) -> Weights:
    """Under their names in the module before the bridge wrapped it."""
    return {
        name.replace("._original_component", ""): weight
        for name, weight in model.named_parameters()
    }


def _parts(model: TransformerBridge) -> set[type]:
    return {type(module) for block in model.blocks for module in block.modules()}


def _native(config: TransformerBridgeConfig, block: type[NativeBlock]) -> NativeModel:
    native = NativeModel(config)
    for layer in range(config.n_layers):
        native.layers[layer] = block(config, native.rotary)
    if block is PostNormBlock:
        native.ln_out = nn.Identity()
    return native


def _wrap_native(native: NativeModel, config: TransformerBridgeConfig) -> TransformerBridge:
    rewire = _REWIRINGS.get(type(native.layers[0]))
    return build_bridge_from_module(native, NATIVE, tl_config=config, post_adapter_hook=rewire)


def _rewire_pre_norm(adapter: Any) -> None:
    block = adapter.component_mapping["blocks"]
    block.submodules["resid_mid"] = GeneralizedComponent(name="resid_mid", config=adapter.cfg)
    block.hook_aliases = {**block.hook_aliases, "hook_resid_mid": "resid_mid.hook_out"}


def _rewire_post_norm(adapter: Any) -> None:
    """The stock mapping would normalise once more at the end, and misplace the MLP's input."""
    mapping = adapter.component_mapping
    mapping["ln_final"] = GeneralizedComponent(name="ln_out", config=adapter.cfg)
    block = mapping["blocks"]
    block.hook_aliases = {**block.hook_aliases, "hook_resid_mid": "ln1.hook_out"}
    block.mlp_reads_resid_directly = True


_REWIRINGS = {PreNormBlock: _rewire_pre_norm, PostNormBlock: _rewire_post_norm}
