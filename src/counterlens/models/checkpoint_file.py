"""The file format of the paper's released checkpoints, read without running pickled code."""

import pickle
import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy._core.multiarray import scalar
from torch import Tensor

from counterlens.exceptions import InputError
from counterlens.folders import PathLike, as_path

EMBEDDING = "encoder.weight"
POSITIONS = "pos_encoder.pe"
LAYER = "transformer_encoder.layers"


class _Vocabulary:
    """Stands for the authors' class, whose attributes are all that we need."""

    w2id: dict[str, int]


# The scalar's home depends on the NumPy version that wrote the file.
_ALLOWED: list[Any] = [
    (_Vocabulary, "src.utils.helper.Voc"),
    (scalar, "numpy.core.multiarray.scalar"),
    (scalar, "numpy._core.multiarray.scalar"),
    np.dtype,
    np.dtypes.Float64DType,
]


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Tensor]  # under the authors' names, less "model."
    ids: dict[str, int]  # of the symbols; padding is 0
    layers: int
    width: int
    mlp_width: int
    outputs: int


def read_checkpoint(path: PathLike) -> Checkpoint:
    match _unpickle(path):
        case {"model_state_dict": dict(state), "voc": _Vocabulary(w2id=dict(ids))}:
            tensors = {
                str(name).removeprefix("model."): value.float()
                for name, value in state.items()
                if isinstance(value, Tensor)
            }
        case _:
            raise _not_the_format(path, "it needs the entries 'model_state_dict' and 'voc'")
    for name in (EMBEDDING, f"{LAYER}.0.linear1.weight", "decoder.weight"):
        if name not in tensors or tensors[name].ndim != 2:
            raise _not_the_format(path, f"it has no matrix 'model.{name}'")
    tokens, width = tensors[EMBEDDING].shape
    if not all(isinstance(token, int) and 0 <= token < tokens for token in ids.values()):
        raise _not_the_format(path, f"its vocabulary does not fit its {tokens} embeddings")
    checkpoint = Checkpoint(
        tensors=tensors,
        ids={symbol: token for symbol, token in ids.items() if token != 0},
        layers=sum(name.endswith(".linear1.weight") for name in tensors),
        width=width,
        mlp_width=len(tensors[f"{LAYER}.0.linear1.weight"]),
        outputs=len(tensors["decoder.weight"]),
    )
    _check_tensors(path, checkpoint)
    return checkpoint


def _unpickle(path: PathLike) -> object:
    file = as_path(path)
    # safe_globals forgets all that it was given on leaving, even what the user had allowed.
    allowed = [entry for entry in _ALLOWED if entry not in torch.serialization.get_safe_globals()]
    try:
        with torch.serialization.safe_globals(allowed), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected pickle protocol")
            return torch.load(file, map_location="cpu", weights_only=True)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except Exception as error:  # a damaged pickle can fail in any way
        refused = re.search(r"GLOBAL ([\w.]+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and refused:
            cause = f"it holds the pickled code {refused[1]}, which is never run"
        else:
            cause = "it is damaged, or torch.save did not write it"
        raise _not_the_format(path, cause) from None


def _check_tensors(path: PathLike, checkpoint: Checkpoint) -> None:
    width, hidden, tensors = checkpoint.width, checkpoint.mlp_width, checkpoint.tensors
    matrices = {"decoder.": (checkpoint.outputs, width)}
    shapes: dict[str, tuple[int, ...]] = {EMBEDDING: tuple(tensors[EMBEDDING].shape)}
    for layer in range(checkpoint.layers):
        matrices |= {
            f"{LAYER}.{layer}.self_attn.in_proj_": (3 * width, width),
            f"{LAYER}.{layer}.self_attn.out_proj.": (width, width),
            f"{LAYER}.{layer}.linear1.": (hidden, width),
            f"{LAYER}.{layer}.linear2.": (width, hidden),
        }
        for norm in ("norm1.weight", "norm1.bias", "norm2.weight", "norm2.bias"):
            shapes[f"{LAYER}.{layer}.{norm}"] = (width,)
    for stem, shape in matrices.items():
        shapes |= {f"{stem}weight": shape, f"{stem}bias": shape[:1]}
    if POSITIONS in tensors:
        shapes[POSITIONS] = (*tensors[POSITIONS].shape[:1], 1, width)
    if unknown := tensors.keys() - shapes.keys():
        raise _not_the_format(path, f"'model.{min(unknown)}' is not part of the architecture")
    for name, expected in shapes.items():
        if name not in tensors or tensors[name].shape != expected:
            raise _not_the_format(path, f"it has no 'model.{name}' of shape {list(expected)}")
        if not tensors[name].isfinite().all():
            raise _not_the_format(path, f"'model.{name}' holds numbers that are not finite")


def _not_the_format(path: PathLike, cause: str) -> InputError:
    return InputError(f"{path} is not a checkpoint in the paper's released format: {cause}")
