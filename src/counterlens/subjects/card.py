"""What a model made by counterlens remembers about itself."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from jaxtyping import UInt64
from pydantic import ConfigDict

from counterlens.languages.language import Language
from counterlens.options import Checked, Norm, Positions, TaskName

RECOGNISED = 0.99  # a model that gets fewer strings wholly right falls short
Source = Literal["trained", "tracr", "imported"]
Weights = dict[str, torch.Tensor]  # under HookedTransformer's parameter names and shapes


class Architecture(Checked):
    """A causal ReLU transformer. Token ids are the alphabet in order, then padding, then BOS.

    The padding token is also the end token, for the tasks that have one.
    """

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

    @property
    def end_id(self) -> int:
        return self.symbols

    @property
    def bos_id(self) -> int:
        return self.symbols + 1


class Site(Checked):
    """Where a compiled model holds one form of a counter."""

    counter: int
    form: str
    hook: str
    coordinates: list[int]


class History(Checked):
    """How a model came about. Each source fills in its own fields."""

    model_config = ConfigDict(extra="allow")

    options: dict[str, Any] | None = None
    steps: int | None = None
    recognition: float | None = None
    recognition_strings: int | None = None
    recognition_held_out: bool | None = None
    longest_string: int | None = None
    step: int | None = None  # of a snapshot
    counter_sites: list[Site] | None = None
    file: str | None = None  # of an import, with the next two
    heads: int | None = None
    positions: bool | None = None


@dataclass(frozen=True, eq=False)
class Card:
    """Kept on the model as the attribute `counterlens`."""

    language: Language
    task: TaskName
    source: Source
    architecture: Architecture
    twin: Callable[[int], torch.nn.Module]  # seed -> the same architecture, never trained
    digest: str  # of the weights that the rest of the card describes
    trained_on: UInt64[np.ndarray, " string"] | None  # Corpus.hashes; None where unknown
    history: History
    snapshots: dict[int, Weights]  # by training step

    @property
    def details(self) -> dict[str, Any]:
        """The history as plain values, as `model.json` holds it."""
        return self.history.model_dump(exclude_none=True)


def digest_of(model: torch.nn.Module) -> str:
    """Training changes it. A move, or a cast to bfloat16 or float64, does not."""
    digest = hashlib.sha256()
    for weight in model.parameters():
        digest.update(
            weight.detach().to("cpu", torch.bfloat16).flatten().view(torch.uint8).numpy().data
        )
    return digest.hexdigest()


def card_of(model: object) -> Card | None:
    """The model's card, less whatever a change to its weights has made untrue."""
    card = getattr(model, "counterlens", None)
    if not (isinstance(card, Card) and isinstance(model, torch.nn.Module)):
        return None
    if (digest := digest_of(model)) == card.digest:
        return card
    return replace(card, digest=digest, trained_on=None, history=History())
