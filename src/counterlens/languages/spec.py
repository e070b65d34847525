"""The description of a language, as a language file gives it, and its checks."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import Field, StrictInt

from counterlens.exceptions import InputError, suggest
from counterlens.languages import limits
from counterlens.options import Checked, NotEmpty, Several, check

Names = Annotated[tuple[str, ...], Several]
Step = Annotated[StrictInt, Field(ge=-limits.MAX_STEP, le=limits.MAX_STEP)]
PAD, BOS = "<|pad|>", "<|bos|>"


class Case(Checked):
    """A set of configurations: these states (any, if None), with these counters zero or not."""

    state: Annotated[Names, NotEmpty] | None = None
    zero: Names = ()
    nonzero: Names = ()


class Rule(Case):
    read: Annotated[Names, NotEmpty]
    add: dict[str, Step] = Field(default_factory=dict)
    reset: Names = ()
    goto: Annotated[str, NotEmpty] | None = None

    @property
    def counters(self) -> set[str]:
        return {*self.zero, *self.nonzero, *self.add, *self.reset}


class MachineSpec(Checked):
    name: Annotated[str, NotEmpty]
    alphabet: Annotated[tuple[str, ...], NotEmpty]
    counters: Annotated[tuple[str, ...], NotEmpty]
    start: str = "start"
    accept: Annotated[tuple[Case, ...], NotEmpty]
    rule: Annotated[tuple[Rule, ...], NotEmpty]

    @property
    def states(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([self.start, *(r.goto for r in self.rule if r.goto)]))


class DyckSpec(Checked):
    """Brackets that must nest, and never deeper than `max_depth` if there is one."""

    name: Annotated[str, NotEmpty]
    brackets: Annotated[tuple[tuple[str, str], ...], NotEmpty]
    max_depth: Annotated[StrictInt, Field(ge=1)] | None = None

    @property
    def alphabet(self) -> tuple[str, ...]:
        return tuple(symbol for pair in self.brackets for symbol in pair)

    @property
    def counters(self) -> tuple[str, ...]:
        return ("depth",)

    @property
    def states(self) -> tuple[str, ...]:
        return ("start",)


Spec = MachineSpec | DyckSpec


def parse_spec(values: Mapping[str, Any], where: str) -> Spec:
    """A checked description. Errors start with `where` and name the rule and the key."""
    if not isinstance(values, Mapping):
        raise InputError(f"{where} is {values!r:.60}, and must be a table of keys")
    return _parse_dyck(values, where) if "brackets" in values else _parse_machine(values, where)


def _parse_dyck(values: Mapping[str, Any], where: str) -> DyckSpec:
    spec = check(DyckSpec, values, where)
    _check_size(where, "pairs of brackets", len(spec.brackets), limits.MAX_PAIRS)
    check_alphabet(spec.alphabet, f"{where}: key 'brackets'")
    return spec


def _parse_machine(values: Mapping[str, Any], where: str) -> MachineSpec:
    parsed = dict(values)
    for key, kind in (("accept", Case), ("rule", Rule)):
        if isinstance(entries := values.get(key), list | tuple):
            parsed[key] = [
                check(kind, entry, f"{where}, {key} {number}")
                for number, entry in enumerate(entries, 1)
            ]
        elif entries is not None:
            raise InputError(f"{where}: key {key!r} must be a list of tables; write [[{key}]]")
    spec = check(MachineSpec, parsed, where)
    _check_size(where, "symbols", len(spec.alphabet), limits.MAX_SYMBOLS)
    _check_size(where, "counters", len(spec.counters), limits.MAX_COUNTERS)
    _check_size(where, "states", len(spec.states), limits.MAX_STATES)
    _check_size(where, "rules", len(spec.rule), limits.MAX_RULES)
    check_alphabet(spec.alphabet, f"{where}: key 'alphabet'")
    _check_distinct(spec.counters, f"{where}: key 'counters'")
    _check_gotos(spec, where)
    for number, case in enumerate(spec.accept, 1):
        _check_case(spec, case, f"{where}, accept {number}")
    for number, rule in enumerate(spec.rule, 1):
        _check_rule(spec, rule, f"{where}, rule {number}")
    _check_overlaps(spec, where)
    return spec


def _check_size(where: str, what: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{where} has {size:,} {what}, above the limit of {limit:,}")


def _check_distinct(names: tuple[str, ...], place: str) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{place} lists {repeated[0]!r} twice")


def check_alphabet(alphabet: tuple[str, ...], place: str) -> None:
    _check_distinct(alphabet, place)
    for symbol in alphabet:
        if symbol.split() != [symbol] or PAD in symbol or BOS in symbol:
            raise InputError(
                f"{place} has {symbol!r}; a symbol cannot be empty, "
                f"hold whitespace, or hold {PAD} or {BOS}"
            )


def _check_known(given: Iterable[str], known: tuple[str, ...], place: str, what: str) -> None:
    for name in given:
        if name not in known:
            raise InputError(f"{place} has {name!r}, which is not {what}; {suggest(name, known)}")


def _check_case(spec: MachineSpec, case: Case, where: str) -> None:
    reached = "the start state or the goto of any rule"
    _check_known(case.state or (), spec.states, f"{where}: key 'state'", reached)
    _check_known(case.zero, spec.counters, f"{where}: key 'zero'", "a counter")
    _check_known(case.nonzero, spec.counters, f"{where}: key 'nonzero'", "a counter")
    if both := set(case.zero) & set(case.nonzero):
        raise InputError(f"{where}: keys 'zero' and 'nonzero' both have {min(both)!r}")


def _check_rule(spec: MachineSpec, rule: Rule, where: str) -> None:
    _check_case(spec, rule, where)
    _check_known(rule.read, spec.alphabet, f"{where}: key 'read'", "in the alphabet")
    _check_known(rule.add, spec.counters, f"{where}: key 'add'", "a counter")
    _check_known(rule.reset, spec.counters, f"{where}: key 'reset'", "a counter")
    if both := set(rule.add) & set(rule.reset):
        raise InputError(f"{where}: keys 'add' and 'reset' both have {min(both)!r}; keep one")


def _check_gotos(spec: MachineSpec, where: str) -> None:
    states = spec.states
    used = {state for case in (*spec.rule, *spec.accept) for state in case.state or states}
    for number, rule in enumerate(spec.rule, 1):
        if rule.goto is not None and rule.goto not in used:
            raise InputError(
                f"{where}, rule {number}: key 'goto' has {rule.goto!r}, a state that no rule "
                f"leaves and that does not accept; {suggest(rule.goto, sorted(used))}"
            )


def _check_overlaps(spec: MachineSpec, where: str) -> None:
    guards = [
        (set(rule.read), set(rule.state or spec.states), set(rule.zero), set(rule.nonzero))
        for rule in spec.rule
    ]
    for second, (read, states, zero, nonzero) in enumerate(guards):
        for first, other in enumerate(guards[:second]):
            if read.isdisjoint(other[0]) or states.isdisjoint(other[1]):
                continue
            if zero.isdisjoint(other[3]) and nonzero.isdisjoint(other[2]):
                raise InputError(
                    f"{where}: rule {first + 1} and rule {second + 1} both fit "
                    f"{min(read & other[0])!r} in state {min(states & other[1])!r}; "
                    "tell them apart with the key 'state', 'zero' or 'nonzero'"
                )
