"""The general k-counter machine (Tiwari, Gupta and Hahn, Appendix A), run on many strings at once.

Rule 0 is the absence of a rule. A string that meets it is illegal, and its state is `dead`.
"""

from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int, UInt64

from counterlens.languages.corpus import Corpus
from counterlens.languages.spec import Case, MachineSpec
from counterlens.languages.trace import Counters, States, Trace

STATUS_NAMES = ("T", "P", "F")  # a member, a legal prefix, illegal
_MAX_TABLE = 2**18


class Machine:
    def __init__(self, spec: MachineSpec) -> None:
        self.spec = spec
        self.n_symbols, self.n_counters = len(spec.alphabet), len(spec.counters)
        self.dead = len(spec.states)
        rules = spec.rule
        self._zero = np.array([0, *(self._bits(rule.zero) for rule in rules)], dtype=np.uint64)
        self._nonzero = np.array([0, *(self._bits(r.nonzero) for r in rules)], dtype=np.uint64)
        self._add = np.zeros((len(rules) + 1, self.n_counters), dtype=np.int32)
        self._add[1:] = [[rule.add.get(name, 0) for name in spec.counters] for rule in rules]
        self._keep = np.ones_like(self._add)
        self._keep[1:] = [[name not in rule.reset for name in spec.counters] for rule in rules]
        self._resets = not self._keep.all()
        gotos = (-1 if rule.goto is None else spec.states.index(rule.goto) for rule in rules)
        self._goto = np.array([-1, *gotos])

    def step(
        self, states: States, counters: Counters, symbols: Int[np.ndarray, " row"]
    ) -> tuple[States, Counters]:
        rules = self._fitting(states, counters, symbols)
        states, counters = self._apply(rules, states, counters)
        return np.where(rules > 0, states, self.dead), counters

    def run(self, corpus: Corpus) -> Trace:
        """Where no rule fits, the nearest one is followed, so that the counters keep counting."""
        longest_first = np.argsort(-corpus.lengths.astype(np.int16), kind="stable")
        rows = corpus.starts[longest_first]
        running = len(corpus) - np.cumsum(np.bincount(corpus.lengths))[:-1]
        states = np.zeros(len(corpus), dtype=np.int64)
        counters = np.zeros((len(corpus), self.n_counters), dtype=np.int32)
        visited = [(rows[:0], states[:0], counters[:0], np.ones(0, dtype=bool))]
        for position, count in enumerate(running):
            at, states, counters = rows[:count] + position, states[:count], counters[:count]
            symbols = corpus.symbols.take(at)
            rules = self._fitting(states, counters, symbols)
            if not (fits := rules > 0).all():
                rules = np.where(fits, rules, self._nearest[states, symbols])
            states, counters = self._apply(rules, states, counters)
            visited.append((at, states, counters, fits))
        at, states, counters, fits = map(np.concatenate, zip(*visited, strict=True))
        by_row = np.empty_like(at)
        by_row[at] = np.arange(len(at))
        legal, states = corpus.all_so_far(fits.take(by_row)), states.take(by_row)
        states[~legal] = self.dead
        return Trace(corpus, counters.take(by_row, axis=0), states, legal)

    def allowed(self, trace: Trace) -> Bool[np.ndarray, "row symbol"]:
        states, counters = trace.states, trace.counters
        flags = self._flags(counters)
        if self._table is not None:
            return (self._table > 0).take(self._case(states, flags), axis=0)
        columns = [self._search(states, flags, np.array(s)) > 0 for s in range(self.n_symbols)]
        return np.stack(columns, axis=1)

    def accepting(self, states: States, counters: Counters) -> Bool[np.ndarray, " row"]:
        flags = self._flags(counters)
        accepted = np.zeros(len(states), dtype=bool)
        for case in self.spec.accept:
            zero, nonzero = np.uint64(self._bits(case.zero)), np.uint64(self._bits(case.nonzero))
            accepted |= np.isin(states, self._states_of(case)) & _passes(flags, zero, nonzero)
        return accepted

    def _fitting(
        self, states: States, counters: Counters, symbols: Int[np.ndarray, " row"]
    ) -> Int[np.ndarray, " row"]:
        flags = self._flags(counters)
        if self._table is None:
            return self._search(states, flags, symbols)
        return self._table.take(self._case(states, flags) * self.n_symbols + symbols)

    def _apply(
        self, rules: Int[np.ndarray, " row"], states: States, counters: Counters
    ) -> tuple[States, Counters]:
        if self._resets:
            counters = counters * self._keep.take(rules, axis=0)
        goto = self._goto.take(rules)
        return np.where(goto < 0, states, goto), counters + self._add.take(rules, axis=0)

    def _bits(self, names: tuple[str, ...]) -> int:
        return sum(1 << self.spec.counters.index(name) for name in names)

    def _states_of(self, case: Case) -> list[int]:
        states = self.spec.states
        return [states.index(state) for state in case.state or states]

    def _flags(self, counters: Counters) -> UInt64[np.ndarray, " row"]:
        """Bit i is set where counter i is not zero."""
        nonzero = counters != 0
        small = np.min_scalar_type(2**self.n_counters - 1)
        flags = nonzero[:, 0].astype(small)
        for counter in range(1, self.n_counters):
            flags |= nonzero[:, counter] * small.type(1 << counter)
        return flags

    def _case(self, states: States, flags: np.ndarray) -> Int[np.ndarray, " row"]:
        return (states << self.n_counters) + flags

    def _search(self, states: np.ndarray, flags: np.ndarray, symbols: np.ndarray) -> np.ndarray:
        """The rule that fits each state, set of flags and symbol."""
        found = np.zeros(np.broadcast_shapes(states.shape, symbols.shape), dtype=np.int64)
        for candidates in self._candidates:
            rules = candidates[states, symbols]
            found += rules * _passes(flags, self._zero[rules], self._nonzero[rules])
        return found

    @cached_property
    def _candidates(self) -> Int[np.ndarray, "slot state symbol"]:
        """The rules for each state and symbol, which differ in their guards."""
        filled = np.zeros((self.dead + 1, self.n_symbols), dtype=np.int64)
        slots: list[np.ndarray] = []
        for number, rule in enumerate(self.spec.rule, 1):
            symbols = [self.spec.alphabet.index(symbol) for symbol in rule.read]
            cells = np.ix_(self._states_of(rule), symbols)
            slot = int(filled[cells].max())
            if slot == len(slots):
                slots.append(np.zeros(filled.shape, dtype=np.int16))
            slots[slot][cells], filled[cells] = number, slot + 1
        return np.stack(slots)

    @cached_property
    def _nearest(self) -> Int[np.ndarray, "state symbol"]:
        """The first rule that reads a symbol in a state, whatever its guards; else in any state."""
        none = len(self.spec.rule) + 1
        in_state = np.where(self._candidates > 0, self._candidates, none).min(axis=0)
        nearest = np.where(in_state < none, in_state, in_state.min(axis=0))
        return np.where(nearest < none, nearest, 0)

    @cached_property
    def _table(self) -> Int[np.ndarray, "case symbol"] | None:
        """`_search` worked out for every case, unless there are too many."""
        cases = (self.dead + 1) << self.n_counters
        if cases * self.n_symbols > _MAX_TABLE:
            return None
        states, flags = np.divmod(np.arange(cases)[:, None], 2**self.n_counters)
        return self._search(states, flags.astype(np.uint64), np.arange(self.n_symbols))


def _passes(
    flags: np.ndarray, zero: np.ndarray | np.uint64, nonzero: np.ndarray | np.uint64
) -> np.ndarray:
    return (flags & (zero | nonzero)) == nonzero
