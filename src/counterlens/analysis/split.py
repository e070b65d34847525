"""Which strings a probe is fitted on, chosen on and scored on."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from counterlens.exceptions import InputError
from counterlens.languages.corpus import Corpus

MIN_HELD_OUT = 100  # strings; with fewer, scores are cross-validated and verdicts are empty
_FOLDS = 5
Indices = Int[np.ndarray, " index"]


@dataclass(frozen=True, eq=False)
class Fold:
    fit: Indices
    validation: Indices  # a tenth of the training side: for stopping, and for picking headlines
    test: Indices


def split_strings(corpus: Corpus, seed: int) -> list[Fold]:
    """One 80 / 20 split of the strings, or all five where a fifth is too few to score."""
    ranks = _ranks(corpus, seed, _FOLDS)
    distinct = int(ranks.max()) + 1
    folds = 1 if distinct // _FOLDS >= MIN_HELD_OUT else _FOLDS
    return [_fold(ranks, ranks % _FOLDS == fold) for fold in range(folds)]


def split_rows(n_rows: int, seed: int) -> Fold:
    """The published protocol's 80 / 20 split, which puts rows of one string on both sides."""
    ranks = np.random.default_rng(seed).permutation(n_rows)
    return _fold(ranks, ranks % _FOLDS == 0)


def split_given(corpus: Corpus, n_test: int, seed: int) -> Fold:
    """Score on the last `n_test` strings. Copies of them among the others join them."""
    hashes = corpus.hashes
    test = np.isin(hashes, hashes[-n_test:])
    if len(np.unique(hashes[~test])) < 2:
        raise InputError(
            "fewer than two of the strings are outside test_strings: nothing to fit on"
        )
    return _fold(_ranks(corpus, seed, 0), test)


def _ranks(corpus: Corpus, seed: int, at_least: int) -> Indices:
    """A random rank for each string, shared by its copies."""
    distinct, which = np.unique(corpus.hashes, return_inverse=True)
    if len(distinct) < at_least:
        raise InputError(
            f"there are only {len(distinct)} distinct strings; at least {at_least} are needed to "
            f"hold some out, and {_FOLDS * MIN_HELD_OUT} for a verdict"
        )
    return np.random.default_rng(seed).permutation(len(distinct))[which]


def _fold(ranks: Indices, test: np.ndarray) -> Fold:
    training = np.flatnonzero(np.bincount(ranks[~test]))
    validation = ~test & (ranks <= training[(len(training) - 1) // 10])
    return Fold(*map(np.flatnonzero, (~test & ~validation, validation, test)))
