"""Strings as one flat array of symbol numbers: a row a token."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int, UInt64
from numpy.typing import ArrayLike

from counterlens.exceptions import InputError
from counterlens.languages import limits

String = str | Sequence[str]
Where = Callable[[int], str]


def numbered(index: int) -> str:
    return f"strings[{index}]"


@dataclass(frozen=True, eq=False)
class Corpus:
    alphabet: tuple[str, ...]
    symbols: Int[np.ndarray, " row"]
    lengths: Int[np.ndarray, " string"]

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Int[np.ndarray, " string"]:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def last_rows(self) -> Int[np.ndarray, " string"]:
        return self.starts + self.lengths - 1

    @cached_property
    def owners(self) -> Int[np.ndarray, " row"]:
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def positions(self) -> Int[np.ndarray, " row"]:
        """Counted from 0."""
        return np.arange(len(self.symbols)) - np.repeat(self.starts, self.lengths)

    @cached_property
    def prefix_hashes(self) -> UInt64[np.ndarray, " row"]:
        """Equal for equal prefixes, on any machine. Saved models hold these: keep them fixed."""
        # A tokenizer's vocabulary can be far larger than the part of it that a corpus uses.
        used = np.flatnonzero(np.bincount(self.symbols))
        digests = (hashlib.sha256(self.alphabet[i].encode()).digest()[:8] for i in used.tolist())
        seeds = np.zeros(len(self.alphabet), dtype=np.uint64)
        seeds[used] = np.frombuffer(b"".join(digests), dtype="<u8")
        steps = self.positions.astype(np.uint64)
        return self.running_sum(scramble(seeds.take(self.symbols) + steps))

    @cached_property
    def prefix_ids(self) -> Int[np.ndarray, " row"]:
        """The distinct prefixes, numbered from 0."""
        return np.unique(self.prefix_hashes, return_inverse=True)[1]

    @property
    def hashes(self) -> UInt64[np.ndarray, " string"]:
        return self.prefix_hashes[self.last_rows]

    def running_sum(self, values: np.ndarray) -> np.ndarray:
        """Each row's sum over its string so far."""
        totals = np.cumsum(values, axis=0)
        if not len(totals):
            return totals
        return totals - np.repeat(totals[self.starts] - values[self.starts], self.lengths, axis=0)

    def all_so_far(self, flags: Bool[np.ndarray, " row"]) -> Bool[np.ndarray, " row"]:
        """Whether the flag holds at a row and at every earlier row of its string."""
        return flags if flags.all() else self.running_sum(~flags * 1) == 0

    def max_depths(self, counters: Int[np.ndarray, "row counter"]) -> Int[np.ndarray, " string"]:
        """The furthest that any of these counters gets from zero in each string."""
        return np.maximum.reduceat(np.abs(counters).max(axis=1), self.starts)

    def indices(self, strings: ArrayLike) -> Int[np.ndarray, " chosen"]:
        """Indices of strings, from a list of them or from a flag for each string."""
        try:
            chosen = np.asarray(strings)
            return np.arange(len(self))[chosen if chosen.size else []].reshape(-1)
        except (IndexError, ValueError):
            raise InputError(
                f"{strings!r:.60} does not pick among {len(self):,} strings; give indices from 0"
            ) from None

    def rows_of(self, strings: Int[np.ndarray, " chosen"]) -> Int[np.ndarray, " chosen_row"]:
        lengths = self.lengths[strings]
        shifts = self.starts[strings] - (np.cumsum(lengths) - lengths)
        return np.arange(lengths.sum()) + np.repeat(shifts, lengths)

    def select(self, strings: Int[np.ndarray, " chosen"]) -> "Corpus":
        return Corpus(self.alphabet, self.symbols[self.rows_of(strings)], self.lengths[strings])

    def __add__(self, other: "Corpus") -> "Corpus":
        if self.alphabet is not other.alphabet and self.alphabet != other.alphabet:
            raise InputError("only strings in one alphabet can be joined")
        symbols = np.concatenate([self.symbols, other.symbols])
        return Corpus(self.alphabet, symbols, np.concatenate([self.lengths, other.lengths]))

    def padded(self, values: np.ndarray, fill: int) -> np.ndarray:
        """Values by row as [string, position], filled out to the longest string."""
        shape = (len(self), self.lengths.max(), *values.shape[1:])
        grid = np.full(shape, fill, dtype=values.dtype)
        grid[self.owners, self.positions] = values
        return grid

    def strings(self) -> list[str]:
        spans = zip(self.starts.tolist(), (self.starts + self.lengths).tolist(), strict=True)
        if is_compact(self.alphabet):
            text = code_points("".join(self.alphabet)).take(self.symbols).tobytes()
            joined = text.decode("utf-32-le")
            return [joined[start:end] for start, end in spans]
        tokens = list(map(self.alphabet.__getitem__, self.symbols.tolist()))
        return [" ".join(tokens[start:end]) for start, end in spans]


