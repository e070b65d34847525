"""A model, its language and its strings, from what is typed on the command line."""

from typing import Any

from counterlens.exceptions import InputError
from counterlens.folders import as_path
from counterlens.languages import catalog, limits
from counterlens.languages.files import read_lines, read_strings
from counterlens.languages.language import Language
from counterlens.languages.text import Text, text
from counterlens.models.store import DESCRIPTION, load
from counterlens.options import LanguageOptions, ModelOptions
from counterlens.subjects.binding import bind
from counterlens.subjects.subject import Subject


def open_inputs(
    name: str, given: ModelOptions
) -> tuple[Subject, Language | Text, list[str] | int | None]:
    folder = as_path(name)
    is_ours = (folder / DESCRIPTION).exists()
    if not is_ours and given.language is None:
        if (folder / "config.json").exists() or not folder.exists():
            missing = "" if folder.exists() else f"there is no folder {name}, and "
            raise InputError(f"{missing}a Hugging Face model needs --language, such as dyck1")
        is_ours = True  # so that the error says what the folder lacks
    model = load(folder) if is_ours else name
    language = _language(given, model)
    read_corpus(given, language, keep_illegal=True)  # a bad file is named before any download
    trained_on = given.trained_on and read_strings(
        given.trained_on, language, illegal="keep", end=given.end
    )
    subject = Subject(
        model,
        vocab=_vocab(given.vocab),
        readout=_readout(given.readout),
        trained_on=trained_on or None,
        **given.model_dump(include={"prefix", "suffix", "task", "answer_at"}),
    )
    with bind(subject, language) as bound:
        room = bound.max_len or limits.MAX_LENGTH
        if isinstance(language, Text) and given.strings and _is_file(given.strings):
            lines, where = read_lines(given.strings, language, end=given.end)
            language.trace_documents(lines, bound.backend.tokenizer, room, where)
        keep = bound.task is None or bound.task.takes_illegal
    return subject, language, read_corpus(given, language, keep_illegal=keep, max_len=room)


def read_corpus(
    given: LanguageOptions,
    language: Language | Text,
    *,
    keep_illegal: bool,
    max_len: int = limits.MAX_LENGTH,
) -> list[str] | int | None:
    if given.strings is None:
        if given.end:
            raise InputError("--end describes the lines of a file; give that with --strings")
        return None
    if not _is_file(given.strings):
        return int(given.strings)
    return read_strings(
        given.strings,
        language,
        illegal="keep" if keep_illegal else "error",
        max_len=max_len,
        end=given.end,
    )


def _is_file(strings: str) -> bool:
    return not strings.isdecimal() or as_path(strings).exists()


def _language(given: ModelOptions, model: Any) -> Language | Text:
    if given.language == "text":
        return text(given.pairs)
    return catalog.language(given.language or model.counterlens.language, alphabet=given.alphabet)


def _vocab(pairs: tuple[str, ...] | None) -> dict[str, int] | None:
    vocab = {}
    for pair in pairs or ():
        symbol, _, token = pair.rpartition("=")
        if not symbol or not token.isdecimal():
            raise InputError(f"--vocab has {pair!r}; write each as symbol=id, as in a=0 b=1")
        vocab[symbol] = int(token)
    return vocab or None


def _readout(readout: str | None) -> Any:
    try:
        return readout and float(readout)
    except ValueError:
        return readout
