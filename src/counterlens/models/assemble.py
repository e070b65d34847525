"""Weights and what is known about them, made into a hooked model with its card."""

from functools import partial
from typing import Any, Literal

import numpy as np
from jaxtyping import UInt64

from counterlens.languages.language import Language
from counterlens.models.architecture import initial_weights
from counterlens.options import Task
from counterlens.subjects import backend
from counterlens.subjects.backend import Model
from counterlens.subjects.card import Architecture, Card, Weights


def assemble(
    language: Language,
    task: Task,
    source: Literal["trained", "tracr", "imported"],
    architecture: Architecture,
    weights: Weights,
    *,
    trained_on: UInt64[np.ndarray, " string"] | None,
    details: dict[str, Any] | None = None,
    snapshots: dict[int, Weights] | None = None,
) -> Model:
    model = backend.build(architecture, weights, language.alphabet)
    model.counterlens = Card(
        language=language,
        task=task,
        source=source,
        architecture=architecture,
        twin=partial(_untrained, architecture, language.alphabet),
        trained_on=trained_on,
        details=details or {},
        snapshots=snapshots or {},
    )
    return model


def _untrained(architecture: Architecture, alphabet: tuple[str, ...], seed: int) -> Model:
    return backend.build(architecture, initial_weights(architecture, seed), alphabet)
