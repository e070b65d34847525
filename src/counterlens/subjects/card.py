"""What a model made by counterlens remembers about itself."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from jaxtyping import UInt64

from counterlens.languages.language import Language
from counterlens.options import Checked, Norm, Positions, Task

RECOGNISED = 0.99  # a model that gets fewer strings wholly right falls short
Weights = dict[str, torch.Tensor]  # under HookedTransformer's parameter names and shapes


class Architecture(Checked):
    """A causal ReLU transformer. Token ids are the alphabet in order, then padding, then BOS."""

    symbols: int
    outputs: int
    layers: int
    heads: int
    width: int
    head_width: int
    mlp_width: int
    context: int  # positions, BOS included
    positions: Positions
    norm: Norm
    bos: bool


@dataclass(frozen=True, eq=False)
class Card:
    """Kept on the model as the attribute `counterlens`."""

    language: Language
    task: Task
    source: Literal["trained", "tracr", "imported"]
    architecture: Architecture
    twin: Callable[[int], torch.nn.Module]  # seed -> the same architecture, never trained
    trained_on: UInt64[np.ndarray, " string"] | None  # Corpus.hashes; None where unknown
    details: dict[str, Any] = field(default_factory=dict)  # saved as JSON
    snapshots: dict[int, Weights] = field(default_factory=dict)  # by training step


def card_of(model: object) -> Card | None:
    card = getattr(model, "counterlens", None)
    return card if isinstance(card, Card) else None
