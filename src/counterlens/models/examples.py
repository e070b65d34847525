"""Labelled strings as batches of tensors, and how a network's outputs are judged on them."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from counterlens.languages.corpus import Corpus
from counterlens.languages.language import Language
from counterlens.models.network import Network
from counterlens.tasks import Task

SCORING_TOKENS = 4096  # a batch whose activations stay in the processor's cache


class Batch(NamedTuple):
    """Strings filled out on the right, where causal attention cannot see the filling."""

    tokens: Int[Tensor, "batch token"]
    answers: Int[Tensor, "batch token answer"]
    asked: Bool[Tensor, "batch token"]  # where there is an answer


class Examples:
    """A corpus as a model reads it, with any BOS and end token, and the answers to its task."""

    def __init__(self, language: Language, task: Task, corpus: Corpus, network: Network) -> None:
        self.task, self.corpus, self._network = task, corpus, network
        architecture = network.architecture
        answers = task.answers(language, language.trace(corpus, where=None))
        self._lengths = corpus.lengths + architecture.bos + task.per_string
        self._starts = np.cumsum(self._lengths) - self._lengths
        rows = self._starts[corpus.owners] + architecture.bos + corpus.positions
        self._tokens = np.full(self._lengths.sum(), architecture.end_id)
        self._tokens[self._starts] = architecture.bos_id
        self._tokens[rows] = corpus.symbols
        self._answers = np.zeros((len(self._tokens), answers.shape[1]), dtype=answers.dtype)
        self._asked = np.zeros(len(self._tokens), dtype=bool)
        if task.per_string:
            rows, answers = self._starts + self._lengths - 1, answers[corpus.starts]
        self._answers[rows], self._asked[rows] = answers, True
        if (first := task.first_answers(language, corpus)) is not None:
            self._answers[self._starts], self._asked[self._starts] = first, True

    def __len__(self) -> int:
        return len(self.corpus)

    def batch(self, strings: Int[np.ndarray, " batch"]) -> Batch:
        lengths = self._lengths[strings, None]
        positions = np.arange(lengths.max())
        rows = self._starts[strings, None] + np.minimum(positions, lengths - 1)
        asked = self._asked.take(rows) & (positions < lengths)
        arrays = self._tokens.take(rows), self._answers.take(rows, axis=0), asked
        return Batch(*(torch.from_numpy(array).to(self._network.device) for array in arrays))

    def shuffled(self, size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Batches of `size` strings of any length, epoch after epoch."""
        while True:
            order = rng.permutation(len(self))
            for start in range(0, len(self), size):
                yield self.batch(order[start : start + size])

    def bucketed(self, tokens: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Endless batches of about `tokens` tokens, each in strings of similar length.

        A string is drawn in proportion to its length, since a model masters long ones last.
        """
        chances = self.corpus.lengths / self.corpus.lengths.sum()
        while True:
            groups = self._by_length(tokens, rng.choice(len(self), len(self), p=chances))
            for group in rng.permutation(len(groups)):
                yield self.batch(groups[group])

    def _by_length(self, tokens: int, order: np.ndarray) -> list[np.ndarray]:
        order = order[np.argsort(self.corpus.lengths[order], kind="stable")]
        ends = np.cumsum(self.corpus.lengths[order])
        groups = (ends - 1) * -(-ends[-1] // tokens) // ends[-1]
        return np.split(order, np.flatnonzero(np.diff(groups)) + 1)

    def recognition(self) -> float:
        """The share of strings on which the network is right at every position."""
        return 1 - sum(self._failures()) / len(self)

    def recognised(self, share: float) -> bool:
        """Whether recognition is at least `share`; stops as soon as it cannot be."""
        return all(1 - failed / len(self) >= share for failed in accumulate(self._failures()))

    @torch.no_grad()
    def squared_error(self) -> float:
        """The paper's loss, as a mean over tokens."""
        batches = list(self._in_order())
        errors = (
            self.task.squared_error(self._network(b.tokens), b.answers)[b.asked] for b in batches
        )
        return float(torch.cat(list(errors)).mean())

    @torch.no_grad()
    def _failures(self) -> Iterator[int]:
        for batch in self._in_order():
            right = self.task.right(self.task.outputs(self._network(batch.tokens)), batch.answers)
            yield int((~right & batch.asked).any(-1).sum())

    def _in_order(self) -> Iterator[Batch]:
        """From the longest strings, which fail most often."""
        return map(self.batch, reversed(self._by_length(SCORING_TOKENS, np.arange(len(self)))))
