"""Strings as one flat array of symbol numbers: a row a token."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Int, UInt64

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
    def owners(self) -> Int[np.ndarray, " row"]:
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def positions(self) -> Int[np.ndarray, " row"]:
        """Counted from 0."""
        return np.arange(len(self.symbols)) - np.repeat(self.starts, self.lengths)

    @cached_property
    def prefix_hashes(self) -> UInt64[np.ndarray, " row"]:
        """Equal for equal prefixes, on any machine. Saved models hold these: keep them fixed."""
        digests = (hashlib.sha256(symbol.encode()).digest()[:8] for symbol in self.alphabet)
        seeds = np.frombuffer(b"".join(digests), dtype="<u8")
        steps = np.arange(self.lengths.max(), dtype=np.uint64)
        codes = scramble(seeds[None, :] + steps[:, None])
        return self.running_sum(codes[self.positions, self.symbols])

    @property
    def hashes(self) -> UInt64[np.ndarray, " string"]:
        return self.prefix_hashes[self.starts + self.lengths - 1]

    def running_sum(self, values: np.ndarray) -> np.ndarray:
        """Each row's sum over its string so far."""
        totals = np.cumsum(values, axis=0)
        return totals - np.repeat(totals[self.starts] - values[self.starts], self.lengths, axis=0)

    def max_depths(self, counters: Int[np.ndarray, "row counter"]) -> Int[np.ndarray, " string"]:
        """The furthest that any of these counters gets from zero in each string."""
        return np.maximum.reduceat(np.abs(counters).max(axis=1), self.starts)

    def rows_of(self, strings: Int[np.ndarray, " chosen"]) -> Int[np.ndarray, " chosen_row"]:
        lengths = self.lengths[strings]
        shifts = self.starts[strings] - (np.cumsum(lengths) - lengths)
        return np.arange(lengths.sum()) + np.repeat(shifts, lengths)

    def select(self, strings: Int[np.ndarray, " chosen"]) -> "Corpus":
        return Corpus(self.alphabet, self.symbols[self.rows_of(strings)], self.lengths[strings])

    def __add__(self, other: "Corpus") -> "Corpus":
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
            text = _code_points("".join(self.alphabet)).take(self.symbols).tobytes()
            joined = text.decode("utf-32-le")
            return [joined[start:end] for start, end in spans]
        tokens = np.array(self.alphabet, dtype=object)[self.symbols].tolist()
        return [" ".join(tokens[start:end]) for start, end in spans]


def scramble(values: UInt64[np.ndarray, "..."]) -> UInt64[np.ndarray, "..."]:
    """The SplitMix64 finaliser: nearby inputs give unrelated outputs."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def is_compact(alphabet: Iterable[str]) -> bool:
    """Whether strings can be written without spaces."""
    return all(len(symbol) == 1 for symbol in alphabet)


def encode(alphabet: tuple[str, ...], strings: Sequence[String], where: Where = numbered) -> Corpus:
    if len(strings) > limits.MAX_STRINGS:
        raise InputError(f"{len(strings):,} strings are above the limit of {limits.MAX_STRINGS:,}")
    corpus = _encode_unspaced(alphabet, strings) or _encode_tokens(alphabet, strings, where)
    if (too_long := np.flatnonzero(corpus.lengths > limits.MAX_LENGTH)).size:
        raise _too_long(where(too_long[0]), corpus.lengths[too_long[0]])
    return corpus


def _too_long(place: str, length: int) -> InputError:
    return InputError(f"{place}: {length:,} tokens are above the limit of {limits.MAX_LENGTH:,}")


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), dtype="<u4")


def _encode_unspaced(alphabet: tuple[str, ...], strings: Sequence[String]) -> Corpus | None:
    """All strings in one table look-up, if each is plain text with a character a token."""
    if not is_compact(alphabet) or set(map(type, strings)) != {str}:
        return None
    known = _code_points("".join(alphabet))
    table = np.full(int(known.max()) + 2, -1, dtype=np.int16)
    table[known] = np.arange(len(alphabet))
    symbols = table.take(_code_points("".join(map(str, strings))), mode="clip")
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
            tokens = "".join(string.split()) if compact else string.split()
        elif isinstance(string, Iterable):
            tokens = list(string)
        else:
            raise InputError(f"{where(index)}: {string!r} is neither text nor a list of tokens")
        if len(tokens) > limits.MAX_LENGTH:
            raise _too_long(where(index), len(tokens))
        try:
            symbols.extend(map(number.__getitem__, tokens))
        except (KeyError, TypeError):
            place, token = next((i, t) for i, t in enumerate(tokens, 1) if t not in alphabet)
            raise InputError(
                f"{where(index)}: {token!r:.40} at position {place} is not in "
                f"the alphabet {' '.join(alphabet)}"
                + ("" if compact else " (tokens are separated by spaces)")
            ) from None
        lengths.append(len(tokens))
    return Corpus(alphabet, np.array(symbols, dtype=np.int16), np.array(lengths, dtype=np.int64))
