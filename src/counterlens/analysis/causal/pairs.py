"""Where to edit, and what the model does by itself when the counter really differs there.

Each edited row has a *donor*: a row with the same token, position and state whose counter has the
value that the edit aims at. So an edit only asks for a state that occurs, and the difference
between the two rows' outputs, the *natural change*, says what should follow.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from counterlens.analysis.causal.design import Design
from counterlens.analysis.causal.sample import EditSample
from counterlens.analysis.split import Indices
from counterlens.languages.language import Language
from counterlens.options import CausalTarget

MIN_STRINGS = 10  # in a group
_GROUPS_OF_EACH_KIND = 6
_CANDIDATES = 3  # for each row wanted and each counter, since not all have a donor that agrees


@dataclass(frozen=True, eq=False)
class Pairs:
    """Rows and donors among the tried rows, in groups that each make one change of value."""

    rows: Indices
    donors: Indices
    groups: Indices
    before: Indices
    after: Indices
    clean: Float[Tensor, "pair output"]
    natural: Float[Tensor, "pair output"]
    matters: Bool[np.ndarray, " group"]
    """Whether the language allows something else after the change."""
    merging: Float[Tensor, "output merged"] | None
    """Applied to outputs before they are compared."""


class Pairing:
    def __init__(self, sample: EditSample, design: Design, language: Language) -> None:
        self._sample, self._design, self._language = sample, design, language
        self._trace = trace = sample.tried
        self._cells, self._strata = design.cells_of(trace), design.strata_of(trace)
        self._flags = trace.counters != 0
        self._usable = trace.legal & (design.sizes.numpy()[self._cells] > 0)
        self._allowed = np.column_stack([language.allowed(trace), language.accepting(trace)])

    def pairs(self, counter: int, target: CausalTarget) -> Pairs | None:
        """None where no change of value occurs in enough strings."""
        # A stream of its own, so that a row is the same whatever else was asked for.
        rng = np.random.default_rng([self._sample.examinee.seed, counter])
        trace, others = self._trace, ~self._design.linked[counter]
        values, aims, usable = self._changes(counter, target)
        editable = usable & (trace.corpus.owners < self._sample.n_edited)
        if trace.top is not None:  # more depth alone would not say which bracket is on top
            editable &= trace.top >= 0
        if target != "top":
            editable &= self._design.determined(counter, target)[self._strata]
        donors = _Donors(self._cells, values, usable, self._flags[:, others] @ self._codes[others])
        candidates = pd.Series(rng.permutation(np.flatnonzero(editable)))
        most = _CANDIDATES * self._sample.effort.group * len(self._codes)
        candidates = candidates.groupby(values[candidates]).head(most).to_numpy()
        rows, after = (
            np.tile(candidates, len(aims)),
            np.concatenate([aim[candidates] for aim in aims]),
        )
        found, exact = donors.draw(rows, after, rng)
        table = pd.DataFrame({"row": rows, "donor": found, "before": values[rows], "after": after})
        # Those whose other zero tests agree come first; the rest are corrected for the difference.
        table = table[found >= 0].iloc[np.argsort(~exact[found >= 0], kind="stable")]
        table = table.assign(string=trace.corpus.owners[table["row"]])
        table = table.groupby(["before", "after"]).head(self._sample.effort.group)
        table = table[
            table.groupby(["before", "after"])["string"].transform("nunique") >= MIN_STRINGS
        ]
        return self._chosen(table, target, others) if len(table) else None

    def _changes(
        self, counter: int, target: CausalTarget
    ) -> tuple[Indices, list[Indices], np.ndarray]:
        """Each row's value, the values that it may be moved to, and whether it can take part."""
        trace = self._trace
        if target == "top":
            assert trace.top is not None and self._language.stack_pairs
            kinds = len(self._language.stack_pairs)
            aims = [(trace.top + shift) % kinds for shift in {1, kinds - 1}]
            return trace.top.astype(np.int64), aims, self._usable & (trace.top >= 0)
        values = trace.counters[:, counter].astype(np.int64)
        if target == "nonzero":
            return (values != 0).astype(np.int64), [(values == 0).astype(np.int64)], self._usable
        step = self._least_steps(counter)
        return values, [values + step, values - step], self._usable

    def _least_steps(self, counter: int) -> Indices:
        """For each row, the least that a counter can differ by in its state while all else stays:
        2 in Dyck-1 and Shuffle-k, where the position fixes the parity."""
        counters, own = self._trace.counters, self._design.linked[counter]
        rest = self._weighted_total - counters[:, own] @ self._codes[own]
        rows, states = (
            np.flatnonzero(self._usable),
            self._trace.states.clip(max=self._design.n_states - 1),
        )
        steps = np.zeros(self._design.n_states, dtype=np.int64)
        # With many counters, no two rows may agree in all the others.
        for groups in (rest * len(self._cells) + self._cells, self._cells):
            codes, values = pd.factorize(groups[rows])[0], counters[rows, counter]
            one_of_each = np.zeros(len(codes), dtype=np.int64)
            one_of_each[codes] = values
            gaps = values - one_of_each[codes]
            for state in np.flatnonzero(steps == 0):
                steps[state] = np.gcd.reduce(gaps[states[rows] == state])
            if steps.all():
                break
        return steps.clip(min=1)[states]

    def _chosen(self, table: pd.DataFrame, target: CausalTarget, others: np.ndarray) -> Pairs:
        """The changes that matter most, and those nearest zero that should leave all as it is."""
        table = table.assign(
            matters=self._answer_changes(table, target, others),
            size=table["before"].abs() + table["after"].abs(),
        )
        groups = table.groupby(["before", "after"], as_index=False)[["matters", "size"]].mean()
        groups = groups.assign(matters=groups["matters"] > 0.5).sort_values("size", kind="stable")
        groups = groups.groupby("matters").head(_GROUPS_OF_EACH_KIND).reset_index(drop=True)
        table = table.merge(groups[["before", "after"]].reset_index(names="group")).sort_values(
            "group", kind="stable"
        )
        rows, donors, group, before, after = (
            table[name].to_numpy(copy=True) for name in ("row", "donor", "group", "before", "after")
        )
        outputs = self._sample.outputs
        unequal = (self._flags[donors].astype(np.float32) - self._flags[rows]) * others
        natural = outputs[donors] - outputs[rows] - torch.from_numpy(unequal) @ self._flag_effects
        merging = self._merging(outputs.shape[1], self._sample.model.readout.symbol_blocks, target)
        clean = outputs[rows]
        if merging is not None:
            clean, natural = clean @ merging, natural @ merging
        return Pairs(
            rows,
            donors,
            group,
            before,
            after,
            clean,
            natural,
            groups["matters"].to_numpy(),
            merging,
        )

    def _answer_changes(
        self, table: pd.DataFrame, target: CausalTarget, others: np.ndarray
    ) -> np.ndarray:
        """Whether a right answer differs between row and donor, for this counter's sake."""
        rows, donors = table["row"].to_numpy(), table["donor"].to_numpy()
        task = self._sample.model.task
        if target == "top" or (task and task.numeric):
            return np.ones(len(rows))
        return (self._flags[rows] != self._flags[donors])[:, ~others].any(1) | self._bound_differs(
            rows, donors, others
        )

    def _bound_differs(self, rows: Indices, donors: Indices, others: np.ndarray) -> np.ndarray:
        """A bounded language allows less at its bound, with no zero test to show for it."""
        same_flags = (self._flags[rows] == self._flags[donors])[:, others].all(1)
        return same_flags & (self._allowed[rows].sum(1) != self._allowed[donors].sum(1))

    def _merging(self, width: int, blocks: tuple[int, ...], target: CausalTarget) -> Tensor | None:
        """Depth says that a stack's bracket may close, and not which: the closers count as one."""
        if target == "top" or not (pairs := self._language.stack_pairs) or not blocks:
            return None
        into = torch.arange(width)
        for first in blocks:
            into[[first + closing for _, closing in pairs]] = first + pairs[0][1]
        return torch.eye(width)[into]

    @cached_property
    def _flag_effects(self) -> Float[Tensor, "counter output"]:
        """What each counter's being above zero adds to the outputs, within a cell."""
        cells = torch.from_numpy(self._cells)
        flags = torch.from_numpy(self._flags).double()
        sums = flags.new_zeros(len(self._design.sizes), flags.shape[1]).index_add_(0, cells, flags)
        flags -= (sums / cells.bincount(minlength=len(sums)).clamp(min=1)[:, None])[cells]
        inverse = torch.linalg.pinv(flags.T @ flags, hermitian=True, atol=1e-6)
        return (inverse @ flags.T @ self._sample.outputs.double()).float()

    @cached_property
    def _codes(self) -> Indices:
        """Random weights, so that a sum over counters stands for all their values."""
        return np.random.default_rng(0).integers(2**40, size=self._flags.shape[1])

    @cached_property
    def _weighted_total(self) -> Indices:
        return self._trace.counters @ self._codes


