"""A counter language: its strings, their labels, and samples of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from counterlens.exceptions import InputError
from counterlens.languages import sampling
from counterlens.languages.corpus import Corpus, String, Where, encode, numbered
from counterlens.languages.factors import bracket_pairs
from counterlens.languages.machine import STATUS_NAMES, Counters, Machine, States, Trace
from counterlens.languages.spec import MachineSpec
from counterlens.options import Task

DEFAULT_STRINGS = 10_000
DEFAULT_MAX_LEN = 50


@dataclass(frozen=True, repr=False)
class Language:
    """Make one with `counterlens.language`."""

    spec: MachineSpec

    def __repr__(self) -> str:
        return f"Language({self.name!r}, alphabet={self.alphabet}, counters={self.spec.counters})"

    def __hash__(self) -> int:
        return hash((self.name, self.alphabet))

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def alphabet(self) -> tuple[str, ...]:
        return self.spec.alphabet

    @property
    def n_counters(self) -> int:
        return len(self.spec.counters)

    @cached_property
    def machine(self) -> Machine:
        return Machine(self.spec)

    def accepts(self, string: String) -> bool:
        if statuses := self.status(string):
            return statuses[-1] == "T"
        start = np.zeros((1, self.n_counters), dtype=np.int32)
        return bool(self.machine.accepting(start[:, 0], start)[0])

    def status(self, string: String) -> str:
        """A letter a token: T (a member so far), P (a legal prefix) or F (illegal)."""
        trace = self.machine.run(self._encode_one(string))
        return "".join(STATUS_NAMES[i] for i in self.machine.status(trace.states, trace.counters))

    def counters(self, string: String) -> Int[Tensor, "pos counter"]:
        """The counters after each token. An illegal string has none, and is refused."""
        trace = self.trace(self._encode_one(string), lambda _: f"{string!r:.60}")
        return torch.from_numpy(trace.counters).long()

    def next_tokens(self, string: String) -> Bool[Tensor, "pos symbol"]:
        """Which symbols may follow each token; none, once the string is illegal."""
        trace = self.machine.run(self._encode_one(string))
        return torch.from_numpy(self.machine.allowed(trace.states, trace.counters))

    def sample(
        self,
        count: int,
        *,
        min_len: int = 2,
        max_len: int = DEFAULT_MAX_LEN,
        seed: int | np.random.Generator = 0,
        sampler: sampling.Sampler = "uniform",
    ) -> list[str]:
        """Distinct members. "uniform" spreads them over lengths and "deep" over greatest depths;
        "nested" follows the grammar of the paper's corpora, in which brackets never cross."""
        return sampling.sample(self.machine, count, min_len, max_len, sampler, seed)

    def sample_up_to(
        self,
        count: int = DEFAULT_STRINGS,
        *,
        min_len: int = 2,
        max_len: int = DEFAULT_MAX_LEN,
        seed: int | np.random.Generator = 0,
        sampler: sampling.Sampler = "uniform",
    ) -> list[str]:
        """`sample`, or every member where there are fewer than `count`."""
        available = sampling.count_members(self.machine, min_len, max_len, sampler)
        count = int(min(count, available or count))
        return self.sample(count, min_len=min_len, max_len=max_len, seed=seed, sampler=sampler)

    def encode(self, strings: Iterable[String], where: Where = numbered) -> Corpus:
        if isinstance(strings, str):
            raise InputError(
                f"strings is the single text {strings!r:.60}; pass a list of strings, "
                "or read a file with read_strings"
            )
        corpus = encode(self.alphabet, list(strings), where)
        if not len(corpus):
            raise InputError("there are no strings: the corpus is empty")
        if not corpus.lengths.all():
            raise InputError(f"{where(int(corpus.lengths.argmin()))} is empty, so it has no token")
        return corpus

    def trace(self, corpus: Corpus, where: Where | None = numbered) -> Trace:
        """Run the machine. An illegal string is refused by its place, unless `where` is None."""
        trace = self.machine.run(corpus)
        if where is not None and (illegal := trace.states == self.machine.dead).any():
            row = illegal.argmax()
            fault = "closes nothing" if bracket_pairs(self.spec) else "fits no rule"
            raise InputError(
                f"{where(corpus.owners[row])}: {self.alphabet[corpus.symbols[row]]!r} at position "
                f"{corpus.positions[row] + 1} {fault} in {self.name}, so the string is illegal"
            )
        return trace

    def answers(self, task: Task, states: States, counters: Counters) -> np.ndarray:
        """What a model should say in each configuration, as [row, output]."""
        if task == "next":
            return self.machine.allowed(states, counters)
        return self.machine.status(states, counters)[:, None] if task == "status" else counters

    def n_logits(self, task: Task) -> int:
        return {"next": len(self.alphabet), "status": 3, "depth": self.n_counters}[task]

    def with_mistakes(self, corpus: Corpus, rng: np.random.Generator) -> Corpus:
        """Half the strings with one token changed: members alone never show the status F."""
        damaged = np.flatnonzero(rng.random(len(corpus)) < 0.5)
        rows = corpus.starts[damaged] + rng.integers(corpus.lengths[damaged])
        symbols = corpus.symbols.copy()
        shifts = rng.integers(1, max(len(self.alphabet), 2), size=len(rows))
        symbols[rows] = (symbols[rows] + shifts) % len(self.alphabet)
        return Corpus(self.alphabet, symbols, corpus.lengths)

    def _encode_one(self, string: String) -> Corpus:
        return encode(self.alphabet, [string], lambda _: f"{string!r:.60}")
