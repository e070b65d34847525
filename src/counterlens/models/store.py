"""A model folder: safetensors and JSON, the same under either TransformerLens version."""

import hashlib
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.torch
import torch

from counterlens import folders
from counterlens.exceptions import InputError
from counterlens.folders import PathLike
from counterlens.languages.language import Language
from counterlens.languages.spec import parse_spec
from counterlens.models.architecture import initial_weights
from counterlens.models.assemble import assemble
from counterlens.options import Checked, Task, check
from counterlens.subjects import backend
from counterlens.subjects.backend import Model
from counterlens.subjects.card import Architecture, Weights, card_of

FORMAT_VERSION = 1
DESCRIPTION = "model.json"
WEIGHTS = "model.safetensors"
TRAINED_ON = "trained_on.safetensors"
SNAPSHOTS = "snapshots.safetensors"


class _Description(Checked):
    format_version: int
    task: Task
    source: Literal["trained", "tracr", "imported"]
    architecture: Architecture
    language: dict[str, Any]
    details: dict[str, Any]
    sha256: dict[str, str]  # of each tensor file in the folder


def save(model: Model, path: PathLike, *, overwrite: bool = False) -> None:
    """Write the model's current weights and all that it remembers, whole or not at all."""
    card = card_of(model)
    if card is None:
        raise InputError(
            "only a model from train, compile_tracr, import_checkpoint or load can be saved, "
            f"and this {type(model).__name__} is not one"
        )
    files = {WEIGHTS: backend.weights_of(model)}
    if misfit := _misfit(files[WEIGHTS], card.architecture):
        raise InputError(f"cannot save a model whose architecture has been changed: {misfit}")
    if card.trained_on is not None:
        files[TRAINED_ON] = {"hashes": torch.from_numpy(card.trained_on.view(np.int64).copy())}
    if card.snapshots:
        files[SNAPSHOTS] = {
            f"{step}/{name}": weight.clone(memory_format=torch.contiguous_format)
            for step, weights in card.snapshots.items()
            for name, weight in weights.items()
        }
    with folders.saving(path, "model", overwrite) as draft:
        description = _Description(
            format_version=FORMAT_VERSION,
            task=card.task,
            source=card.source,
            architecture=card.architecture,
            language=card.language.spec.model_dump(exclude_defaults=True),
            details=card.details,
            sha256={name: _write(draft / name, tensors) for name, tensors in files.items()},
        )
        folders.write_json(draft / DESCRIPTION, description.model_dump())


def load(path: PathLike) -> Model:
    """A saved model, in float32 on the CPU. It needs nothing outside its folder."""
    folder = folders.readable(path)
    record = folders.read_versioned(folder, DESCRIPTION, "model", FORMAT_VERSION)
    damaged = f"{folder / DESCRIPTION} is damaged"
    description = check(_Description, record, damaged)
    language = Language(parse_spec(description.language, f"{damaged}: language"))
    architecture = description.architecture
    expected = (len(language.alphabet), language.n_logits(description.task))
    if (architecture.symbols, architecture.outputs) != expected:
        raise InputError(f"{damaged}: its architecture does not fit its language and task")

    files = {
        name: _read(folder / name, description.sha256.get(name))
        for name in (WEIGHTS, TRAINED_ON, SNAPSHOTS)
        if name == WEIGHTS or name in description.sha256
    }
    if misfit := _misfit(files[WEIGHTS], architecture):
        raise InputError(f"{damaged}: it does not describe {WEIGHTS}, in which {misfit}")
    hashes = files[TRAINED_ON]["hashes"].numpy().view(np.uint64) if TRAINED_ON in files else None
    return assemble(
        language,
        description.task,
        description.source,
        architecture,
        files[WEIGHTS],
        trained_on=hashes,
        details=description.details,
        snapshots=_by_step(files.get(SNAPSHOTS, {})),
    )


def _write(path: Path, tensors: Weights) -> str:
    data = safetensors.torch.save(tensors)
    path.write_bytes(data)
    return hashlib.sha256(data).hexdigest()


def _read(path: Path, sha256: str | None) -> Weights:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"the model folder is damaged: cannot read {path}: {error.strerror}"
        ) from None
    if hashlib.sha256(data).hexdigest() != sha256:
        raise InputError(f"{path} is damaged: it does not match its checksum in {DESCRIPTION}")
    return safetensors.torch.load(data)


def _misfit(weights: Weights, architecture: Architecture) -> str | None:
    """The first way in which the weights are not those of the architecture."""
    # Checked first, since a wrong size could be too large to lay out, even without its numbers.
    sizes = [value for value in architecture.model_dump().values() if type(value) is int]
    if architecture.layers > len(weights) or not all(0 < size < 2**20 for size in sizes):
        return "the sizes differ"
    with torch.device("meta"):
        expected = initial_weights(architecture, seed=0)
    for name in sorted(expected.keys() | weights.keys()):
        if name not in weights or name not in expected:
            return f"{name} is {'missing' if name in expected else 'unexpected'}"
        if weights[name].shape != expected[name].shape:
            return f"{name} has shape {[*weights[name].shape]}, not {[*expected[name].shape]}"
    return None


def _by_step(tensors: Weights) -> dict[int, Weights]:
    snapshots: dict[int, Weights] = {}
    for key, weight in tensors.items():
        step, name = key.split("/")
        snapshots.setdefault(int(step), {})[name] = weight
    return dict(sorted(snapshots.items()))
