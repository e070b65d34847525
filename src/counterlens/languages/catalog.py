"""Languages by name or by file."""

import os
import re
import string
from collections.abc import Sequence, Set
from typing import Any, overload

from counterlens.exceptions import InputError
from counterlens.folders import PathLike, read_toml
from counterlens.languages import limits
from counterlens.languages.arguments import file_path, listed
from counterlens.languages.corpus import is_compact, spelt
from counterlens.languages.dead_ends import find_dead_end
from counterlens.languages.language import Language
from counterlens.languages.spec import DyckSpec, check_alphabet, parse_spec
from counterlens.languages.text import Text

Alphabet = str | Sequence[str]
Description = dict[str, Any]  # as a language file would give it, without the name

_PAPERS_BRACKETS = "()[]{}<>+-abxo"
_BRACKETS = (
    _PAPERS_BRACKETS
    + "".join(letter for letter in string.ascii_letters if letter not in _PAPERS_BRACKETS)
    + "".join(map(chr, range(0x100, 0x100 + 2 * limits.MAX_PAIRS)))
)
_EQUAL_RUNS = {"anbn": "ab", "anbncn": "abc", "anbncndn": "abcd"}
_EXPRESSIONS = {"boolean3": "01~+>", "boolean5": "01~+>*^"}
_NUMBER = "([1-9][0-9]{0,17})"


@overload
def language(name: PathLike | Language, *, alphabet: Alphabet | None = None) -> Language: ...
@overload
def language(name: Text, *, alphabet: Alphabet | None = None) -> Text: ...
def language(
    name: PathLike | Language | Text, *, alphabet: Alphabet | None = None
) -> Language | Text:
    """Find a language by its name, or read it from a file.

    Args:
        name: `dyck<k>`, `dyck-<k>-<m>` (never deeper than m), `shuffle<k>`, `anbn`, `anbncn`,
            `anbncndn`, `boolean3`, `boolean5`, or the path of a .toml file. A name ignores case,
            and a hyphen or underscore before its first number. A `Language`, or what `text`
            returns, is given back as it is.
        alphabet: Other symbols for a built-in language, in the order of its own: "ab" makes `a`
            the opening bracket of dyck1. Give longer symbols as a list.
    """
    if isinstance(name, Language | Text):
        found = name
    elif not isinstance(name, str | os.PathLike):
        raise _unknown(name)
    elif is_file(path := file_path(name)):
        found = _from_file(path)
    else:
        return _built_in(path, alphabet)
    if alphabet is not None and (isinstance(found, Text) or _symbols(alphabet) != found.alphabet):
        raise InputError(
            f"alphabet={alphabet!r:.60} goes with the name of a built-in language, and "
            f"{found.name} has its symbols already; leave alphabet out"
        )
    return found


def is_file(name: str) -> bool:
    return name.lower().endswith(".toml")


def _unknown(name: object) -> InputError:
    return InputError(
        f"there is no language {name!r:.200}; choose dyck<k> (such as dyck2), dyck-<k>-<m> (never "
        f"deeper than m), shuffle<k>, {', '.join([*_EQUAL_RUNS, *_EXPRESSIONS])}, or the path of "
        "a .toml file"
    )


def _built_in(given: str, alphabet: Alphabet | None) -> Language:
    name = re.sub(r"^([a-z]+)[-_](?=[0-9])", r"\1", given.strip().lower())
    if name in _EQUAL_RUNS:
        described = _equal_runs(_chosen(name, _EQUAL_RUNS[name], alphabet))
    elif name in _EXPRESSIONS:
        described = _expressions(_chosen(name, _EXPRESSIONS[name], alphabet))
    elif match := re.fullmatch(f"dyck1|shuffle{_NUMBER}", name):
        described = _shuffle(_brackets(name, int(match[1] or 1), alphabet))
    elif match := re.fullmatch(f"dyck{_NUMBER}(?:[-_]{_NUMBER})?", name):
        name = f"dyck-{match[1]}-{match[2]}" if match[2] else name
        brackets = _brackets(name, int(match[1]), alphabet)
        described = {"brackets": brackets, "max_depth": int(match[2]) if match[2] else None}
    else:
        raise _unknown(given)
    return Language(parse_spec({"name": name, **described}, name))


