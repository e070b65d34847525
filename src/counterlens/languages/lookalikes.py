"""Files that are taken for corpora: tables, JSON, labelled strings and the like.

Nothing here reads such a file. It only finds words for what the file is, for an error.
"""

import json
import re
from collections.abc import Sequence

from counterlens.languages.corpus import is_compact, tokens_of
from counterlens.languages.language import Language

Alphabet = tuple[str, ...]
_EXPECTED = "a corpus file has one string on each line and nothing else"
_LINES_SEEN = 200
_ENOUGH_TO_AGREE = 8  # lines whose last tokens give their membership, for that to be no chance
_LABEL = re.compile(r"[-+]?\.?[0-9][0-9.]*|[TPF]+|(?i:true|false|yes|no|(in)?valid|(un)?balanced)")


def label_column(line: str) -> str:
    return (
        f"{line.strip()!r:.60} looks like a string with a label column, and {_EXPECTED}; "
        "remove the labels, which counterlens works out by itself"
    )


def explain_unknown_symbol(lines: list[str], alphabet: Alphabet) -> str | None:
    """What the first line with an unknown symbol looks like, if it looks like anything."""
    index = next((i for i, line in enumerate(lines) if not _is_string(line, alphabet)), None)
    if index is None:
        return None
    line, seen = lines[index].strip(), lines[index : index + _LINES_SEEN]
    if lines[0].lstrip()[0] in "[{" and (kind := _json_kind("\n".join(lines))):
        return f"the file looks like {kind}, and {_EXPECTED}, without quotes or commas"
    if _json_kind(line):
        return f"the line looks like JSON, and {_EXPECTED}; write out only the strings"
    if re.match(r"(#|//|%|--)(?![,;\t])", line) and not _is_string(line[:2], alphabet):
        return f"the line looks like a comment, and {_EXPECTED}; remove it"
    if marker := _end_marker(seen, alphabet):
        return (
            f"the lines end in {marker!r}; if that is a marker, pass end={marker!r} "
            f"(--end {marker} on the command line)"
        )
    if row := _explain_row(line, alphabet):
        return row
    if index == 0 and re.search(r"[^\W\d]{3}", line):
        if any(_explain_row(below, alphabet) for below in seen[1:]):
            return (
                f"the line looks like the header of a table, such as CSV, and {_EXPECTED}; "
                "save only the column of strings, without a header or quotes"
            )
        if any(_is_string(below, alphabet) for below in seen[1:]):
            return f"the line looks like a header, and {_EXPECTED}; remove it"
    return _other_symbols(seen, alphabet)


def find_label_column(lines: list[str], language: Language) -> int | None:
    """The index of a line that shows a column of labels, where those are symbols too.

    In boolean3, `+01`, a tab and the label `1` would otherwise be read as the string `+011`.
    """
    seen = [line.strip() for line in lines[:_LINES_SEEN]]
    compact = is_compact(language.alphabet)
    for separator in ("\t", None):
        rows = {
            i: fields for i, line in enumerate(seen) if len(fields := line.split(separator)) > 1
        }
        if len(rows) <= len(seen) / 2:
            continue
        # Spaces stand between tokens too, so they mark columns only beside a column of numbers.
        if separator is None and not _has_number_column(list(rows.values())):
            continue
        for index, fields in rows.items():
            if any(len(tokens_of(field, compact)) > 1 for field in fields):
                return index
    return 0 if _last_tokens_give_membership(seen, language) else None


def _has_number_column(rows: list[list[str]]) -> bool:
    is_table = len(set(map(len, rows))) == 1
    return is_table and any(all(row[edge].isdigit() for row in rows) for edge in (0, -1))


def _last_tokens_give_membership(lines: list[str], language: Language) -> bool:
    """With spaces between all tokens, `+ 0 1 1`, only its meaning gives a label away."""
    rows = [line.rsplit(maxsplit=1) for line in lines]
    if len(rows) < _ENOUGH_TO_AGREE or any(row[1:] not in (["0"], ["1"]) for row in rows):
        return False
    trace = language.trace(language.encode([string for string, _ in rows]), where=None)
    members = language.accepting(trace)[trace.corpus.last_rows].tolist()
    return any(members) and members == [label == "1" for _, label in rows]


def _is_string(text: str, alphabet: Alphabet) -> bool:
    tokens = set(tokens_of(text, is_compact(alphabet)))
    return bool(tokens) and tokens <= set(alphabet)


def _json_kind(text: str) -> str | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if isinstance(value, list):
        return "a JSON array"
    return "JSON" if isinstance(value, dict) else None


def _end_marker(lines: list[str], alphabet: Alphabet) -> str | None:
    """What is not a symbol and follows every string, set off by a space or by nothing."""
    line = lines[0].rstrip()
    marker = line.split()[-1]
    if is_compact(alphabet) and marker == line.strip():
        marker = marker.lstrip("".join(alphabet))
    is_column = _LABEL.fullmatch(marker) or re.search(r"^[,;|]|[\"']", marker)
    if is_column or _is_string(marker, alphabet) or len(lines) < 2:
        return None
    rests = [other.rstrip().removesuffix(marker) for other in lines]
    ends_all = all(other.rstrip().endswith(marker) for other in lines)
    return marker if ends_all and any(_is_string(rest, alphabet) for rest in rests) else None


def _explain_row(line: str, alphabet: Alphabet) -> str | None:
    """A line with a string among other fields, or in quotes."""
    if _is_string(line, alphabet):
        return None
    for separator in ("\t", ",", ";", "|", None):
        fields = [field.strip().strip("\"'") for field in line.split(separator)]
        strings = [field for field in fields if _is_string(field, alphabet)]
        others = [field for field in fields if not _is_string(field, alphabet)]
        if len(fields) < 2 or not strings:
            continue
        if separator is None:
            if others in (fields[:1], fields[-1:]) and _LABEL.fullmatch(others[0]):
                return label_column(line)
        elif len(fields) > 2 and set(fields) <= set(alphabet):
            return f"the tokens look separated by {separator!r}; separate them by spaces"
        elif separator == "\t" and len(fields) == 2:
            return label_column(line)
        else:
            return (
                f"the line looks like a row of a table, such as CSV with a label column, and "
                f"{_EXPECTED}; save only the column of strings"
            )
    if _is_string(line.strip().strip("\"'"), alphabet):
        return f"the string is in quotes, as in JSON lines or CSV, and {_EXPECTED}; remove them"
    return None


def _other_symbols(lines: list[str], alphabet: Alphabet) -> str | None:
    """A file with as many symbols as the language, but its own, and perhaps an end marker."""
    spaced = [line.split() for line in lines]
    rows: Sequence[Sequence[str]] = spaced if max(map(len, spaced)) > 1 else [r[0] for r in spaced]
    symbols = dict.fromkeys(token for row in rows for token in row)
    last = rows[0][-1]
    is_marker = all(row[-1] == last and last not in row[:-1] for row in rows)
    if has_marker := is_marker and len(symbols) == len(alphabet) + 1:
        del symbols[last]
    recur = sum(map(len, rows)) >= 2 * len(symbols)
    if len(symbols) != len(alphabet) or len(symbols.keys() - set(alphabet)) < 2 or not recur:
        return None
    return (
        f"the file's symbols are {' '.join(symbols):.200}; give them to a built-in language as "
        "alphabet=, in the order of its own" + (f", and pass end={last!r}" if has_marker else "")
    )
