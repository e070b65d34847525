"""Which strings a probe is fitted on, chosen on and scored on."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from counterlens.exceptions import InputError
from counterlens.languages.corpus import Corpus

MIN_HELD_OUT = 100  # strings; with fewer, scores are cross-validated and verdicts are empty
FOLDS = 5
_MOST_VALIDATION = 400
Indices = Int[np.ndarray, " index"]


@dataclass(frozen=True, eq=False)
class Fold:
    """Each part is in random order, so that its first strings are a sample of it."""

    fit: Indices
    validation: Indices
    """Says when a sample is large enough, and picks the best probe. It is never scored."""
    test: Indices


def split_strings(corpus: Corpus, n_test: int, seed: int) -> list[Fold]:
    """The last `n_test` strings held out; or else a fifth, or each in turn if they are few."""
    # The order depends on which strings there are, and not on the order they came in.
    by_hash = np.argsort(corpus.hashes, kind="stable")
    order = by_hash[np.argsort(np.random.default_rng(seed).permutation(len(corpus)))]
    if n_test:
        return [_fold(order, order >= len(corpus) - n_test, _MOST_VALIDATION)]
    if len(corpus) < FOLDS:
        raise InputError(
            f"there are only {len(corpus)} distinct strings; at least {FOLDS} are needed to "
            f"hold some out, and {FOLDS * MIN_HELD_OUT} for a verdict"
        )
    folds = 1 if len(corpus) // FOLDS >= MIN_HELD_OUT else FOLDS
    turns = np.arange(len(corpus)) % FOLDS
    return [_fold(order, turns == fold, _MOST_VALIDATION) for fold in range(folds)]


def split_rows(n_rows: int, seed: int) -> Fold:
    """The published protocol's 80 / 20 split, which puts rows of one string on both sides."""
    order = np.random.default_rng(seed).permutation(n_rows)
    return _fold(order, np.arange(n_rows) % FOLDS == 0, n_rows)


def _fold(order: Indices, held_out: np.ndarray, most_validation: int) -> Fold:
    training = order[~held_out]
    n_validation = min(-(-len(training) // 10), most_validation)
    return Fold(training[n_validation:], training[:n_validation], order[held_out])
