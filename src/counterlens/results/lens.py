"""A fitted probe, kept with a result and usable on any activations of its hook."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jaxtyping import Float, Shaped
from torch import Tensor, nn

from counterlens.exceptions import InputError
from counterlens.precision import full_precision
from counterlens.probes.probe import Probe


class Lens(nn.Module):
    """Activations as their hook gives them -> the target's value at each position.

    For a target with named classes, the value is an index into `names`.
    """

    def __init__(self, probe: Probe, shape: Sequence[int], names: Sequence[str] = ()) -> None:
        super().__init__()
        self.probe, self.shape, self.names = probe, tuple(shape), tuple(names)

    def forward(self, activations: Float[Tensor, "*batch feature"]) -> Shaped[Tensor, " *batch"]:
        axes = len(self.shape)
        if activations.shape[activations.ndim - axes :] != self.shape:
            raise InputError(
                f"this lens reads activations that end in the shape {self.shape}, "
                f"and was given {tuple(activations.shape)}"
            )
        with full_precision():
            return self.probe(activations.flatten(-axes) if axes else activations[..., None])


@dataclass(frozen=True)
class KeptLens:
    key: Mapping[str, Any]  # the columns that name its row of `scores`
    lens: Lens


def find_lens(kept: Sequence[KeptLens], wanted: Mapping[str, Any]) -> Lens:
    if not kept:
        raise InputError("this result holds no probes")
    for column, value in wanted.items():
        present = list(dict.fromkeys(entry.key.get(column) for entry in kept))
        if not isinstance(value, str | int | float) or value not in present:
            raise InputError(f"no probe here has {column}={value!r}; there are {present}")
        kept = [entry for entry in kept if entry.key.get(column) == value]
    if len(kept) > 1:
        choices = {
            column: list(dict.fromkeys(entry.key.get(column) for entry in kept))
            for column in kept[0].key
        }
        open_choices = (f"{name}= one of {v}" for name, v in choices.items() if len(v) > 1)
        raise InputError(f"{len(kept)} probes fit; also give {'; '.join(open_choices)}")
    return copy.deepcopy(kept[0].lens)
