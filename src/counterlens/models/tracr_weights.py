"""A model compiled by Tracr, as TransformerLens weights with the same residual stream."""

import re

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor
from tracr.compiler import compiling
from tracr.compiler.assemble import AssembledTransformerModel

from counterlens.languages.machine import STATUS_NAMES
from counterlens.models.tracr_program import token, variable
from counterlens.options import TaskName
from counterlens.subjects.card import Architecture, Weights


def coordinates(compiled: AssembledTransformerModel) -> dict[str, int]:
    """Places in the stream by "name" or "name:value", less the serial number that Tracr adds."""
    labels = (re.sub(r"_\d+(?=:|$)", "", label) for label in compiled.residual_labels)
    return {label: index for index, label in enumerate(labels)}


def convert(
    compiled: AssembledTransformerModel, pairs: list[tuple[int, int]], task: TaskName, max_len: int
) -> tuple[Architecture, Weights]:
    config, symbols = compiled.model_config, 2 * len(pairs)
    tokens = [*map(token, range(symbols)), compiling.COMPILER_PAD, compiling.COMPILER_BOS]
    ids = [compiled.input_encoder.encoding_map[name] for name in tokens]
    unembedding = _unembedding(compiled, pairs, task)
    weights = {
        "embed.W_E": _tensor(compiled, "token_embed", "embeddings")[ids],
        "pos_embed.W_pos": _tensor(compiled, "pos_embed", "embeddings")[: max_len + 1],
        "unembed.W_U": unembedding,
        "unembed.b_U": torch.zeros(unembedding.shape[1]),
    }
    for layer in range(config.num_layers):
        weights |= {f"blocks.{layer}.{name}": w for name, w in _block(compiled, layer).items()}
    architecture = Architecture(
        symbols=symbols,
        outputs=unembedding.shape[1],
        layers=config.num_layers,
        heads=config.num_heads,
        width=len(compiled.residual_labels),
        head_width=config.key_size,
        mlp_width=config.mlp_hidden_size,
        context=max_len + 1,
        positions="learned",
        norm="none",
        bos=True,
    )
    return architecture, weights


def _tensor(compiled: AssembledTransformerModel, module: str, name: str) -> Tensor:
    return torch.from_numpy(np.array(compiled.params[module][name], dtype=np.float32))


def _block(compiled: AssembledTransformerModel, layer: int) -> Weights:
    def get(module: str, name: str) -> Tensor:
        return _tensor(compiled, f"transformer/layer_{layer}/{module}", name)

    heads = compiled.model_config.num_heads
    weights = {
        "attn.W_O": rearrange(get("attn/linear", "w"), "(h d) width -> h d width", h=heads),
        "attn.b_O": get("attn/linear", "b"),
    }
    for ours, theirs in (("Q", "attn/query"), ("K", "attn/key"), ("V", "attn/value")):
        weights[f"attn.W_{ours}"] = rearrange(get(theirs, "w"), "width (h d) -> h width d", h=heads)
        weights[f"attn.b_{ours}"] = rearrange(get(theirs, "b"), "(h d) -> h d", h=heads)
    for ours, theirs in (("in", "mlp/linear_1"), ("out", "mlp/linear_2")):
        weights[f"mlp.W_{ours}"], weights[f"mlp.b_{ours}"] = get(theirs, "w"), get(theirs, "b")
    return weights


def _unembedding(
    compiled: AssembledTransformerModel, pairs: list[tuple[int, int]], task: TaskName
) -> Float[Tensor, "width output"]:
    place = coordinates(compiled)
    axes = torch.eye(len(place))
    overall = f"worst{len(pairs) - 2:02}" if len(pairs) > 1 else variable("status", 0)
    if task == "status":
        return axes[:, [place[f"{overall}:{status}"] for status in STATUS_NAMES]]
    # +1 where the symbol may follow, and -1 or less where it may not.
    one, illegal = axes[place["one"]], axes[place[f"{overall}:F"]]
    columns = {}
    for counter, (opening, closing) in enumerate(pairs):
        columns[opening] = one - 2 * illegal
        columns[closing] = 2 * axes[place[f"{variable('status', counter)}:P"]] - one - 2 * illegal
    return torch.stack([columns[symbol] for symbol in sorted(columns)], dim=1)
