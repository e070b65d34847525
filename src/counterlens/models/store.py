"""A model folder: safetensors and JSON, the same under either TransformerLens version."""

import hashlib
from pathlib import Path
from typing import Any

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
from counterlens.options import Checked, TaskName, check
from counterlens.public import public
from counterlens.subjects.backend.base import agree
from counterlens.subjects.backend.choice import lent
from counterlens.subjects.backend.versions import HookedModel, build, weights_of
from counterlens.subjects.card import Architecture, Card, History, Source, Weights, card_of
from counterlens.tasks import TASKS

FORMAT_VERSION = 1
DESCRIPTION = "model.json"
WEIGHTS = "model.safetensors"
TRAINED_ON = "trained_on.safetensors"
SNAPSHOTS = "snapshots.safetensors"


class _Description(Checked):
    format_version: int
    task: TaskName
    source: Source
    architecture: Architecture
    language: dict[str, Any]
    details: History
    sha256: dict[str, str]  # of each tensor file in the folder


@public
def save(model: HookedModel, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a model folder, whole or not at all.

    A model whose weights have changed since it was made is saved without its recognition rate and
    training strings, which no longer describe it. One that has changed in any other way is refused.

    Args:
        model: From `train`, `compile_tracr`, `import_checkpoint` or `load`.
        path: The folder.
        overwrite: Replace an earlier model there.
    """
    card = card_of(model)
    if card is None:
        raise InputError(
            "only a model from train, compile_tracr, import_checkpoint or load can be saved, "
            f"and this {type(model).__name__} is not one"
        )
    files = {WEIGHTS: weights_of(model)}
    if misfit := _misfit(files[WEIGHTS], card.architecture):
        raise InputError(f"cannot save a model whose architecture has been changed: {misfit}")
    _check_outputs(model, card, files[WEIGHTS])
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
            details=card.history,
            sha256={name: _write(draft / name, tensors) for name, tensors in files.items()},
        )
        folders.write_json(
            draft / DESCRIPTION, description.model_dump() | {"details": card.details}
        )


@public
def load(path: PathLike) -> HookedModel:
    """Open a model folder of this or any earlier release, in float32 on the CPU.

    Args:
        path: The folder. The model needs nothing outside it.
    """
    folder = folders.readable(path)
    record = folders.read_versioned(folder, DESCRIPTION, "model", FORMAT_VERSION)
    damaged = f"{folder / DESCRIPTION} is damaged"
    description = check(_Description, record, damaged)
    language = Language(parse_spec(description.language, f"{damaged}: language"))
    architecture = description.architecture
    expected = (len(language.alphabet), TASKS[description.task].n_logits(language))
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
        history=description.details,
        snapshots=_by_step(files.get(SNAPSHOTS, {})),
    )


def _check_outputs(model: HookedModel, card: Card, weights: Weights) -> None:
    """The folder holds only weights, so they alone must give the model's outputs."""
    architecture, first = card.architecture, next(model.parameters())
    shape = (8, min(architecture.context, 48))
    tokens = torch.randint(architecture.symbols, shape, generator=torch.Generator().manual_seed(0))
    if architecture.bos:
        tokens[:, 0] = architecture.bos_id
    reloaded = build(architecture, weights, card.language.alphabet)
    with lent(model, None):
        given, expected = model(tokens.to(first.device)).cpu(), reloaded(tokens)
    if not agree(given, expected, None if first.dtype.itemsize >= 4 else 0.1):
        raise InputError(
            "cannot save this model: its weights alone give other outputs than it does, so it "
            "would load as another model; remove its hooks (model.reset_hooks()), and undo any "
            "change to its modules, such as another activation function"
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
