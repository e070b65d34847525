"""Non-members that look like members, for training and judging classifiers of whole strings."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Int

from counterlens.languages.corpus import Corpus

Rng = np.random.Generator
Edit = Callable[[Corpus, Rng], Corpus]
Positions = Int[np.ndarray, " string"]
_TRIES = 12  # of one kind of edit, before a string goes on to the next kind


def spoil_half(
    corpus: Corpus, are_members: Callable[[Corpus], Bool[np.ndarray, " string"]], rng: Rng
) -> Corpus:
    """The same strings in order, with a random half edited until they are not members.

    An edit can give another member, so each is checked. A string that no edit spoils stays.
    """
    longest = corpus.lengths.max(initial=0)
    waiting = rng.permutation(len(corpus))[: (len(corpus) + rng.integers(2)) // 2]
    first_kinds = rng.choice(len(_EDITS), len(corpus), p=list(_EDITS.values()))
    pool, sources = corpus, np.arange(len(corpus))
    # Twice through the kinds, so that each string meets all of them, wherever it starts.
    for kind, edit in enumerate([*_EDITS, *_EDITS]):
        for _ in range(_TRIES):
            tried = waiting[first_kinds[waiting] <= kind]
            if not len(tried):
                break
            edited = edit(corpus.select(tried), rng)
            spoilt = np.flatnonzero(~are_members(edited) & (edited.lengths <= longest))
            sources[tried[spoilt]] = len(pool) + np.arange(len(spoilt))
            pool += edited.select(spoilt)
            waiting = waiting[sources[waiting] < len(corpus)]
    return pool.select(sources)


def _swap(corpus: Corpus, first: Positions, second: Positions) -> Corpus:
    rows, others = corpus.starts + first, corpus.starts + second
    symbols = corpus.symbols.copy()
    symbols[rows], symbols[others] = corpus.symbols[others], corpus.symbols[rows]
    return Corpus(corpus.alphabet, symbols, corpus.lengths)


def _inner_positions(corpus: Corpus, rng: Rng, spare: int = 0) -> Positions:
    """Neither a string's first token nor its last, with `spare` more left after it if it can."""
    drawn = 1 + rng.integers(np.maximum(corpus.lengths - 2 - spare, 1))
    return np.minimum(drawn, corpus.lengths - 1)


def _swap_neighbours(corpus: Corpus, rng: Rng) -> Corpus:
    """In Dyck-k this mostly makes brackets cross: `[]()` becomes `[(])`."""
    first = _inner_positions(corpus, rng, spare=1)
    return _swap(corpus, first, np.minimum(first + 1, corpus.lengths - 1))


def _swap_inside(corpus: Corpus, rng: Rng) -> Corpus:
    return _swap(corpus, _inner_positions(corpus, rng), _inner_positions(corpus, rng))


def _swap_anywhere(corpus: Corpus, rng: Rng) -> Corpus:
    return _swap(corpus, rng.integers(corpus.lengths), rng.integers(corpus.lengths))


def _shuffle(corpus: Corpus, rng: Rng) -> Corpus:
    order = np.lexsort([rng.random(len(corpus.symbols)), corpus.owners])
    return Corpus(corpus.alphabet, corpus.symbols[order], corpus.lengths)


def _drop(corpus: Corpus, rng: Rng) -> Corpus:
    can_spare = corpus.lengths > 1
    rows = (corpus.starts + rng.integers(corpus.lengths))[can_spare]
    return Corpus(corpus.alphabet, np.delete(corpus.symbols, rows), corpus.lengths - can_spare)


def _add(corpus: Corpus, rng: Rng) -> Corpus:
    rows = corpus.starts + rng.integers(corpus.lengths + 1)
    added = rng.integers(len(corpus.alphabet), size=len(corpus))
    return Corpus(corpus.alphabet, np.insert(corpus.symbols, rows, added), corpus.lengths + 1)


def change_one_token(corpus: Corpus, strings: Int[np.ndarray, " chosen"], rng: Rng) -> Corpus:
    rows = corpus.starts[strings] + rng.integers(corpus.lengths[strings])
    symbols = corpus.symbols.copy()
    shifts = rng.integers(1, max(len(corpus.alphabet), 2), size=len(rows))
    symbols[rows] = (symbols[rows] + shifts) % len(corpus.alphabet)
    return Corpus(corpus.alphabet, symbols, corpus.lengths)


def _change(corpus: Corpus, rng: Rng) -> Corpus:
    return change_one_token(corpus, np.arange(len(corpus)), rng)


# The share of strings that start with each kind. The first four keep the length and every
# symbol's total, so that only the order gives the string away.
_EDITS: dict[Edit, float] = {
    _swap_neighbours: 0.25,
    _swap_inside: 0.3,
    _swap_anywhere: 0.0,
    _shuffle: 0.05,
    _drop: 0.1,
    _add: 0.1,
    _change: 0.2,
}
