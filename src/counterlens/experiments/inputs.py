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
    model = _ours(name, given) or name
    language = _language(given, model)
    strings = read_corpus(given, language, keep_illegal=True)  # a bad file, before any download
    trained_on = None
    if given.trained_on:
        trained_on = read_strings(given.trained_on, language, illegal="keep", end=given.end)
    subject = Subject(
        model,
        vocab=_vocab(given.vocab),
        readout=_readout(given.readout),
        trained_on=trained_on,
        **given.model_dump(include={"prefix", "suffix", "task", "answer_at"}),
    )
    if isinstance(strings, list):
        _check_file(subject, language, given)
    return subject, language, strings


def read_corpus(
    given: LanguageOptions,
    language: Language | Text,
    *,
    keep_illegal: bool,
    max_len: int = limits.MAX_LENGTH,
) -> list[str] | int | None:
    """The strings of a file, or how many to sample."""
    strings = given.strings
    if strings is not None and (not strings.isdecimal() or as_path(strings).exists()):
        illegal: Any = "keep" if keep_illegal else "error"
        return read_strings(strings, language, illegal=illegal, max_len=max_len, end=given.end)
    if isinstance(language, Text):
        raise InputError("text cannot be sampled; give --strings, a file with a document a line")
    if given.end and not getattr(given, "trained_on", None):
        raise InputError("--end describes the lines of a file; give that with --strings")
    return None if strings is None else int(strings)


def _ours(name: str, given: ModelOptions) -> Any:
    """The model in a folder of ours; None if it is for Hugging Face to load."""
    folder = as_path(name)
    if (folder / DESCRIPTION).exists():
        return load(folder)
    if folder.exists() and not (folder / "config.json").exists():
        raise InputError(
            f"{name} is not a model folder: ours have a {DESCRIPTION}, and Hugging Face's a "
            "config.json"
        )
    if given.language is None:
        missing = "" if folder.exists() else f"there is no folder {name}, and "
        raise InputError(f"{missing}a Hugging Face model needs --language, such as dyck1")
    return None


def _check_file(subject: Subject, language: Language | Text, given: ModelOptions) -> None:
    """The analyses would name a string that the model cannot take by its index, not its line."""
    with bind(subject, language) as bound:
        room = bound.max_len or limits.MAX_LENGTH
        if isinstance(language, Text):
            lines, where = read_lines(str(given.strings), language, end=given.end)
            language.trace_documents(lines, bound.backend.tokenizer, room, where)
        else:
            keep = bound.task is None or bound.task.takes_illegal
            read_corpus(given, language, keep_illegal=keep, max_len=room)


def _language(given: ModelOptions, model: Any) -> Language | Text:
    if given.language == "text":
        return text() if given.pairs is None else text(given.pairs)
    if given.pairs is not None:
        raise InputError("--pairs goes with --language text; a language has its own brackets")
    return catalog.language(given.language or model.counterlens.language, alphabet=given.alphabet)


def _vocab(pairs: tuple[str, ...] | None) -> dict[str, int] | None:
    vocab = {}
    for pair in pairs or ():
        symbol, _, token = pair.rpartition("=")
        if not symbol or not token.isdecimal():
            raise InputError(f"--vocab has {pair!r}; write each as symbol=id, as in a=0 b=1")
        if symbol in vocab:
            raise InputError(f"--vocab has {symbol!r} twice; give each symbol one id")
        vocab[symbol] = int(token)
    return vocab or None


def _readout(readout: str | None) -> Any:
    try:
        return readout and float(readout)
    except ValueError:
        return readout
