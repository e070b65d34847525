"""Nesting in real text: the brackets' balance after each token of a model's own tokenizer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Int

from counterlens.exceptions import InputError
from counterlens.languages import limits
from counterlens.languages.arguments import check_where, listed, strings_listed, whole_number
from counterlens.languages.corpus import Corpus, Where, check_count, code_points, numbered
from counterlens.languages.trace import Trace

Tokenizer = Any  # a Hugging Face fast tokenizer; naming its class would import transformers
_DOCUMENTS_AT_ONCE = 256  # a tokenizer's output takes a few hundred bytes a token
_NAMED = 3


@dataclass(frozen=True)
class Text:
    """Any text, with one counter: opening brackets so far, less closing ones.

    Make one with `counterlens.text`. It has no sampler, and no document is illegal.
    """

    pairs: tuple[str, ...]
    name: str

    n_counters: ClassVar[int] = 1
    counter_names: ClassVar[tuple[str, ...]] = ("depth",)
    state_names: ClassVar[tuple[str, ...]] = ("start",)
    stack_pairs: ClassVar[None] = None

    def trace_documents(
        self, documents: Iterable[str], tokenizer: Tokenizer, max_len: int, where: Where = numbered
    ) -> Trace:
        """Cut documents into tokens, and label each token with the balance after it.

        Args:
            documents: The texts. None may be empty.
            tokenizer: A Hugging Face fast tokenizer. No special token is added.
            max_len: The most tokens that the model takes. A longer document is refused, not cut.
            where: Names the document at an index, for errors.

        Returns:
            A trace whose symbols are token ids, and whose alphabet is the whole vocabulary.
        """
        max_len = whole_number("max_len", max_len)
        check_where(where)
        texts = _checked_documents(documents, where)
        _check_tokenizer(tokenizer)
        ids: list[np.ndarray] = []
        balances: list[np.ndarray] = []
        for start in range(0, len(texts), _DOCUMENTS_AT_ONCE):
            batch = list(texts[start : start + _DOCUMENTS_AT_ONCE])
            encoded = tokenizer(
                batch,
                add_special_tokens=False,
                padding=False,
                truncation=False,
                return_offsets_mapping=True,
                return_attention_mask=False,
                verbose=False,
            )
            ids += [np.array(tokens, dtype=np.int32) for tokens in encoded["input_ids"]]
            balances += map(self._balances, batch, encoded["offset_mapping"])
        lengths = np.array([len(tokens) for tokens in ids], dtype=np.int64)
        _check_lengths(lengths, max_len, where)
        corpus = Corpus(_vocabulary(tokenizer), np.concatenate(ids), lengths)
        rows = len(corpus.symbols)
        states, legal = np.zeros(rows, dtype=np.int64), np.ones(rows, dtype=bool)
        return Trace(corpus, np.concatenate(balances)[:, None], states, legal, texts=texts)

    def _balances(self, document: str, spans: list[tuple[int, int]]) -> Int[np.ndarray, " token"]:
        characters = code_points(document)
        steps = np.zeros(len(characters) + 1, dtype=np.int32)
        for opening, closing in map(code_points, self.pairs):
            steps[1:] += characters == opening
            steps[1:] -= characters == closing
        return steps.cumsum(dtype=np.int32)[_characters_completed(spans, len(characters))]


def text(pairs: Iterable[Sequence[str]] = ("()", "[]", "{}"), name: str = "text") -> Text:
    """Stand in for a language where the strings are real text, read by a pretrained model.

    The one counter is the balance of brackets after each token, over all the pairs together.
    Every bracket counts, in a string literal or a comment too, and the balance can be negative.

    Args:
        pairs: Each is an opening and a closing character, as "()" or ("「", "」").
        name: The `language` column of results.
    """
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"name={name!r:.60} must be some text, such as 'json'")
    wanted = 'pairs of an opening and a closing character, as ("()", "[]")'
    given = [pairs] if isinstance(pairs, str) else listed("pairs", pairs, wanted)
    for pair in given or [given]:
        is_pair = isinstance(pair, Sequence) and len(pair) == 2
        if not is_pair or not all(isinstance(side, str) and len(side) == 1 for side in pair):
            raise InputError(f"pairs has {pair!r:.60}; pass {wanted}")
    joined = tuple("".join(pair) for pair in given)
    brackets = "".join(joined)
    if repeated := [bracket for bracket in brackets if brackets.count(bracket) > 1]:
        raise InputError(
            f"pairs has {repeated[0]!r} twice; a character must either open or close, in one pair"
        )
    return Text(joined, str(name))


def _characters_completed(spans: list[tuple[int, int]], length: int) -> Int[np.ndarray, " token"]:
    """How many characters of the document have been read in full after each token.

    The tokens that hold a character's bytes all span it: `a「` may be (0, 2), (1, 2), (1, 2). It
    is read in full once no later token spans it, which gives 1, 1, 2.
    """
    starts, ends = np.array(spans, dtype=np.int64).reshape(-1, 2).T
    starts = np.append(np.where(ends > starts, starts, length), length)
    still_to_come = np.minimum.accumulate(starts[::-1])[::-1][1:]
    return np.minimum(np.maximum.accumulate(ends), still_to_come)


def _vocabulary(tokenizer: Tokenizer) -> tuple[str, ...]:
    """A distinct name for every id, for the ids that the tokenizer skips too."""
    ids = tokenizer.get_vocab()
    tokens = {ids[token]: token for token in sorted(ids)}  # sorted, in case two share an id
    for index in set(range(max(tokens))) - tokens.keys():
        tokens[index] = f"<unused {index}>"
        while tokens[index] in ids:
            tokens[index] += "'"
    return tuple(tokens[index] for index in range(len(tokens)))


def _check_tokenizer(tokenizer: Tokenizer) -> None:
    if not (getattr(tokenizer, "is_fast", False) and callable(tokenizer)):
        given = "no tokenizer" if tokenizer is None else f"a {type(tokenizer).__name__}"
        raise InputError(
            "text needs a fast Hugging Face tokenizer, which tells the characters that each token "
            f"covers, and was given {given}; load one with AutoTokenizer.from_pretrained(name, "
            "use_fast=True), or wrap a tokenizers.Tokenizer in PreTrainedTokenizerFast"
        )


def _checked_documents(documents: Iterable[str], where: Where) -> tuple[str, ...]:
    texts = strings_listed("documents", documents)
    check_count(len(texts))
    for index, document in enumerate(texts):
        if not isinstance(document, str):
            raise InputError(f"{where(index)}: {document!r:.60} is not text; pass each as one str")
        try:
            document.encode()
        except UnicodeEncodeError as error:
            raise InputError(
                f"{where(index)}: character {error.start + 1}, {document[error.start]!r}, is not "
                "valid Unicode; read the document with the encoding that it was saved in"
            ) from None
    return tuple(map(str, texts))


def _check_lengths(lengths: Int[np.ndarray, " document"], max_len: int, where: Where) -> None:
    if not lengths.all():
        raise InputError(f"{where(int(lengths.argmin()))} is empty: it has no token; leave it out")
    if too_long := np.flatnonzero(lengths > max_len).tolist():
        named = [f"{where(index)} has {lengths[index]:,}" for index in too_long[:_NAMED]]
        if len(too_long) > _NAMED:
            named.append(f"the longest has {lengths.max():,}")
        raise InputError(
            f"the model takes at most {max_len:,} tokens, and {len(too_long):,} of the "
            f"{len(lengths):,} documents {'is' if len(too_long) == 1 else 'are'} longer "
            f"({'; '.join(named)}); split them or leave them out, since nothing is cut"
        )
    if lengths.sum() > limits.MAX_TOKENS:
        raise InputError(
            f"the documents have {lengths.sum():,} tokens, above the limit of {limits.MAX_TOKENS:,}"
        )
