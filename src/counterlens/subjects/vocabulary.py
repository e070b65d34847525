"""Which token ids stand for a language's symbols."""

from collections.abc import Mapping, Sequence
from typing import Any

from counterlens.exceptions import InputError
from counterlens.languages.language import Language
from counterlens.languages.text import Text
from counterlens.subjects.backend.base import Backend
from counterlens.subjects.card import Card
from counterlens.subjects.subject import Subject

_GIVE_IDS = "give the ids with Subject(model, vocab={...}), or --vocab on the command line"
_SPACE = "▁"  # how SentencePiece marks a token that starts with a space


def token_ids(
    subject: Subject, card: Card | None, backend: Backend, language: Language | Text
) -> tuple[int, ...]:
    """One for each symbol. The symbols of text are the model's tokens."""
    if isinstance(language, Text):
        if card or (tokenizer := subject.tokenizer or backend.tokenizer) is None:
            raise InputError(
                "text is for pretrained models, whose tokenizer cuts it up; give one with "
                "Subject(model, tokenizer=...), or use a language and vocab="
            )
        return tuple(range(backend.n_tokens or len(tokenizer)))
    if subject.vocab:
        return _symbol_ids(language, subject.vocab)
    if card:
        return _symbol_ids(language, {s: token for token, s in enumerate(card.language.alphabet)})
    return _symbol_ids(language, _vocab_from(subject.tokenizer or backend.tokenizer, language))


def padding_id(
    subject: Subject, card: Card | None, backend: Backend, symbols: Sequence[int]
) -> int | None:
    """Only the published protocol feeds it to a model."""
    if card:
        return card.architecture.end_id
    token = getattr(subject.tokenizer, "pad_token_id", backend.padding)
    fits = token is not None and token < (backend.n_tokens or token + 1)
    return token if fits and token not in symbols else None


def _symbol_ids(language: Language, vocab: Mapping[str, int]) -> tuple[int, ...]:
    if missing := [symbol for symbol in language.alphabet if symbol not in vocab]:
        raise InputError(
            f"it has no token for {missing[0]!r}, a symbol of {language.name}; "
            f"its symbols are {' '.join(map(str, vocab)):.200}"
        )
    ids = tuple(vocab[symbol] for symbol in language.alphabet)
    for symbol, token in zip(language.alphabet, ids, strict=True):
        if ids.count(token) > 1:
            raise InputError(f"{symbol!r} shares the token id {token} with another symbol")
    return ids


def _vocab_from(tokenizer: Any, language: Language) -> dict[str, int]:
    """Symbols are encoded one by one, since a tokenizer may merge `))` into one token."""
    if tokenizer is None:
        raise InputError(f"it has no tokenizer; {_GIVE_IDS}")
    known = tokenizer.get_vocab()
    return {symbol: _single_token(tokenizer, known, symbol) for symbol in language.alphabet}


def _single_token(tokenizer: Any, known: Mapping[str, int], symbol: str) -> int:
    tokens = tokenizer.encode(symbol, add_special_tokens=False)
    # SentencePiece starts every text with a space, which would turn (()) into ( ( ) ).
    if len(symbol) == 1 and "".join(tokenizer.convert_ids_to_tokens(tokens)).startswith(_SPACE):
        tokens = [known[symbol]] if symbol in known else []
    if len(tokens) != 1 or tokens[0] == tokenizer.unk_token_id:
        raise InputError(f"its tokenizer has no single token for {symbol!r}; {_GIVE_IDS}")
    return tokens[0]
