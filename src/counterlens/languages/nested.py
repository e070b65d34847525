"""The grammar behind the paper's corpora: S → (S) | SS | empty, with probabilities .5, .25, .25."""

import math

import numpy as np
from jaxtyping import Float, Int

from counterlens.languages.corpus import Corpus
from counterlens.languages.members import draw_from_rows

Spans = Int[np.ndarray, " span"]
_WRAP, _SPLIT = 0.5, 0.25
_EMPTY = 2 - math.sqrt(3)  # the chance of deriving nothing: e = .25 + .25 e²


class NestedGrammar:
    """Draws from the grammar given that length and depth are in range, so none is rejected.

    A span's size is its number of pairs, and its room is how deep it may still go.
    """

    def __init__(
        self,
        alphabet: tuple[str, ...],
        pairs: list[tuple[int, int]],
        min_len: int,
        max_len: int,
        max_depth: int | None = None,
    ) -> None:
        self._alphabet, self._pairs = alphabet, np.array(pairs, dtype=np.int16)
        most = max_len // 2
        # Without a bound that a string can reach, room 0 stands for any depth and never shrinks.
        self._room = max_depth if max_depth is not None and max_depth < most else 0
        self.is_bounded = self._room > 0
        # The log of the chance of deriving each size within each room. Under a bound these
        # chances fall exponentially with the size, and would underflow.
        self._log_chances = np.full((self._room + 1, most + 1), -np.inf)
        self._log_chances[:, 0] = math.log(_EMPTY)
        rooms = np.arange(self.is_bounded, self._room + 1)
        for size in range(1, most + 1):
            options = self._log_options(rooms, size)
            peak = options.max(axis=1)
            total = np.log(np.exp(options - peak[:, None]).sum(axis=1)) + peak
            # A split with one empty half changes nothing, and can repeat.
            self._log_chances[rooms, size] = total - math.log(1 - 2 * _SPLIT * _EMPTY)
        self._log_sizes = self._log_chances[self._room].copy()
        self._log_sizes[: math.ceil(min_len / 2)] = -np.inf

    def stop_drawing(self, lengths: Int[np.ndarray, " length"]) -> None:
        self._log_sizes[lengths // 2] = -np.inf

    def draw(self, count: int, rng: np.random.Generator) -> Corpus:
        chances = np.exp(self._log_sizes - self._log_sizes.max())
        sizes = rng.choice(len(chances), count, p=chances / chances.sum())
        lengths = 2 * sizes
        symbols = np.empty(lengths.sum(), dtype=np.int16)
        starts, room = np.cumsum(lengths) - lengths, self._room
        while len(sizes):
            starts, sizes = self._fill(symbols, starts, sizes, room, rng)
            room -= 1
        return Corpus(self._alphabet, symbols, lengths)

    def _fill(
        self,
        symbols: Int[np.ndarray, " row"],
        starts: Spans,
        sizes: Spans,
        room: int,
        rng: np.random.Generator,
    ) -> tuple[Spans, Spans]:
        """Write the brackets of spans with this room. Returns the spans left, which have less."""
        options = self._cumulative_options(room, int(sizes.max()))
        left = []
        while len(sizes):
            cuts = draw_from_rows(options, sizes, rng)
            wrap = cuts == 0
            pairs = self._pairs[rng.integers(len(self._pairs), size=wrap.sum())]
            symbols[starts[wrap]] = pairs[:, 0]
            symbols[starts[wrap] + 2 * sizes[wrap] - 1] = pairs[:, 1]
            starts = np.concatenate([starts + wrap + 2 * cuts, starts[~wrap]])
            sizes = np.concatenate([sizes - wrap - cuts, cuts[~wrap]])
            has_less_room = np.pad(wrap & self.is_bounded, (0, len(sizes) - len(wrap)))
            now, later = (sizes > 0) & ~has_less_room, (sizes > 0) & has_less_room
            left.append((starts[later], sizes[later]))
            starts, sizes = starts[now], sizes[now]
        starts, sizes = map(np.concatenate, zip(*left, strict=True))
        return starts, sizes

    def _log_options(
        self, rooms: Int[np.ndarray, " room"], size: int
    ) -> Float[np.ndarray, "room option"]:
        """Option 0 wraps a span of this size in one pair; option j splits it after j pairs."""
        wrap = math.log(_WRAP) + self._log_chances[rooms - self.is_bounded, size - 1]
        halves = self._log_chances[rooms, 1:size]
        return np.column_stack([wrap, math.log(_SPLIT) + halves + halves[:, ::-1]])

    def _cumulative_options(self, room: int, most: int) -> Float[np.ndarray, "size option"]:
        cumulative = np.ones((most + 1, most + 1))
        for size in range(1, most + 1):
            options = self._log_options(np.array([room]), size)[0]
            sums = np.exp(options - options.max()).cumsum()
            cumulative[size, :size] = sums / sums[-1]
        return cumulative