class _Donors:
    """The usable rows, found by cell and value and, where possible, by the other zero tests."""

    def __init__(
        self, cells: Indices, values: Indices, usable: np.ndarray, context: Indices
    ) -> None:
        self._cells, self._context = cells, pd.factorize(context)[0]
        self._low, self._span = int(values.min()), int(np.ptp(values)) + 1
        pool = np.flatnonzero(usable)
        keys = self._keys(pool, values[pool]) + self._context[pool]
        order = np.argsort(keys)
        self._pool, self._sorted = pool[order], keys[order]

    def draw(
        self, rows: Indices, wanted: Indices, rng: np.random.Generator
    ) -> tuple[Indices, np.ndarray]:
        """A donor for each row, or -1; and whether it agrees in the other zero tests."""
        coarse = self._keys(rows, wanted)
        fine = coarse + self._context[rows]
        low, high = np.searchsorted(self._sorted, [fine, fine + 1])
        exact = high > low
        low[~exact], high[~exact] = np.searchsorted(
            self._sorted, [coarse[~exact], coarse[~exact] + len(self._context)]
        )
        exists = (high > low) & (wanted >= self._low) & (wanted < self._low + self._span)
        picks = low + (rng.random(len(rows)) * (high - low)).astype(np.int64)
        return np.where(
            exists, self._pool.take(picks, mode="clip") if len(self._pool) else -1, -1
        ), exact

    def _keys(self, rows: Indices, values: Indices) -> Indices:
        return (self._cells[rows] * self._span + values - self._low) * len(self._context)