def scramble(values: UInt64[np.ndarray, "..."]) -> UInt64[np.ndarray, "..."]:
    """The SplitMix64 finaliser: nearby inputs give unrelated outputs."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def is_compact(alphabet: Iterable[str]) -> bool:
    """Whether strings can be written without spaces."""
    return all(len(symbol) == 1 for symbol in alphabet)


def spelt(tokens: Iterable[str], compact: bool) -> str:
    return ("" if compact else " ").join(tokens)


def tokens_of(string: str, compact: bool) -> Sequence[str]:
    return "".join(string.split()) if compact else string.split()


def check_count(strings: int) -> None:
    if strings > limits.MAX_STRINGS:
        raise InputError(f"{strings:,} strings are above the limit of {limits.MAX_STRINGS:,}")


def encode(alphabet: tuple[str, ...], strings: Sequence[String], where: Where = numbered) -> Corpus:
    check_count(len(strings))
    corpus = _encode_unspaced(alphabet, strings) or _encode_tokens(alphabet, strings, where)
    if (too_long := np.flatnonzero(corpus.lengths > limits.MAX_LENGTH)).size:
        raise _too_long(where(too_long[0]), corpus.lengths[too_long[0]])
    return corpus


def _too_long(place: str, length: int) -> InputError:
    return InputError(f"{place}: {length:,} tokens are above the limit of {limits.MAX_LENGTH:,}")


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype="<u4")


def _encode_unspaced(alphabet: tuple[str, ...], strings: Sequence[String]) -> Corpus | None:
    """All strings in one table look-up, if each is plain text with a character a token."""
    if not is_compact(alphabet) or set(map(type, strings)) != {str}:
        return None
    known = code_points("".join(alphabet))
    table = np.full(int(known.max()) + 2, -1, dtype=np.int16)
    table[known] = np.arange(len(alphabet))
    symbols = table.take(code_points("".join(map(str, strings))), mode="clip")
    if symbols.min(initial=0) < 0:
        return None
    return Corpus(alphabet, symbols, np.fromiter(map(len, strings), np.int64, len(strings)))


def _encode_tokens(alphabet: tuple[str, ...], strings: Sequence[String], where: Where) -> Corpus:
    number = {symbol: index for index, symbol in enumerate(alphabet)}
    compact = is_compact(alphabet)
    symbols: list[int] = []
    lengths = []
    for index, string in enumerate(strings):
        tokens: Sequence[str]
        if isinstance(string, str):
            tokens = tokens_of(string, compact)
        elif isinstance(string, Iterable) and getattr(string, "ndim", 1) == 1:
            tokens = list(string)
        else:
            raise InputError(f"{where(index)}: {string!r:.60} is neither text nor a list of tokens")
        if len(tokens) > limits.MAX_LENGTH:
            raise _too_long(where(index), len(tokens))
        try:
            symbols.extend(map(number.__getitem__, tokens))
        except (KeyError, TypeError):
            known = [isinstance(token, str) and token in number for token in tokens]
            place = known.index(False)
            raise InputError(
                f"{where(index)}: {tokens[place]!r:.40} at position {place + 1} is not in "
                f"the alphabet {' '.join(alphabet)}"
                + ("" if compact else " (tokens are separated by spaces)")
            ) from None
        lengths.append(len(tokens))
    return Corpus(alphabet, np.array(symbols, dtype=np.int16), np.array(lengths, dtype=np.int64))
