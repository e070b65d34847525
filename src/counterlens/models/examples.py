"""Labelled strings as batches of tensors, and how a network's outputs are judged on them."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from counterlens.languages.corpus import Corpus
from counterlens.languages.language import Language
from counterlens.models.network import Network
from counterlens.options import Task

SCORING_TOKENS = 4096  # a batch whose activations stay in the processor's cache


class Batch(NamedTuple):
    """Strings filled out on the right, where causal attention cannot see the filling."""

    symbols: Int[Tensor, "batch pos"]
    answers: Int[Tensor, "batch pos answer"]
    real: Bool[Tensor, "batch pos"]


class Examples:
    """A corpus with the answers that a task asks for."""

    def __init__(
        self, language: Language, task: Task, corpus: Corpus, device: torch.device
    ) -> None:
        trace = language.trace(corpus, where=None)
        self.task = task
        self.corpus = corpus
        self.device = device
        self._answers = language.answers(task, trace.states, trace.counters)

    def __len__(self) -> int:
        return len(self.corpus)

    def batch(self, strings: Int[np.ndarray, " batch"]) -> Batch:
        lengths = self.corpus.lengths[strings, None]
        positions = np.arange(lengths.max())
        rows = self.corpus.starts[strings, None] + np.minimum(positions, lengths - 1)
        symbols = self.corpus.symbols.take(rows).astype(np.int64)
        arrays = symbols, self._answers.take(rows, axis=0), positions < lengths
        return Batch(*(torch.from_numpy(array).to(self.device) for array in arrays))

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

    def recognition(self, network: Network) -> float:
        """The share of strings on which the network is right at every position."""
        return 1 - sum(self._failures(network)) / len(self)

    def recognised(self, network: Network, share: float) -> bool:
        """Whether recognition is at least `share`; stops as soon as it cannot be."""
        totals = accumulate(self._failures(network))
        return all(1 - failed / len(self) >= share for failed in totals)

    @torch.no_grad()
    def _failures(self, network: Network) -> Iterator[int]:
        """Batch by batch, from the longest strings, which fail most often."""
        for strings in reversed(self._by_length(SCORING_TOKENS, np.arange(len(self)))):
            batch = self.batch(strings)
            logits = outputs(network, batch)
            wrong = (_decide(self.task, logits) != batch.answers).any(-1)
            yield int(((wrong | logits.isnan().any(-1)) & batch.real).any(-1).sum())


def outputs(network: Network, batch: Batch) -> Float[Tensor, "batch pos output"]:
    """At the strings' own positions, so without that of any BOS."""
    if not network.architecture.bos:
        return network(batch.symbols)
    bos = network.architecture.symbols + 1
    return network(torch.nn.functional.pad(batch.symbols, (1, 0), value=bos))[:, 1:]


def _decide(task: Task, logits: Tensor) -> Tensor:
    if task == "next":
        return logits > 0
    return logits.argmax(-1, keepdim=True) if task == "status" else logits.round()
