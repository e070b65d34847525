"""A counter's direction in the activations: its slope, with all else that we know held fixed.

Rows are grouped twice. A *stratum* is a position and a state of the machine, and has a regression
of its own, since a model that stores depth ÷ position has another slope at every position. A
*cell* is a stratum and a token. Taking away each cell's mean holds the token fixed.

The regressors Z are every counter's value and its zero test, so that a model which keeps only
"not zero" has no slope for the value. With G = Z'Z, the slopes for activations A are G⁻¹ Z'A. To
leave some regressors O out again takes no second inverse: with H = G⁻¹, row c of the smaller
regression's inverse is H[c] − H[c, O] H[O, O]⁻¹ H[O]. One inverse so serves every counter.
"""

from functools import cached_property

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from counterlens.analysis.causal.sample import Values
from counterlens.analysis.probing.targets import remaining
from counterlens.analysis.split import Indices
from counterlens.languages.trace import Trace
from counterlens.options import CausalTarget

# A slope is determined where its regressor, less what the others explain, has this sum of
# squares (about one string that differs by a step) and the fit has strings to spare.
_MIN_SQUARES = 0.5
_MIN_SPARE = 2
_RIDGE = 1e-4  # makes G invertible where regressors repeat each other
_ERASED_VALUES = {"depth": 4, "distance": 8}  # nearest zero, erased singly as well as the trend
_ROWS_FOR_LINKS = 8000


