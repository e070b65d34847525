"""Finding a legal prefix that no member continues: after it, "may follow" labels are wrong.

The question is undecidable for two counters, so this is a bounded search. Rules test only for
zero, which makes a dead end show among the first configurations that a machine reaches.
"""

import heapq
from collections.abc import Iterator

from counterlens.languages.factors import factors
from counterlens.languages.spec import Case, MachineSpec

Configuration = tuple[str, tuple[int, ...]]
_PREFIXES = 3_000
_CONTINUATIONS = 30_000


def find_dead_end(spec: MachineSpec) -> list[str] | None:
    """The tokens of a shortest such prefix; empty if the machine has no member at all."""
    for factor in factors(spec):
        if (prefix := _Search(factor.spec).first_dead_end()) is not None:
            return [spec.alphabet[factor.symbols[int(symbol)]] for symbol in prefix]
    return None


class _Search:
    def __init__(self, spec: MachineSpec) -> None:
        self.spec = spec
        self.place = {name: index for index, name in enumerate(spec.counters)}
        self.rules = {
            state: [rule for rule in spec.rule if rule.state is None or state in rule.state]
            for state in spec.states
        }
        self.completable: set[Configuration] = set()

    def first_dead_end(self) -> tuple[str, ...] | None:
        start = (self.spec.start, (0,) * len(self.spec.counters))
        prefixes: dict[Configuration, tuple[str, ...]] = {start: ()}
        queue = [start]
        for configuration in queue:
            effort = self._effort_to_complete(configuration)
            if effort is None:
                return prefixes[configuration]
            if effort > _CONTINUATIONS // 10:
                continue  # longer prefixes could outrun the search, and pass for dead ends
            for symbol, following in self._moves(configuration):
                new_state = following[0] != configuration[0] and len(queue) < 2 * _PREFIXES
                short = len(prefixes[configuration]) < len(self.spec.states) + 64
                if following not in prefixes and short and (len(queue) < _PREFIXES or new_state):
                    prefixes[following] = (*prefixes[configuration], symbol)
                    queue.append(following)
        return None

    def _effort_to_complete(self, start: Configuration) -> int | None:
        """Configurations tried, smallest counters first, since members mostly end near zero."""
        parents: dict[Configuration, Configuration | None] = {start: None}
        frontier = [(0, start)]
        for effort in range(_CONTINUATIONS + 2 * sum(map(abs, start[1]))):
            if not frontier:
                break
            current = heapq.heappop(frontier)[1]
            if current in self.completable or any(self._fits(c, current) for c in self.spec.accept):
                on_path: Configuration | None = current
                while on_path is not None:
                    self.completable.add(on_path)
                    on_path = parents[on_path]
                return effort
            for _, following in self._moves(current):
                if following not in parents:
                    parents[following] = current
                    size = -1 if following in self.completable else sum(map(abs, following[1]))
                    heapq.heappush(frontier, (size, following))
        return None

    def _fits(self, case: Case, configuration: Configuration) -> bool:
        state, values = configuration
        return (
            (case.state is None or state in case.state)
            and not any(values[self.place[name]] for name in case.zero)
            and all(values[self.place[name]] for name in case.nonzero)
        )

    def _moves(self, configuration: Configuration) -> Iterator[tuple[str, Configuration]]:
        state, values = configuration
        for rule in self.rules[state]:
            if self._fits(rule, configuration):
                updated = tuple(
                    0 if name in rule.reset else value + rule.add.get(name, 0)
                    for name, value in zip(self.spec.counters, values, strict=True)
                )
                yield rule.read[0], (rule.goto or state, updated)
