"""Build a TransformerLens model from a dict of weights, and attach its card."""

from functools import partial

import numpy as np
from jaxtyping import UInt64

from counterlens.languages.language import Language
from counterlens.models.architecture import initial_weights
from counterlens.options import TaskName
from counterlens.precision import full_precision
from counterlens.subjects.backend.versions import HookedModel, build
from counterlens.subjects.card import Architecture, Card, History, Source, Weights, digest_of


def assemble(
    language: Language,
    task: TaskName,
    source: Source,
    architecture: Architecture,
    weights: Weights,
    *,
    trained_on: UInt64[np.ndarray, " string"] | None,
    history: History | None = None,
    snapshots: dict[int, Weights] | None = None,
) -> HookedModel:
    model = build(architecture, weights, language.alphabet)
    model.counterlens = Card(
        language=language,
        task=task,
        source=source,
        architecture=architecture,
        twin=partial(_untrained, architecture, language.alphabet),
        digest=digest_of(model),
        trained_on=trained_on,
        history=history or History(),
        snapshots=snapshots or {},
    )
    return model


def _untrained(architecture: Architecture, alphabet: tuple[str, ...], seed: int) -> HookedModel:
    with full_precision():
        return build(architecture, initial_weights(architecture, seed), alphabet)
