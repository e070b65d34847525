"""One causal test: the edits that it makes at a hook, and the effect that the answers show."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from counterlens.analysis.causal.directions import Regression
from counterlens.analysis.causal.editor import PLACEBOS, Editor
from counterlens.analysis.causal.outputs import Answers, Outputs
from counterlens.analysis.causal.sites import Sites, n_strings
from counterlens.analysis.causal.study import Activations
from counterlens.analysis.intervals import interval
from counterlens.languages.corpus import Corpus
from counterlens.options import CausalTarget, Method

Shares = Float[np.ndarray, "resample group"]
Deltas = Float[Tensor, "2 site feature"]  # the edit, and its placebo


@dataclass(frozen=True, eq=False)
class Trial:
    counter: int
    target: CausalTarget
    method: Method
    corpus: Corpus
    outputs: Outputs
    sites: Sites
    clean: Answers  # at the sites
    weights: Float[np.ndarray, "resample string"]  # the first is the sample itself
    regression: Regression

    def deltas(self, editor: Editor, activations: Activations, seed: int) -> Deltas:
        """What to add at each site; for `erase`, at every row of the corpus."""
        corpus, sites = self.corpus, self.sites
        if self.method == "erase":
            eraser = editor.eraser(self.counter, self.target)
            own = activations[: len(corpus.symbols)]
            edit = editor.erase(eraser, corpus.positions, corpus.symbols, own)
            return _with_placebo(edit, edit @ eraser.write.T, corpus.owners, editor, seed)
        positions = corpus.positions[sites.rows]
        if self.method == "steer":
            edit = editor.steer(self.regression, positions, sites.moves)
        else:
            gaps = activations[sites.moves] - activations[sites.rows]
            edit = editor.swap(self.regression, positions, gaps)
        # One random direction stands in for the counter's, so it is added and taken away in turn.
        sizes = edit.norm(dim=1) * torch.from_numpy(np.where(sites.wants_nonzero, 1, -1))
        turns = np.arange(len(edit)) - np.searchsorted(sites.groups, sites.groups)
        return _with_placebo(edit, sizes[:, None], turns, editor, seed)

    def measure(self, edited: Answers, placebo: Answers) -> dict[str, float]:
        effects = self._effects(edited, self.weights)
        low, high = interval(effects[1:]) if np.isfinite(effects[0]) else (np.nan, np.nan)
        spill = self.outputs.spill(self.sites.rows, self.clean, edited)
        return {
            "effect": float(effects[0]),
            "low": low,
            "high": high,
            "placebo": float(self._effects(placebo, self.weights[:1])[0]),
            "spill": spill if len(edited) else np.nan,
        }

    @cached_property
    def fewest_strings(self) -> int:
        """In any one group: an effect is only as sure as its thinnest side."""
        sites = self.sites
        sides = (sites.rows[sites.groups == group] for group in range(sites.n_groups))
        return min(n_strings(self.corpus, rows) for rows in sides)

    def _effects(self, answers: Answers, weights: np.ndarray) -> Float[np.ndarray, " resample"]:
        shares = self._shares(answers, weights)
        if self.method == "erase":
            above_chance = self._shares(self.clean, weights).mean(1) - 0.5
            effects = 1 - _ratio(shares.mean(1) - 0.5, above_chance)
        elif (self.method, self.target) == ("steer", "depth"):
            effects = (shares[:, ::2] - shares[:, 1::2]).min(1)
        else:
            effects = shares.mean(1)
        return effects.clip(0, 1)

    def _shares(self, answers: Answers, weights: np.ndarray) -> Shares:
        """The share of hits in each group."""
        sites = self.sites
        hits = self.outputs.says(sites.wants_nonzero, sites.rows, answers)
        cells = self.corpus.owners[sites.rows] * sites.n_groups + sites.groups
        size = len(self.corpus) * sites.n_groups
        counts = np.hstack(
            [
                np.bincount(of, minlength=size).reshape(len(self.corpus), -1)
                for of in (cells[hits], cells)
            ]
        )
        # Through torch, whose threads the model is using anyway.
        totals = torch.from_numpy(weights) @ torch.from_numpy(counts).float()
        return _ratio(*np.hsplit(totals.double().numpy(), 2))


def _with_placebo(
    edit: Activations,
    coordinates: Float[Tensor, "site rank"],
    turns: Int[np.ndarray, " site"],
    editor: Editor,
    seed: int,
) -> Deltas:
    """The placebo has the edit's coordinates in a random basis. Sites take the bases in turn."""
    bases = editor.random_bases(coordinates.shape[1], seed)
    placebo = torch.zeros_like(edit)
    which = torch.from_numpy(turns % PLACEBOS)
    for rank in range(coordinates.shape[1]):
        placebo.addcmul_(bases[:, rank][which], coordinates[:, rank, None])
    return torch.stack([edit, placebo])


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)
