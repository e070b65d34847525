"""Corpus files: a string a line."""

from typing import Literal

from counterlens.exceptions import InputError
from counterlens.folders import PathLike, read_text
from counterlens.languages import limits
from counterlens.languages.language import Language


def read_strings(
    path: PathLike,
    language: Language,
    *,
    illegal: Literal["error", "keep"] = "error",
    max_len: int = limits.MAX_LENGTH,
) -> list[str]:
    """The strings of a UTF-8 file, in order and tidily spelt. Only blank lines are passed over.

    An illegal string is an error that names its line, unless `illegal="keep"`, which is for the
    status task. So is a string longer than `max_len`.
    """
    if illegal not in ("error", "keep"):
        raise InputError(f"illegal={illegal!r} must be 'error' or 'keep'")
    lines = read_text(path, limits.MAX_CORPUS_BYTES).splitlines()
    numbers = [number for number, line in enumerate(lines, 1) if line.strip()]
    if not numbers:
        raise InputError(f"{path} is empty: it holds no strings")

    def where(index: int) -> str:
        return f"{path}, line {numbers[index]}"

    corpus = language.encode([lines[number - 1] for number in numbers], where)
    if (too_long := corpus.lengths > max_len).any():
        first = int(too_long.argmax())
        raise InputError(
            f"{where(first)}: the string has {corpus.lengths[first]} tokens, "
            f"and the model takes at most {max_len}"
        )
    if illegal == "error":
        language.trace(corpus, where)
    return corpus.strings()
