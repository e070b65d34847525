"""Splitting a machine into independent machines whose members it interleaves.

Shuffle-8 has millions of configurations, and each of its eight factors has a few dozen.
"""

from dataclasses import dataclass

from counterlens.languages.spec import Case, DyckSpec, MachineSpec, Rule, Spec


@dataclass(frozen=True)
class Factor:
    spec: MachineSpec  # symbols and counters are renamed to numbers, so like factors are equal
    symbols: tuple[int, ...]  # their places in the whole machine's alphabet
    counters: tuple[int, ...]


def factors(spec: MachineSpec) -> list[Factor]:
    if len(spec.states) > 1 or len(spec.accept) > 1:
        return [_restrict(spec, set(spec.alphabet), set(spec.counters))]
    groups: list[tuple[set[str], set[str]]] = []
    for rule in spec.rule:
        symbols, counters = set(rule.read), rule.counters
        for linked in [group for group in groups if group[0] & symbols or group[1] & counters]:
            groups.remove(linked)
            symbols, counters = symbols | linked[0], counters | linked[1]
        groups.append((symbols, counters))
    # A counter that no rule touches still decides acceptance, and a factor needs a counter.
    untouched = set(spec.counters).difference(*(counters for _, counters in groups))
    return [_restrict(spec, symbols, counters | untouched) for symbols, counters in groups]


def bracket_pairs(spec: Spec) -> list[tuple[int, int]] | None:
    """Each counter's opening and closing symbol, if the machine is a shuffle of Dyck-1s."""
    if isinstance(spec, DyckSpec):
        return [(0, 1)] if len(spec.brackets) == 1 and spec.max_depth is None else None
    accept = spec.accept[0]
    if len(spec.states) > 1 or len(spec.accept) > 1 or set(accept.zero) != set(spec.counters):
        return None
    pairs = []
    for counter in spec.counters:
        steps = {
            (step, guard): rule.read[0]
            for rule in spec.rule
            for step, guard in ((1, ()), (-1, (counter,)))
            if (rule.add, rule.nonzero, rule.zero, rule.reset) == ({counter: step}, guard, (), ())
        }
        if len(steps) != 2:
            return None
        opening, closing = steps[1, ()], steps[-1, (counter,)]
        pairs.append((spec.alphabet.index(opening), spec.alphabet.index(closing)))
    return pairs if len(spec.alphabet) == len(spec.rule) == 2 * len(pairs) else None


def unlike_a_shuffle(spec: Spec) -> str:
    """Why `bracket_pairs` finds none, as words that follow "this machine"."""
    if isinstance(spec, MachineSpec):
        return f"has {len(spec.states)} states" if len(spec.states) > 1 else "has other rules"
    if len(spec.brackets) > 1:
        return "needs a stack, to know which kind of bracket closes next"
    return f"also bounds the depth at {spec.max_depth}"


def _restrict(spec: MachineSpec, symbols: set[str], counters: set[str]) -> Factor:
    symbol_name = {s: str(i) for i, s in enumerate(s for s in spec.alphabet if s in symbols)}
    counter_name = {c: str(i) for i, c in enumerate(c for c in spec.counters if c in counters)}

    def renamed(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(counter_name[name] for name in names if name in counters)

    rules = [
        Rule(
            state=rule.state,
            zero=renamed(rule.zero),
            nonzero=renamed(rule.nonzero),
            read=tuple(symbol_name[symbol] for symbol in rule.read),
            add={counter_name[name]: step for name, step in rule.add.items()},
            reset=renamed(rule.reset),
            goto=rule.goto,
        )
        for rule in spec.rule
        if rule.read[0] in symbols
    ]
    accept = [
        Case(state=case.state, zero=renamed(case.zero), nonzero=renamed(case.nonzero))
        for case in spec.accept
    ]
    restricted = MachineSpec(
        name=spec.name,
        alphabet=tuple(symbol_name.values()),
        counters=tuple(counter_name.values()) or ("unused",),
        start=spec.start,
        accept=tuple(accept),
        rule=tuple(rules),
    )
    return Factor(
        restricted,
        tuple(map(spec.alphabet.index, symbol_name)),
        tuple(map(spec.counters.index, counter_name)),
    )
