"""The oracle: a language file's rules followed one token at a time, and random such files."""

import itertools

from hypothesis import strategies as st

from counterlens import Language
from counterlens.languages.spec import parse_spec


def fits(case, state, values):
    return (
        state in case.get("state", [state])
        and all(values[name] == 0 for name in case.get("zero", ()))
        and all(values[name] != 0 for name in case.get("nonzero", ()))
    )


def follow(described, tokens):
    """The state and counters after `tokens`, or None if they are illegal."""
    state, values = described["start"], dict.fromkeys(described["counters"], 0)
    for token in tokens:
        rules = [r for r in described["rule"] if token in r["read"] and fits(r, state, values)]
        if not rules:
            return None
        (rule,) = rules
        for name, step in rule.get("add", {}).items():
            values[name] += step
        values.update(dict.fromkeys(rule.get("reset", ()), 0))
        state = rule.get("goto", state)
    return state, values


def status(described, tokens):
    if (reached := follow(described, tokens)) is None:
        return "F"
    return "T" if any(fits(case, *reached) for case in described["accept"]) else "P"


def every_string(alphabet, max_len):
    for length in range(1, max_len + 1):
        yield from itertools.product(alphabet, repeat=length)


def as_language(described):
    return Language(parse_spec(described, "test"))


@st.composite
def machines(draw):
    """Up to three states, counters and symbols, with guards, any small step and resets."""
    alphabet = draw(st.sampled_from([["a", "b"], ["a", "b", "c"], ["up", "u", "p"]]))
    counters = ["x", "y", "z"][: draw(st.integers(1, 3))]
    states = ["p", "q", "r"][: draw(st.sampled_from([1, 1, 2, 3]))]
    some = st.lists(st.sampled_from(counters), unique=True, max_size=2)
    rules = []
    for state, symbol in itertools.product(states, alphabet):
        tested = draw(st.sampled_from(counters))
        zero, nonzero = {"zero": [tested]}, {"nonzero": [tested]}
        for guard in draw(st.sampled_from([[{}], [{}], [zero], [nonzero], [zero, nonzero], []])):
            add = {name: draw(st.sampled_from([1, -1, 2, -3])) for name in draw(some)}
            reset = [tested] if tested not in add and draw(st.integers(0, 4)) == 4 else []
            goto = draw(st.sampled_from(states))
            effect = {"add": add, "reset": reset, "goto": goto}
            rules.append({"state": [state], "read": [symbol], **guard, **effect})
    reached = {"p", *(rule["goto"] for rule in rules)}
    while any(rule["state"][0] not in reached for rule in rules):
        rules = [rule for rule in rules if rule["state"][0] in reached]
        reached = {"p", *(rule["goto"] for rule in rules)}
    zero = draw(some)
    accept = [{"zero": zero, "nonzero": [name for name in draw(some)[:1] if name not in zero]}]
    if draw(st.integers(0, 3)) == 3:
        accept.append({"state": [draw(st.sampled_from(sorted(reached)))], "zero": draw(some)})
    return {
        "name": "random",
        "alphabet": alphabet,
        "counters": counters,
        "start": "p",
        "accept": accept,
        "rule": rules or [{"read": alphabet[:1]}],
    }