def _symbols(alphabet: Alphabet) -> tuple[str, ...]:
    wanted = 'the symbols in order, as "ab" or ["(a", "a)"]'
    symbols = [alphabet] if isinstance(alphabet, str) else listed("alphabet", alphabet, wanted)
    if isinstance(alphabet, Set) or not all(isinstance(symbol, str) for symbol in symbols):
        raise InputError(f"alphabet is {alphabet!r:.60}; pass {wanted}")
    if len(symbols) == 1:  # one text holds them all, which is also how a command line gives them
        words = symbols[0].split()
        symbols = list(words[0]) if len(words) == 1 else words
    return tuple(map(str, symbols))


def _chosen(name: str, own: str, alphabet: Alphabet | None) -> tuple[str, ...]:
    if alphabet is None:
        return tuple(own)
    symbols = _symbols(alphabet)
    if len(symbols) != len(own):
        raise InputError(
            f"alphabet={alphabet!r:.60} has {len(symbols)} symbols, and {name} needs {len(own)}, "
            f"to stand for {' '.join(own)} in that order"
        )
    check_alphabet(symbols, f"alphabet={alphabet!r:.60}")
    return symbols


def _brackets(name: str, pairs: int, alphabet: Alphabet | None) -> list[tuple[str, str]]:
    if pairs > limits.MAX_PAIRS:
        raise InputError(
            f"{name} has {pairs:,} pairs of brackets, above the limit of {limits.MAX_PAIRS}"
        )
    symbols = _chosen(name, _BRACKETS[: 2 * pairs], alphabet)
    return list(zip(symbols[::2], symbols[1::2], strict=True))


def _shuffle(brackets: list[tuple[str, str]]) -> Description:
    counters = [spelt(pair, is_compact(pair)) for pair in brackets]
    rules = []
    for counter, (opening, closing) in zip(counters, brackets, strict=True):
        rules.append({"read": opening, "add": {counter: 1}})
        rules.append({"read": closing, "nonzero": [counter], "add": {counter: -1}})
    return {
        "alphabet": [symbol for pair in brackets for symbol in pair],
        "counters": counters,
        "accept": [{"zero": counters}],
        "rule": rules,
    }


def _equal_runs(letters: tuple[str, ...]) -> Description:
    """Each letter pays off one of its own and owes one of the next. The state is the last read."""
    first, *later = letters
    counters = [f"{letter}_owed" for letter in later] if len(later) > 1 else ["n"]
    rules: list[Description] = [{"state": first, "read": first, "add": {counters[0]: 1}}]
    for index, letter in enumerate(later):
        before, own, after = counters[:index], counters[index], counters[index + 1 :]
        add = {own: -1, **dict.fromkeys(after[:1], 1)}
        rules.append({"read": letter, "zero": before, "nonzero": own, "add": add, "goto": letter})
    return {
        "alphabet": letters,
        "counters": counters,
        "start": first,
        "accept": [{"state": later[-1], "zero": counters}],
        "rule": rules,
    }


def _expressions(symbols: tuple[str, ...]) -> Description:
    """Prefix notation, with two values and then operators of 1, 2, ... operands.

    The counter is the number of operands still owed; the first token is free.
    """
    rules = []
    for arity, read in enumerate([symbols[:2], *symbols[2:]]):
        rules.append({"state": "empty", "read": read, "add": {"owed": arity}, "goto": "begun"})
        rules.append(
            {"state": "begun", "read": read, "nonzero": ["owed"], "add": {"owed": arity - 1}}
        )
    return {
        "alphabet": symbols,
        "counters": ["owed"],
        "start": "empty",
        "accept": [{"state": "begun", "zero": ["owed"]}],
        "rule": rules,
    }


def _from_file(path: str) -> Language:
    spec = parse_spec(read_toml(path), path)
    prefix = None if isinstance(spec, DyckSpec) else find_dead_end(spec)
    if prefix is None:
        return Language(spec)
    if not prefix:
        raise InputError(f"{path} has no member: no string reaches a case of the key 'accept'")
    shown = spelt(prefix, is_compact(spec.alphabet))
    raise InputError(
        f"{path} has a dead end: the rules allow {shown!r}, but no member that starts so can be "
        "found, and the labels of what may follow would be wrong; guard the rule that reads "
        f"{prefix[-1]!r} with 'state', 'zero' or 'nonzero', or widen 'accept'"
    )