class Design:
    """The regressors of the fitted strings, which every hook shares."""

    def __init__(self, trace: Trace, held: Float[np.ndarray, "row held"] | None = None) -> None:
        """`held` is further regressors; with them, strata are positions alone."""
        self.trace, counters = trace, trace.counters
        self.n_counters = counters.shape[1]
        # A state that spells the counters out is one variable with them, and is not held fixed.
        self.n_states = int(trace.states.max()) + 1 if held is None and trace.legal.all() else 1
        if self.n_states > 1 and not _varies(self._cell_keys(trace), counters).any():
            self.n_states = 1
        self._known_cells, cells = np.unique(self._cell_keys(trace), return_inverse=True)
        self._known_strata, strata = np.unique(self._stratum_keys(trace), return_inverse=True)
        self.cells = torch.from_numpy(cells)
        # The last cell is empty, and stands for all that the fitted strings do not have.
        self.sizes = self.cells.bincount(minlength=len(self._known_cells) + 1)
        self._by_stratum = torch.from_numpy(np.argsort(strata, kind="stable")).split(
            np.bincount(strata).tolist()
        )
        columns = [counters, counters != 0, *([] if held is None else [held])]
        self._regressors = self.centred(torch.from_numpy(np.hstack(columns)).double())
        gram = self.products(self._regressors)
        # By Cholesky: after `torch.set_num_threads`, MKL's LU can crash on a batch of large ones.
        factor = torch.linalg.cholesky(gram + _RIDGE * torch.eye(gram.shape[1]))
        self._inverse = torch.cholesky_inverse(factor)
        rank = gram.shape[1] - _RIDGE * self._inverse.diagonal(dim1=1, dim2=2).sum(1)
        n_cells = np.bincount(strata[np.unique(cells, return_index=True)[1]])
        self._has_spare = (
            torch.from_numpy(np.bincount(strata) - n_cells) - rank.round() >= _MIN_SPARE
        )
        self._weights: dict[tuple[int, CausalTarget], Tensor] = {}

    def cells_of(self, trace: Trace) -> Indices:
        return _places(self._known_cells, self._cell_keys(trace))

    def strata_of(self, trace: Trace) -> Indices:
        return _places(self._known_strata, self._stratum_keys(trace))

    def strata_at(self, positions: Indices, counter: int, target: CausalTarget) -> Indices:
        """Where the state is not known: each position's largest stratum that has a slope."""
        found = np.full(
            max(positions.max(), self.trace.corpus.lengths.max()) + 1, len(self._known_strata)
        )
        usable = np.flatnonzero(self.determined(counter, target)[:-1])
        usable = usable[np.argsort([len(self._by_stratum[stratum]) for stratum in usable])]
        found[self._known_strata[usable] // self.n_states] = usable
        return found[positions]

    def means(self, values: Values) -> Float[Tensor, "cell feature"]:
        # About one of the cell's own rows, so that a cell of equal rows has exactly that mean.
        rows = torch.arange(len(values))
        base = values[torch.zeros_like(self.sizes).scatter_reduce(0, self.cells, rows, "amax")]
        sums = torch.zeros_like(base).index_add_(0, self.cells, values - base[self.cells])
        return base + sums / self.sizes.clamp(min=1)[:, None]

    def centred(self, values: Values) -> Values:
        return values - self.means(values)[self.cells]

    def products(self, centred: Values) -> Float[Tensor, "stratum regressor feature"]:
        """Z'A in each stratum."""
        parts = (self._regressors[rows].T @ centred[rows].double() for rows in self._by_stratum)
        return torch.stack(list(parts))

    def slopes(
        self,
        products: Float[Tensor, "stratum regressor feature"],
        counter: int,
        target: CausalTarget,
    ) -> Float[Tensor, "stratum feature"]:
        """Zero where not determined, as in the extra last row, which is for unknown strata."""
        slopes = (self._inverse_row(counter, target)[:, None] @ products)[:, 0]
        return (
            torch.nn.functional.pad(slopes, (0, 0, 0, 1))
            * torch.from_numpy(self.determined(counter, target))[:, None]
        )

    def determined(self, counter: int, target: CausalTarget) -> Bool[np.ndarray, " stratum"]:
        left_over = 1 / self._inverse_row(counter, target)[:, self._column(counter, target)]
        return np.append(((left_over >= _MIN_SQUARES) & self._has_spare).numpy(), False)

    @cached_property
    def linked(self) -> Bool[np.ndarray, "counter counter"]:
        """Whether one counter fixes another, as depth fixes the room left under a bound. Such
        counters are one variable: neither can be held still while the other moves."""
        cells, counters = (
            self.cells.numpy()[:_ROWS_FOR_LINKS],
            self.trace.counters[:_ROWS_FOR_LINKS],
        )
        differs = _differs_from_first(cells, counters)
        linked = np.eye(self.n_counters, dtype=bool)
        for counter, values in enumerate(counters.T):
            rows = np.flatnonzero(np.isin(cells, cells[differs[:, counter]]))
            if len(rows):
                given = cells[rows] * (int(np.ptp(values)) + 1) + values[rows]
                linked[counter] |= differs[rows].any(0) & ~_varies(given, counters[rows])
        return linked & linked.T

    @cached_property
    def configurations(self) -> Indices:
        """A number for each combination of cell, counters and top of stack that occurs."""
        trace = self.trace
        columns = [self.cells.numpy(), trace.counters, *([] if trace.top is None else [trace.top])]
        table = np.column_stack(columns)
        return pd.factorize(table @ np.random.default_rng(0).integers(2**40, size=table.shape[1]))[
            0
        ]

    def concept(
        self, counter: int, target: CausalTarget, *, from_the_right: bool
    ) -> Float[Tensor, "row column"]:
        """What `erase` removes: the target less its cell means, in columns of unit variance."""
        trace = self.trace
        labels = {"top": trace.top, "distance": trace.distance}.get(target)
        values = (trace.counters[:, counter] if labels is None else labels)[:, None]
        known = values >= 0 if labels is not None else np.ones_like(values, dtype=bool)
        if target in _ERASED_VALUES:
            nearest = sorted(np.unique(values[known]), key=abs)[: _ERASED_VALUES[target]]
            columns = np.hstack([values, values == nearest])
        else:
            columns = values != 0 if target == "nonzero" else values == np.unique(values[known])
        if from_the_right and labels is None:
            columns = np.hstack([columns, remaining(trace)[:, counter, None]])
        weights = torch.from_numpy(known).double()
        table = torch.from_numpy(columns).double() * weights
        means = self.means(table) / self.means(weights).clamp(min=1e-12)
        centred = (table - means[self.cells]) * weights
        spread = centred.square().mean(0).sqrt()
        return (centred / spread)[:, spread > 1e-9]

    def _inverse_row(
        self, counter: int, target: CausalTarget
    ) -> Float[Tensor, "stratum regressor"]:
        if (counter, target) not in self._weights:
            others = [int(k) for k in np.flatnonzero(self.linked[counter]) if k != counter]
            out = [*others, *(self.n_counters + other for other in others)]
            out += [counter] if target == "nonzero" else []
            row, block = self._inverse[:, self._column(counter, target)], self._inverse[:, out]
            if out:
                row = (
                    row - (torch.linalg.solve(block[:, :, out], row[:, out])[:, None] @ block)[:, 0]
                )
            self._weights[counter, target] = row
        return self._weights[counter, target]

    def _column(self, counter: int, target: CausalTarget) -> int:
        return counter + self.n_counters * (target == "nonzero")

    def _stratum_keys(self, trace: Trace) -> Indices:
        return trace.corpus.positions * self.n_states + trace.states.clip(max=self.n_states - 1)

    def _cell_keys(self, trace: Trace) -> Indices:
        return self._stratum_keys(trace) * len(trace.corpus.alphabet) + trace.corpus.symbols


def _places(known: Indices, keys: Indices) -> Indices:
    """Each key's place among the sorted `known` ones, or one past the last."""
    places = np.searchsorted(known, keys)
    return np.where(known.take(places, mode="clip") == keys, places, len(known))


def _differs_from_first(groups: Indices, values: np.ndarray) -> Bool[np.ndarray, "row column"]:
    codes = pd.factorize(groups)[0]
    firsts = np.empty(codes.max() + 1, dtype=np.int64)
    firsts[codes[::-1]] = np.arange(len(codes))[::-1]
    return values != values[firsts[codes]]


def _varies(groups: Indices, values: np.ndarray) -> Bool[np.ndarray, " column"]:
    return np.any(_differs_from_first(groups, values), axis=0)
