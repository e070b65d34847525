"""The grammar behind the paper's corpora: S → (S) | SS | empty, with probabilities .5, .25, .25."""

import math

import numpy as np
from jaxtyping import Float

from counterlens.languages.corpus import Corpus
from counterlens.languages.members import draw_from_rows

_WRAP, _SPLIT = 0.5, 0.25
_EMPTY = 2 - math.sqrt(3)  # the chance of deriving nothing: e = .25 + .25 e²


class NestedGrammar:
    """Draws from the grammar given that the length is in range, so that no draw is rejected."""

    def __init__(
        self, alphabet: tuple[str, ...], pairs: list[tuple[int, int]], min_len: int, max_len: int
    ) -> None:
        self._alphabet, self._pairs = alphabet, np.array(pairs, dtype=np.int16)
        most = max_len // 2
        chances = np.full(most + 1, _EMPTY)
        # Option 0 wraps a span of n pairs; option j splits it after j pairs.
        options = np.zeros((most + 1, most + 1))
        options[0] = 1
        for size in range(1, most + 1):
            options[size, 0] = _WRAP * chances[size - 1]
            options[size, 1:size] = _SPLIT * chances[1:size] * chances[size - 1 : 0 : -1]
            # A split with one empty half changes nothing, and can repeat.
            chances[size] = options[size].sum() / (1 - 2 * _SPLIT * _EMPTY)
        cumulative = options.cumsum(axis=1)
        self._options = cumulative / cumulative[:, -1:]
        chances[: math.ceil(min_len / 2)] = 0
        self._sizes = chances

    @property
    def counts(self) -> Float[np.ndarray, " size"]:
        """Nested strings in range, by their number of pairs."""
        kinds = len(self._pairs)
        exact = (math.comb(2 * n, n) // (n + 1) * kinds**n for n in range(len(self._sizes)))
        return np.array([float(min(count, 10**30)) for count in exact]) * (self._sizes > 0)

    def draw(self, count: int, rng: np.random.Generator) -> Corpus:
        sizes = rng.choice(len(self._sizes), count, p=self._sizes / self._sizes.sum())
        lengths = 2 * sizes
        symbols = np.empty(lengths.sum(), dtype=np.int16)
        starts = np.cumsum(lengths) - lengths
        while len(sizes):
            cuts = draw_from_rows(self._options, sizes, rng)
            wrap = cuts == 0
            pairs = self._pairs[rng.integers(len(self._pairs), size=wrap.sum())]
            symbols[starts[wrap]] = pairs[:, 0]
            symbols[starts[wrap] + 2 * sizes[wrap] - 1] = pairs[:, 1]
            starts = np.concatenate([starts + wrap + 2 * cuts, starts[~wrap]])
            sizes = np.concatenate([sizes - wrap - cuts, cuts[~wrap]])
            starts, sizes = starts[sizes > 0], sizes[sizes > 0]
        return Corpus(self._alphabet, symbols, lengths)
