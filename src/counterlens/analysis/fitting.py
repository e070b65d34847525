"""Fitting probes on one set of inputs, in every fold of a layout."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Shaped
from torch import Tensor

from counterlens.analysis.protocol import Layout
from counterlens.analysis.scoring import measure
from counterlens.options import Kind, Recipe
from counterlens.probes.data import ProbeData
from counterlens.probes.fit import fit_probes
from counterlens.probes.probe import Probe, predict


@dataclass(frozen=True, eq=False)
class Fitted:
    probe: Probe  # of the first fold
    predicted: Shaped[np.ndarray, " scored"]
    validation: float


class Fitter:
    def __init__(self, layout: Layout, inputs: Float[Tensor, "row feature"], seed: int) -> None:
        """`inputs` are in the layout's order."""
        self._layout, self._seed, self._device = layout, seed, inputs.device
        first = layout.folds[0]
        parts = [inputs.split([len(first.fit), len(first.validation), len(first.test)])]
        if len(layout.folds) > 1:
            by_row = inputs[torch.from_numpy(np.argsort(layout.order))]
            parts += [
                (by_row[f.fit], by_row[f.validation], by_row[f.test]) for f in layout.folds[1:]
            ]
        # Unlabelled as yet: every labelling shares what is worked out from the inputs.
        self._parts = [
            (ProbeData(fit, fit[:, :0]), validation, test) for fit, validation, test in parts
        ]

    def __call__(
        self, labels: Sequence[np.ndarray], kind: Kind, layers: int, recipe: Recipe
    ) -> list[Fitted]:
        """A probe for each labelling of the layout's rows."""
        dtype = torch.int64 if kind == "classify" else torch.float32

        def at(rows: np.ndarray) -> Tensor:
            stacked = np.stack([column[rows] for column in labels], axis=1)
            return torch.from_numpy(stacked).to(self._device, dtype)

        probes, on_test, on_validation = [], [], []
        for fold, (fit, validation, test) in zip(self._layout.folds, self._parts, strict=True):
            checked = ProbeData(validation, at(fold.validation))
            fitted = fit_probes(
                fit.with_labels(at(fold.fit)), checked, kind, layers, recipe, self._seed
            )
            probes.append(fitted)
            on_test.append(predict(fitted, test))
            on_validation.append(predict(fitted, validation))
        tested, validated = (torch.cat(found).T.cpu().numpy() for found in (on_test, on_validation))
        return [
            Fitted(
                probes[0][index].cpu(),
                np.ascontiguousarray(tested[index]),
                measure(kind, column[self._layout.validated], validated[index]),
            )
            for index, column in enumerate(labels)
        ]
