"""The rows that probes see, and how they are divided: the strict and the published protocol."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int

from counterlens.analysis.split import MIN_HELD_OUT, Fold, Indices, split_rows
from counterlens.languages.corpus import Corpus, scramble
from counterlens.languages.spec import PAD


@dataclass(frozen=True, eq=False)
class Layout:
    strings: Corpus
    corpus: Corpus  # what the model runs on: the strings, padded under the published protocol
    folds: Sequence[Fold]  # of corpus rows; the fit rows are shuffled
    strict: bool

    @cached_property
    def order(self) -> Indices:
        """Activations are held in this order, which makes the first fold three plain slices."""
        first = self.folds[0]
        return np.concatenate([first.fit, first.validation, first.test])

    @cached_property
    def scored(self) -> Indices:
        return np.concatenate([fold.test for fold in self.folds])

    @cached_property
    def validated(self) -> Indices:
        return np.concatenate([fold.validation for fold in self.folds])

    @cached_property
    def scored_strings(self) -> Int[np.ndarray, " scored"]:
        """The scored rows' strings, numbered from 0. Copies of a string count as one."""
        owners = self.corpus.owners[self.scored]
        present = np.flatnonzero(np.bincount(owners))
        numbers = np.zeros(len(self.corpus), dtype=np.int64)
        numbers[present] = np.unique(self.strings.hashes[present], return_inverse=True)[1]
        return numbers[owners]

    @cached_property
    def new_prefix(self) -> Bool[np.ndarray, " scored"]:
        hashes = self.corpus.prefix_hashes
        new = []
        for fold in self.folds:
            known = np.sort(hashes[np.concatenate([fold.fit, fold.validation])])
            nearest = known.take(np.searchsorted(known, hashes[fold.test]), mode="clip")
            new.append(nearest != hashes[fold.test])
        return np.concatenate(new)

    @property
    def gives_verdicts(self) -> bool:
        enough = len(self.folds) == 1 and self.scored_strings.max() + 1 >= MIN_HELD_OUT
        return self.strict and bool(enough)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Values for the strings' tokens as values for the rows: padding is labelled 0."""
        return values if self.strict else self.strings.padded(values, 0).ravel()

    def control(self, labels: np.ndarray, seed: int) -> np.ndarray:
        """Random labels: by prefix at the true frequencies, or as published, by row and uniform."""
        rng = np.random.default_rng([seed, 1])
        if not self.strict:
            return rng.choice(np.unique(labels), len(labels))
        chance = scramble(self.corpus.prefix_hashes + rng.integers(2**63, dtype=np.uint64))
        return np.sort(labels)[chance % np.uint64(len(labels))]


def strict_layout(strings: Corpus, folds: Sequence[Fold], seed: int) -> Layout:
    by_row = [Fold(*map(strings.rows_of, (f.fit, f.validation, f.test))) for f in folds]
    return Layout(strings, strings, [_shuffled(fold, seed) for fold in by_row], strict=True)


def published_layout(strings: Corpus, seed: int) -> Layout:
    grid = strings.padded(strings.symbols, len(strings.alphabet))
    padded = Corpus((*strings.alphabet, PAD), grid.ravel(), np.full(len(grid), grid.shape[1]))
    return Layout(strings, padded, [_shuffled(split_rows(grid.size, seed), seed)], strict=False)


def _shuffled(fold: Fold, seed: int) -> Fold:
    rng = np.random.default_rng([seed, 2])
    return Fold(rng.permutation(fold.fit), rng.permutation(fold.validation), fold.test)
