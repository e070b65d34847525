"""Corpus files: a string a line."""

from typing import Literal

from counterlens.exceptions import InputError
from counterlens.folders import PathLike, read_text
from counterlens.languages import catalog, limits, lookalikes
from counterlens.languages.arguments import file_path, whole_number
from counterlens.languages.corpus import Where, check_count, is_compact
from counterlens.languages.language import Language
from counterlens.languages.text import Text


def read_strings(
    path: PathLike,
    language: PathLike | Language | Text,
    *,
    illegal: Literal["error", "keep"] = "error",
    max_len: int = limits.MAX_LENGTH,
    end: str | None = None,
) -> list[str]:
    """Read a UTF-8 file with a string a line. Only blank lines are passed over.

    Args:
        path: The file.
        language: A language, its name or its path. With what `text` returns, each line is a
            document, less trailing whitespace; the model's tokenizer counts its tokens later.
        illegal: An illegal string is an error that names its line, unless this is "keep".
        max_len: A string of more tokens is an error that names its line.
        end: A marker that ends every line and is no part of the string, such as "END".

    Returns:
        The strings in order, with single spaces between tokens, or none where every symbol is
        one character.
    """
    found = catalog.language(language)
    if not isinstance(illegal, str) or illegal not in ("error", "keep"):
        raise InputError(f"illegal={illegal!r:.60} must be 'error' or 'keep'")
    max_len = whole_number("max_len", max_len)
    lines, where = read_lines(path, found, end=end)
    if isinstance(found, Text):
        return lines
    try:
        corpus = found.encode(lines, where)
    except InputError as error:
        hint = lookalikes.explain_unknown_symbol(lines, found.alphabet)
        raise InputError(f"{error}; {hint}" if hint else str(error)) from None
    if (labelled := lookalikes.find_label_column(lines, found)) is not None:
        raise InputError(f"{where(labelled)}: {lookalikes.label_column(lines[labelled])}")
    if (too_long := corpus.lengths > max_len).any():
        first = int(too_long.argmax())
        raise InputError(
            f"{where(first)}: the string has {corpus.lengths[first]} tokens, "
            f"and the model takes at most {max_len}"
        )
    if illegal == "error":
        found.trace(corpus, where)
    return corpus.strings()


def read_lines(
    path: PathLike, language: Language | Text, *, end: str | None = None
) -> tuple[list[str], Where]:
    """A file's lines that are not blank, less `end`, and a function that names each in errors."""
    if end is not None and (not isinstance(end, str) or end.split() != [end]):
        raise InputError(f"end={end!r:.60} must be a marker without whitespace, such as 'END'")
    content = read_text(file_path(path), limits.MAX_CORPUS_BYTES)
    lines = _documents(content, path) if isinstance(language, Text) else content.splitlines()
    if end is not None:
        spaced = isinstance(language, Language) and not is_compact(language.alphabet)
        lines = _without_marker(lines, end, spaced, path)
    numbers = [number for number, line in enumerate(lines, 1) if line.strip()]
    if not numbers:
        raise InputError(f"{path} is empty: it holds no strings")
    check_count(len(numbers))
    return [lines[number - 1] for number in numbers], lambda i: f"{path}, line {numbers[i]}"


def _documents(content: str, path: PathLike) -> list[str]:
    # A document may hold a form feed or U+2028, at which splitlines would cut it.
    lines = [line.rstrip() for line in content.split("\n")]
    if len(lines) == 1 and "\r" in lines[0]:
        raise InputError(
            f"{path}, line 1: the lines seem to end in carriage returns alone, and would be read "
            "as one document; save the file with line feeds"
        )
    return lines


def _without_marker(lines: list[str], end: str, spaced: bool, path: PathLike) -> list[str]:
    """Where tokens are `spaced`, the marker must be a whole token."""
    trimmed = [line.rstrip() for line in lines]
    for number, line in enumerate(trimmed, 1):
        if line and not (line.rsplit(maxsplit=1)[-1] == end if spaced else line.endswith(end)):
            raise InputError(
                f"{path}, line {number}: the line ends in {line.split()[-1][-20:]!r}, and "
                f"end={end!r} says that every line ends in that marker"
            )
    return [line.removesuffix(end).rstrip() for line in trimmed]
