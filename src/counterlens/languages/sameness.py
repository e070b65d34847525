"""A form of a language's rules that leaves out names and the order and grouping of rules."""

from collections.abc import Hashable

from counterlens.languages.factors import bracket_pairs
from counterlens.languages.spec import Case, DyckSpec, MachineSpec, Spec


def canonical(spec: Spec) -> Hashable:
    """Equal for two specs only if they label every string alike."""
    if isinstance(spec, DyckSpec):
        return spec.alphabet, spec.max_depth
    if bracket_pairs(spec) == [(0, 1)]:
        return spec.alphabet, None  # Dyck-1 can be written either way
    return _canonical_machine(spec)


def _canonical_machine(spec: MachineSpec) -> Hashable:
    """Counters go by their place, and states by the order in which the start leads to them."""

    def places(names: tuple[str, ...]) -> tuple[int, ...]:
        return tuple(sorted(map(spec.counters.index, names)))

    def guard(case: Case) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return places(case.zero), places(case.nonzero)

    effects = [
        (guard(rule), tuple(rule.add.get(name, 0) for name in spec.counters), places(rule.reset))
        for rule in spec.rule
    ]
    states, described = [spec.start], []
    for state in states:
        moves = sorted(
            (symbol, effect, rule.goto or state)
            for rule, effect in zip(spec.rule, effects, strict=True)
            if state in (rule.state or [state])
            for symbol in rule.read
        )
        states += dict.fromkeys(goto for *_, goto in moves if goto not in states)
        numbered = tuple((symbol, effect, states.index(goto)) for symbol, effect, goto in moves)
        accepts = frozenset(guard(case) for case in spec.accept if state in (case.state or [state]))
        described.append((numbered, accepts))
    return spec.alphabet, len(spec.counters), tuple(described)
