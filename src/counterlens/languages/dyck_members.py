"""Counting and drawing the members of Dyck-k, without a list of its stacks.

A member is a shape, which is a member of Dyck-1, with any of the k kinds on each of its pairs.
So a shape of n pairs stands for kⁿ members, and equally likely shapes give equally likely members.
"""

import numpy as np
from jaxtyping import Float

from counterlens.languages.corpus import Corpus
from counterlens.languages.members import Lengths, counts_from_logs
from counterlens.languages.spec import Case, DyckSpec, MachineSpec, Rule
from counterlens.languages.stack import depths_of, rows_on_top
from counterlens.languages.walks import walks

_SHAPES = MachineSpec(
    name="dyck1",
    alphabet=("(", ")"),
    counters=("depth",),
    accept=(Case(zero=("depth",)),),
    rule=(
        Rule(read=("(",), add={"depth": 1}),
        Rule(read=(")",), nonzero=("depth",), add={"depth": -1}),
    ),
)


class DyckMembers:
    """All members of one length are equally likely, unless a `tilt` leans the draws to depth."""

    def __init__(self, spec: DyckSpec, max_len: int, tilt: float = 0.0) -> None:
        self._alphabet, self._kinds = spec.alphabet, len(spec.brackets)
        self._shapes = walks(_SHAPES, max_len, tilt, min(spec.max_depth or max_len, max_len))

    @property
    def counts(self) -> Float[np.ndarray, " length"]:
        """Members of each length. It holds only without a tilt."""
        pairs = np.arange(len(self._shapes.log_weights)) // 2
        return counts_from_logs(self._shapes.log_weights + pairs * np.log(self._kinds))

    def draw(self, lengths: Lengths, rng: np.random.Generator) -> Corpus:
        """Independent draws, so some may repeat."""
        shapes = Corpus(_SHAPES.alphabet, self._shapes.draw(lengths, rng), lengths)
        opens = shapes.symbols == 0
        kinds = rng.integers(self._kinds, size=len(opens), dtype=np.int16)
        # A closing bracket takes the kind of the one that was on top just before it.
        closed = np.roll(rows_on_top(opens, depths_of(shapes, opens)), 1)
        kinds = np.where(opens, kinds, kinds.take(closed))
        return Corpus(self._alphabet, 2 * kinds + shapes.symbols, lengths)
