"""Which token ids stand for a language's symbols, for the BOS and for padding."""

from collections.abc import Mapping
from typing import Any

from counterlens.exceptions import InputError
from counterlens.languages.language import Language
from counterlens.subjects.card import card_of


def symbol_ids(model: Any, language: Language, vocab: Mapping[str, int] | None) -> tuple[int, ...]:
    if vocab is None and (card := card_of(model)):
        vocab = {symbol: index for index, symbol in enumerate(card.language.alphabet)}
    elif vocab is None:
        vocab = {symbol: _single_token(model, symbol) for symbol in language.alphabet}
    if missing := [symbol for symbol in language.alphabet if symbol not in vocab]:
        raise InputError(
            f"the model has no token for {missing[0]!r}, a symbol of {language.name}; "
            f"its symbols are {' '.join(map(str, vocab)):.200}"
        )
    ids = tuple(int(vocab[symbol]) for symbol in language.alphabet)
    for symbol, token in zip(language.alphabet, ids, strict=True):
        if ids.count(token) > 1:
            raise InputError(f"{symbol!r} shares the token id {token} with another symbol")
    return ids


def default_prefix(model: Any) -> tuple[int, ...]:
    if card := card_of(model):
        return (card.architecture.symbols + 1,) if card.architecture.bos else ()
    bos = getattr(model.tokenizer, "bos_token_id", None)
    return (bos,) if model.cfg.default_prepend_bos and bos is not None else ()


def padding_id(model: Any) -> int | None:
    card = card_of(model)
    return card.architecture.symbols if card else getattr(model.tokenizer, "pad_token_id", None)


def _single_token(model: Any, symbol: str) -> int:
    """Symbols are encoded one by one, since a tokenizer may merge `))` into one token."""
    advice = "give the ids with Subject(model, vocab={...})"
    if model.tokenizer is None:
        raise InputError(f"the model has no tokenizer; {advice}")
    tokens = model.tokenizer.encode(symbol, add_special_tokens=False)
    if len(tokens) != 1 or tokens[0] == model.tokenizer.unk_token_id:
        raise InputError(f"the model's tokenizer has no single token for {symbol!r}; {advice}")
    return tokens[0]
