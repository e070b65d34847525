"""An architecture in the words that both versions' configs use."""

from typing import Any

from counterlens.subjects.card import Architecture


def config_fields(architecture: Architecture) -> dict[str, Any]:
    return {
        "n_layers": architecture.layers,
        "n_heads": architecture.heads,
        "d_model": architecture.width,
        "d_head": architecture.head_width,
        "d_mlp": architecture.mlp_width,
        "n_ctx": architecture.context,
        "d_vocab": architecture.symbols + 2,
        "d_vocab_out": architecture.outputs,
        "act_fn": "relu",
        "normalization_type": None if architecture.norm == "none" else "LN",
        "positional_embedding_type": "rotary" if architecture.positions == "rotary" else "standard",
        "rotary_adjacent_pairs": True,
        "device": "cpu",
    }
