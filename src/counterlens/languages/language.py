"""A formal language: its strings, their labels, and samples of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool, Int

from counterlens.exceptions import InputError
from counterlens.languages import near_misses, sampling
from counterlens.languages.arguments import check_where, strings_listed, whole_number
from counterlens.languages.corpus import Corpus, String, Where, encode, numbered
from counterlens.languages.factors import bracket_pairs
from counterlens.languages.machine import STATUS_NAMES, Machine
from counterlens.languages.sameness import canonical
from counterlens.languages.spec import DyckSpec, Spec
from counterlens.languages.stack import Stack
from counterlens.languages.trace import Trace

if TYPE_CHECKING:
    from torch import Tensor

DEFAULT_STRINGS = 10_000
DEFAULT_MAX_LEN = 50


@dataclass(frozen=True, repr=False)
class Language:
    """A counter machine, or brackets on a stack. Make one with `counterlens.language`.

    A string is a `str` or a sequence of tokens. In a `str`, whitespace separates tokens, and is
    optional where every symbol is one character.
    """

    spec: Spec

    def __post_init__(self) -> None:
        if not isinstance(self.spec, Spec):
            raise InputError(
                f"Language({self.spec!r:.60}) needs a parsed spec; "
                "call counterlens.language with a name or the path of a .toml file"
            )

    def __repr__(self) -> str:
        return f"Language({self.name!r}, alphabet={self.alphabet}, counters={self.counter_names})"

    def __hash__(self) -> int:
        return hash((self.name, self.alphabet))

    @property
    def name(self) -> str:
        return self.spec.name

    @cached_property
    def alphabet(self) -> tuple[str, ...]:
        return self.spec.alphabet

    @property
    def n_counters(self) -> int:
        return len(self.spec.counters)

    @cached_property
    def counter_names(self) -> tuple[str, ...]:
        """A name for each counter. One that is named only by its brackets, `()`, is their depth."""
        names, pairs = self.spec.counters, bracket_pairs(self.spec) or []
        brackets = [self.alphabet[opening] + self.alphabet[closing] for opening, closing in pairs]
        if brackets != [name.replace(" ", "") for name in names]:
            return names
        return ("depth",) if len(names) == 1 else tuple(f"depth of {name}" for name in names)

    @property
    def state_names(self) -> tuple[str, ...]:
        """The finite states of legal strings, starting with the first."""
        return self.spec.states

    @property
    def stack_pairs(self) -> list[tuple[int, int]] | None:
        """Each pair's opening and closing symbol, by place in the alphabet.

        None unless the language needs a stack, as Dyck-k does from k = 2 on.
        """
        if isinstance(self.spec, DyckSpec) and len(self.spec.brackets) > 1:
            return [(2 * pair, 2 * pair + 1) for pair in range(len(self.spec.brackets))]
        return None

    @cached_property
    def machine(self) -> Machine | Stack:
        return Stack(self.spec) if isinstance(self.spec, DyckSpec) else Machine(self.spec)

    def same_rules(self, other: object) -> bool:
        """Whether `other` has the same symbols, in order, and the same rules.

        The names of the language, its counters and its states make no difference, nor do the
        order and grouping of rules. Machines that agree by different means count as different.
        """
        return isinstance(other, Language) and canonical(self.spec) == canonical(other.spec)

    def accepts(self, string: String) -> bool:
        """Whether the string is a member."""
        if statuses := self.status(string):
            return statuses[-1] == "T"
        start = np.zeros((1, self.n_counters), dtype=np.int32)
        return bool(self.machine.accepting(start[:, 0], start)[0])

    def status(self, string: String) -> str:
        """A letter a token: T (a member so far), P (a legal prefix) or F (illegal)."""
        trace = self.machine.run(self._encode_one(string))
        return "".join(STATUS_NAMES[index] for index in self.statuses(trace))

    def counters(self, string: String) -> "Int[Tensor, 'pos counter']":
        """The counters after each token. An illegal string is refused; `trace` can label one."""
        trace = self.trace(self._encode_one(string), lambda _: f"{string!r:.60}")
        return _tensor(trace.counters).long()

    def next_tokens(self, string: String) -> "Bool[Tensor, 'pos symbol']":
        """Which symbols may follow each token; none, once the string is illegal."""
        return _tensor(self.allowed(self.machine.run(self._encode_one(string))))

    def sample(
        self,
        count: int,
        *,
        min_len: int = 2,
        max_len: int = DEFAULT_MAX_LEN,
        seed: int | np.random.Generator = 0,
        sampler: sampling.Sampler = "uniform",
    ) -> list[str]:
        """Draw distinct members, in random order.

        Args:
            count: How many. More than the language has in these lengths is an error.
            min_len: The fewest tokens in a string.
            max_len: The most tokens in a string.
            seed: The same seed gives the same strings.
            sampler: "uniform" spreads them over lengths and "deep" over greatest depths; "nested"
                follows the grammar of the paper's corpora, in which brackets never cross.
        """
        return sampling.sample(self.spec, count, min_len, max_len, sampler, seed)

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
        count = whole_number("count", count)
        available = sampling.count_members(self.spec, min_len, max_len, sampler)
        count = min(count, int(available) or count)
        return self.sample(count, min_len=min_len, max_len=max_len, seed=seed, sampler=sampler)

    def encode(self, strings: Iterable[String], where: Where = numbered) -> Corpus:
        """Number the strings' tokens. `where` names the string at an index, for errors."""
        check_where(where)
        corpus = encode(self.alphabet, strings_listed("strings", strings), where)
        if not corpus.lengths.all():
            raise InputError(f"{where(int(corpus.lengths.argmin()))} is empty, so it has no token")
        return corpus

    def trace(self, corpus: Corpus, where: Where | None = numbered) -> Trace:
        """Label every token.

        Args:
            corpus: Strings from `encode`.
            where: Names the string at an index, in the error for an illegal one. With None,
                illegal strings are labelled too.
        """
        self._check_corpus(corpus)
        check_where(numbered if where is None else where)
        trace = self.machine.run(corpus)
        if where is not None and not trace.legal.all():
            row = int(trace.legal.argmin())
            raise InputError(
                f"{where(corpus.owners[row])}: {self.alphabet[corpus.symbols[row]]!r} at position "
                f"{corpus.positions[row] + 1} {self._fault(trace, row)} in {self.name}, "
                "so the string is illegal"
            )
        return trace

    def allowed(self, trace: Trace) -> Bool[np.ndarray, "row symbol"]:
        """Which symbols may follow each token; none, once the string is illegal."""
        self._check_trace(trace)
        return self.machine.allowed(trace)

    def accepting(self, trace: Trace) -> Bool[np.ndarray, " row"]:
        """Whether the string up to each token is a member."""
        self._check_trace(trace)
        return self.machine.accepting(trace.states, trace.counters)

    def statuses(self, trace: Trace) -> Int[np.ndarray, " row"]:
        """For each token, 0 (T, a member so far), 1 (P, a legal prefix) or 2 (F, illegal)."""
        accepting = self.accepting(trace)
        return np.where(trace.legal, 1 - accepting, 2)

    def with_mistakes(self, corpus: Corpus, rng: np.random.Generator) -> Corpus:
        """Half the strings with one token changed: members alone never show the status F."""
        self._check_corpus(corpus)
        rng = sampling.generator(rng, "rng")
        damaged = np.flatnonzero(rng.random(len(corpus)) < 0.5)
        return near_misses.change_one_token(corpus, damaged, rng)

    def with_near_misses(self, corpus: Corpus, rng: np.random.Generator) -> Corpus:
        """Turn a random half of some members into non-members, for a classifier of whole strings.

        Most get two tokens swapped, which keeps every symbol's total; the others get a token
        changed, dropped or added, or are shuffled. The strings keep their order, and none
        becomes empty or longer than the longest given.
        """
        self._check_corpus(corpus)
        mixed = near_misses.spoil_half(corpus, self._are_members, sampling.generator(rng, "rng"))
        if len(mixed) > 1 and self._are_members(mixed).all():
            raise InputError(
                f"every edit of these {len(corpus):,} strings is still a member of {self.name}, so "
                "a classifier would have nothing to reject; give non-members of your own"
            )
        return mixed

    def _are_members(self, corpus: Corpus) -> Bool[np.ndarray, " string"]:
        trace, last = self.machine.run(corpus), corpus.last_rows
        return self.machine.accepting(trace.states[last], trace.counters[last])

    def _fault(self, trace: Trace, row: int) -> str:
        """Why a string's first illegal token is illegal."""
        if not isinstance(self.spec, DyckSpec):
            return "closes nothing" if bracket_pairs(self.spec) else "fits no rule"
        if trace.counters[row, 0] < 0:
            return "closes nothing"
        if trace.distance is None or trace.corpus.symbols[row] % 2 == 0:
            return f"goes deeper than {self.spec.max_depth}"
        top = row - 1 - trace.distance[row - 1]
        opening = self.alphabet[trace.corpus.symbols[top]]
        return f"does not close the {opening!r} at position {trace.corpus.positions[top] + 1}"

    def _encode_one(self, string: String) -> Corpus:
        return encode(self.alphabet, [string], lambda _: f"{string!r:.60}")

    def _check_corpus(self, corpus: Corpus) -> None:
        if not isinstance(corpus, Corpus) or corpus.alphabet != self.alphabet:
            raise InputError(
                f"corpus is not in the symbols of {self.name}; pass language.encode(strings)"
            )

    def _check_trace(self, trace: Trace) -> None:
        if not (
            isinstance(trace, Trace)
            and trace.corpus.alphabet == self.alphabet
            and trace.counters.shape[1] == self.n_counters
            and (trace.top is None or self.stack_pairs)
        ):
            raise InputError(
                f"trace is not one of {self.name}; pass language.trace(language.encode(strings))"
            )


def _tensor(values: np.ndarray) -> "Tensor":
    import torch  # only here, so that sampling and reading files start without it

    return torch.from_numpy(values)
