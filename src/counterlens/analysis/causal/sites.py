"""Where edits are scored, and what should happen there. Every hook gets the same."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Int

from counterlens.analysis.causal.outputs import Outputs
from counterlens.languages.corpus import Corpus

MIN_STRINGS = 30
_STEPS = 3  # depths from which the graded test moves to zero
Rows = Int[np.ndarray, " site"]
Eligible = Bool[np.ndarray, " row"]


@dataclass(frozen=True, eq=False)
class Sites:
    """Rows in groups. Groups 2i and 2i + 1 are the two sides of one comparison."""

    rows: Rows
    groups: Rows
    n_groups: int
    wants_nonzero: Bool[np.ndarray, " site"]  # the answer that counts as a hit
    moves: Rows  # for steer the steps to add, and for swap the donor's row


def flips(outputs: Outputs, eligible: Eligible, cap: int, rng: np.random.Generator) -> Sites:
    """Add "nonzero" where the counter is zero, and take it away where it is not."""
    zero = outputs.values == 0
    up, down = _some(eligible & zero, cap, rng), _some(eligible & ~zero, cap, rng)
    return _join([(up, True, np.ones_like(up)), (down, False, -np.ones_like(down))])


def descents(
    corpus: Corpus, outputs: Outputs, eligible: Eligible, cap: int, rng: np.random.Generator
) -> Sites:
    """Move k towards zero, at depth k and at the next depth, for the three smallest k.

    The two sides are matched in token and position. Otherwise a model that holds only "nonzero"
    could flip more at depth k just because such rows come earlier, where edits are larger.
    """
    size, sign = np.abs(outputs.values), np.sign(outputs.values)
    kinds = corpus.symbols * np.int64(2) + (sign > 0)
    depths = np.unique(size[size > 0])[: _STEPS + 1]
    groups: list[tuple[Rows, bool, Rows]] = []
    for depth, deeper in pairwise(depths):
        here, there = eligible & (size == depth), eligible & (size == deeper)
        # With one pair of brackets, depths k and k + 1 never share a position.
        rows, partners = _pairs(corpus, kinds, here, there, cap, rng, nearby=True)
        if groups and min(n_strings(corpus, rows), n_strings(corpus, partners)) < MIN_STRINGS:
            break
        groups += [(side, False, -depth * sign[side]) for side in (rows, partners)]
    nowhere = np.zeros(0, dtype=np.int64)
    return _join(groups or [(nowhere, False, nowhere)] * 2)


def swaps(
    corpus: Corpus, outputs: Outputs, eligible: Eligible, cap: int, rng: np.random.Generator
) -> Sites:
    """Donors have the same token and position, and the opposite answer."""
    groups = []
    for donor_nonzero in (True, False):
        donates = (outputs.values != 0) == donor_nonzero
        takers, givers = eligible & ~donates, eligible & donates
        rows, donors = _pairs(corpus, corpus.symbols, takers, givers, cap, rng)
        groups.append((rows, donor_nonzero, donors))
    return _join(groups)


def shown(outputs: Outputs, n_rows: int) -> Sites:
    """Where `erase` is scored: a hit is the true answer, and the groups are zero and nonzero."""
    rows = np.flatnonzero(outputs.shown[:n_rows])
    nonzero = outputs.values[rows] != 0
    return Sites(rows, nonzero.astype(np.int64), 2, nonzero, np.zeros_like(rows))


def n_strings(corpus: Corpus, rows: Rows) -> int:
    return len(np.unique(corpus.owners[rows]))


def _some(among: Eligible, cap: int, rng: np.random.Generator) -> Rows:
    rows = np.flatnonzero(among)
    return rng.choice(rows, min(cap, len(rows)), replace=False)


def _pairs(
    corpus: Corpus,
    kinds: Int[np.ndarray, " row"],
    left: Eligible,
    right: Eligible,
    cap: int,
    rng: np.random.Generator,
    *,
    nearby: bool = False,
) -> tuple[Rows, Rows]:
    """Rows of `left`, each with a random one of `right` of its kind, at its position or,
    failing that and if `nearby`, next to it."""
    keys = kinds * (np.int64(corpus.lengths.max()) + 1) + corpus.positions
    rows, candidates = np.flatnonzero(left), np.flatnonzero(right)
    # A spare key ends each kind, so a shift past either end of the strings finds nothing.
    counts = np.bincount(keys[candidates], minlength=keys.max() + 2)
    wanted = keys[rows]
    if nearby:
        wanted += (counts[wanted] == 0) * rng.choice([-1, 1], len(rows))
    chosen = _some(counts[wanted] > 0, cap, rng)
    ends = np.cumsum(counts)[wanted[chosen]]
    by_key = candidates[np.argsort(keys[candidates], kind="stable")]
    return rows[chosen], by_key[rng.integers(ends - counts[wanted[chosen]], ends)]


def _join(groups: list[tuple[Rows, bool, Rows]]) -> Sites:
    rows, wants, moves = zip(*groups, strict=True)
    sizes = [len(side) for side in rows]
    return Sites(
        rows=np.concatenate(rows),
        groups=np.repeat(np.arange(len(groups)), sizes),
        n_groups=len(groups),
        wants_nonzero=np.repeat(wants, sizes),
        moves=np.concatenate(moves),
    )
