"""Languages by name or by file. The built-in ones are machines like any user's."""

import os
import re
import string
from typing import Any

from counterlens.exceptions import InputError
from counterlens.folders import PathLike, read_toml
from counterlens.languages import limits
from counterlens.languages.corpus import is_compact
from counterlens.languages.dead_ends import find_dead_end
from counterlens.languages.language import Language
from counterlens.languages.spec import parse_spec

_PAPERS_BRACKETS = "()[]{}<>+-abxo"
_BRACKETS = (
    _PAPERS_BRACKETS
    + "".join(letter for letter in string.ascii_letters if letter not in _PAPERS_BRACKETS)
    + "".join(map(chr, range(0x100, 0x100 + 2 * limits.MAX_COUNTERS)))
)

_FIXED: dict[str, dict[str, Any]] = {
    "anbn": {
        "alphabet": ["a", "b"],
        "counters": ["n"],
        "start": "a",
        "accept": [{"state": "b", "zero": ["n"]}],
        "rule": [
            {"state": "a", "read": "a", "add": {"n": 1}},
            {"read": "b", "nonzero": ["n"], "add": {"n": -1}, "goto": "b"},
        ],
    },
    "anbncn": {
        "alphabet": ["a", "b", "c"],
        "counters": ["b_owed", "c_owed"],
        "start": "a",
        "accept": [{"state": "c", "zero": ["b_owed", "c_owed"]}],
        "rule": [
            {"state": "a", "read": "a", "add": {"b_owed": 1}},
            {"read": "b", "nonzero": ["b_owed"], "add": {"b_owed": -1, "c_owed": 1}, "goto": "b"},
            {
                "read": "c",
                "zero": ["b_owed"],
                "nonzero": ["c_owed"],
                "add": {"c_owed": -1},
                "goto": "c",
            },
        ],
    },
    # Prefix notation. The counter is the number of operands still owed; the first token is free.
    "boolean3": {
        "alphabet": ["0", "1", "~", "+", ">"],
        "counters": ["owed"],
        "start": "empty",
        "accept": [{"state": "begun", "zero": ["owed"]}],
        "rule": [
            rule
            for arity, read in enumerate((["0", "1"], "~", "+", ">"))
            for rule in (
                {"state": "empty", "read": read, "add": {"owed": arity}, "goto": "begun"},
                {"state": "begun", "read": read, "nonzero": ["owed"], "add": {"owed": arity - 1}},
            )
        ],
    },
}


def language(name: PathLike) -> Language:
    """One of dyck1, shuffle<k>, anbn, anbncn and boolean3, or the machine in a .toml file."""
    name = os.fspath(name)
    if is_file(name):
        return _from_file(name)
    if name in _FIXED:
        return Language(parse_spec({"name": name, **_FIXED[name]}, name))
    if match := re.fullmatch(r"dyck1|shuffle([1-9][0-9]{0,8})", name):
        return _shuffle(name, int(match[1] or 1))
    raise InputError(
        f"there is no language {name!r}; choose dyck1, shuffle<k> (such as shuffle2), "
        f"{', '.join(_FIXED)}, or the path of a .toml file"
    )


def is_file(name: str) -> bool:
    return name.lower().endswith(".toml")


def _shuffle(name: str, pairs: int) -> Language:
    if pairs > limits.MAX_COUNTERS:
        raise InputError(f"{name} has {pairs:,} counters, above the limit of {limits.MAX_COUNTERS}")
    counters = [_BRACKETS[2 * pair : 2 * pair + 2] for pair in range(pairs)]
    rules = [
        rule
        for pair in counters
        for rule in (
            {"read": pair[0], "add": {pair: 1}},
            {"read": pair[1], "nonzero": [pair], "add": {pair: -1}},
        )
    ]
    described = {"alphabet": list("".join(counters)), "counters": counters, "rule": rules}
    return Language(parse_spec({"name": name, "accept": [{"zero": counters}], **described}, name))


def _from_file(path: str) -> Language:
    spec = parse_spec(read_toml(path), path)
    prefix = find_dead_end(spec)
    if prefix is None:
        return Language(spec)
    if not prefix:
        raise InputError(f"{path} has no member: no string reaches a case of the key 'accept'")
    shown = ("" if is_compact(spec.alphabet) else " ").join(prefix)
    raise InputError(
        f"{path} has a dead end: the rules allow {shown!r}, but no member that starts so can be "
        "found, and the labels of what may follow would be wrong; guard the rule that reads "
        f"{prefix[-1]!r} with 'state', 'zero' or 'nonzero', or widen 'accept'"
    )
