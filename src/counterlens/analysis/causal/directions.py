"""A counter's direction at each position: its slope, with the token and other counters fixed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from counterlens.analysis.causal.study import Activations, Labelled
from counterlens.options import CausalTarget

# A slope is determined where its regressor, less what the others explain, has this sum of
# squares (about one string that differs by a step) and the fit has strings to spare.
_MIN_SQUARES = 0.5
_MIN_SPARE = 3
_ERASED_VALUES = 4  # the values nearest zero are erased one by one, as well as the trend


class Design:
    """The regressors of the fitted strings, which every hook shares.

    A cell is a position and a current token. Taking away each cell's mean is the same as
    regressing on the token at each position.
    """

    def __init__(self, strings: Labelled, held: Float[np.ndarray, "row held"] | None = None):
        corpus, counters = strings.corpus, strings.counters
        self.strings = strings
        self.n_positions, self.n_symbols = int(corpus.lengths.max()), len(corpus.alphabet)
        self.cells = self.cells_of(corpus.positions, corpus.symbols)
        # The last cell is empty, and stands for every position past the fitted strings.
        self.sizes = self.cells.bincount(minlength=self.n_positions * self.n_symbols + 1)
        order = torch.from_numpy(np.argsort(corpus.positions, kind="stable"))
        self.by_position = order.split(np.bincount(corpus.positions).tolist())
        columns = [counters, counters != 0] if held is None else [counters, counters != 0, held]
        self.regressors = self.centred(torch.from_numpy(np.hstack(columns)).double())
        self.gram = self.products(self.regressors)
        self._concepts: dict[tuple[int, CausalTarget], Tensor] = {}

    @cached_property
    def configurations(self) -> Int[Tensor, " row"]:
        """A number for each combination of position, token and counters that occurs."""
        numbers = self.cells
        for values in torch.from_numpy(self.strings.counters).long().T:
            values = values - values.min()
            numbers = (numbers * (values.max() + 1) + values).unique(return_inverse=True)[1]
        return numbers

    def cells_of(
        self, positions: Int[np.ndarray, " row"], symbols: Int[np.ndarray, " row"]
    ) -> Int[Tensor, " row"]:
        cells = torch.from_numpy(positions * self.n_symbols + symbols)
        return cells.clamp(max=self.n_positions * self.n_symbols)

    def means(self, values: Activations) -> Float[Tensor, "cell feature"]:
        # About one of the cell's own rows, so that a cell of equal rows has exactly that mean.
        member = torch.zeros_like(self.sizes).scatter_reduce(
            0, self.cells, torch.arange(len(values)), "amax"
        )
        base = values[member]
        sums = torch.zeros_like(base).index_add_(0, self.cells, values - base[self.cells])
        return base + sums / self.sizes.clamp(min=1)[:, None]

    def centred(self, values: Activations) -> Activations:
        return values - self.means(values)[self.cells]

    def products(self, centred: Activations) -> Float[Tensor, "pos regressor feature"]:
        return torch.stack(
            [self.regressors[rows].T @ centred[rows].double() for rows in self.by_position]
        )

    def concept(self, counter: int, target: CausalTarget) -> Float[Tensor, "row column"]:
        """What `erase` removes: the target less its cell means, in columns of unit variance."""
        if (counter, target) not in self._concepts:
            values = self.strings.counters[:, counter, None]
            nearest = sorted(np.unique(values), key=abs)[:_ERASED_VALUES]
            columns = values != 0 if target == "nonzero" else np.hstack([values, values == nearest])
            centred = self.centred(torch.from_numpy(columns).double())
            spread = centred.square().mean(0).sqrt()
            self._concepts[counter, target] = (centred / spread)[:, spread > 0]
        return self._concepts[counter, target]

    def regression(self, counter: int, target: CausalTarget) -> "Regression":
        """On the target, and on each other counter's value and whether that is zero."""
        n_counters = self.strings.counters.shape[1]
        own = [counter, n_counters + counter]
        others = [column for column in range(self.gram.shape[1]) if column not in own]
        return Regression(self, [own[target == "nonzero"], *others])


@dataclass(frozen=True, eq=False)
class Regression:
    """One least-squares fit a position, on some of a design's regressors; the target is first."""

    design: Design
    columns: list[int]

    @cached_property
    def _gram(self) -> Float[Tensor, "pos column column"]:
        return self.design.gram[:, self.columns][:, :, self.columns]

    @cached_property
    def determined(self) -> Bool[Tensor, " pos"]:
        gram, design = self._gram, self.design
        explained = gram[:, :1, 1:] @ _inverse(gram[:, 1:, 1:]) @ gram[:, 1:, :1]
        sizes = design.sizes[:-1].view(design.n_positions, -1)
        rank = torch.linalg.matrix_rank(gram, hermitian=True, atol=1e-6)
        spare = sizes.sum(1) - sizes.count_nonzero(1) - rank
        return (gram[:, 0, 0] - explained[:, 0, 0] >= _MIN_SQUARES) & (spare >= _MIN_SPARE)

    def covers(self, positions: Int[np.ndarray, " row"]) -> Bool[np.ndarray, " row"]:
        return np.isin(positions, self.determined.nonzero().numpy())

    def slopes(
        self, products: Float[Tensor, "pos regressor feature"]
    ) -> Float[Tensor, "pos column feature"]:
        return _inverse(self._gram) @ products[:, self.columns]

    def direction(
        self, products: Float[Tensor, "pos regressor feature"]
    ) -> Float[Tensor, "pos feature"]:
        """The target's slope; zero where it is not determined."""
        return self.slopes(products)[:, 0] * self.determined[:, None]


def _inverse(gram: Float[Tensor, "pos column column"]) -> Float[Tensor, "pos column column"]:
    return torch.linalg.pinv(gram, hermitian=True, atol=1e-6)
