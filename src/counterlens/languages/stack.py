"""Dyck-k, whose brackets must nest, run on many strings at once without building a stack.

Symbol 2i opens pair i, and symbol 2i + 1 closes it.
"""

import numpy as np
from jaxtyping import Bool, Int

from counterlens.languages import limits
from counterlens.languages.corpus import Corpus
from counterlens.languages.spec import DyckSpec
from counterlens.languages.trace import Counters, States, Trace


class Stack:
    """Stands where `Machine` does, with one legal state and one counter, the depth."""

    dead = 1

    def __init__(self, spec: DyckSpec) -> None:
        self.n_pairs = len(spec.brackets)
        self.max_depth = min(spec.max_depth or limits.MAX_LENGTH + 1, limits.MAX_LENGTH + 1)

    def run(self, corpus: Corpus) -> Trace:
        opens, pairs = corpus.symbols & 1 == 0, corpus.symbols >> 1
        depths = depths_of(corpus, opens)
        top_rows = rows_on_top(opens, depths)
        top = pairs.take(top_rows)
        closes_top = pairs == np.roll(top, 1)
        fits = np.where(opens, depths <= self.max_depth, (depths >= 0) & closes_top)
        legal = corpus.all_so_far(fits)
        counters, states = depths[:, None], (~legal).astype(np.int64)
        if self.n_pairs == 1:
            return Trace(corpus, counters, states, legal)
        filled = legal & (depths > 0)
        distance = np.where(filled, np.arange(len(top_rows)) - top_rows, -1)
        top = np.where(filled, top, np.int64(-1))
        return Trace(corpus, counters, states, legal, top, distance)

    def allowed(self, trace: Trace) -> Bool[np.ndarray, "row symbol"]:
        depths, legal = trace.counters[:, 0], trace.states != self.dead
        top = np.where(depths > 0, 0, -1) if trace.top is None else trace.top
        # A row for each top and a last one for the empty stack, without and with room to open.
        table = np.zeros((2, self.n_pairs + 1, 2 * self.n_pairs), dtype=bool)
        table[:, :-1, 1::2] = np.eye(self.n_pairs, dtype=bool)
        table[1, :, ::2] = True
        has_room = legal & (depths < self.max_depth)
        cases = has_room * (self.n_pairs + 1) + np.where(legal & (top >= 0), top, self.n_pairs)
        return table.reshape(-1, 2 * self.n_pairs).take(cases, axis=0)

    def accepting(self, states: States, counters: Counters) -> Bool[np.ndarray, " row"]:
        return (states != self.dead) & (counters[:, 0] == 0)


def depths_of(corpus: Corpus, opens: Bool[np.ndarray, " row"]) -> Int[np.ndarray, " row"]:
    return corpus.running_sum(2 * opens.astype(np.int32) - 1).astype(np.int32)


def rows_on_top(
    opens: Bool[np.ndarray, " row"], depths: Int[np.ndarray, " row"]
) -> Int[np.ndarray, " row"]:
    """The row of the innermost open bracket. It means nothing where none is open.

    That bracket is the last one to have opened at the present depth. So among the rows of one
    depth, in order, each opening bracket is carried forward until the next.
    """
    by_depth = np.argsort(depths.astype(np.int16), kind="stable")
    last_opening = np.maximum.accumulate(np.arange(len(opens)) * opens.take(by_depth))
    rows = np.empty_like(by_depth)
    rows[by_depth] = by_depth.take(last_opening)
    return rows
