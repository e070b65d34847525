"""What a model is asked to say about a string: its labels, its loss, and when it is right.

Training, recognition and the causal tests all judge a model through these objects.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from jaxtyping import Bool, Float, Shaped
from torch import Tensor
from torch.nn import functional

from counterlens.languages.corpus import Corpus
from counterlens.languages.language import Language
from counterlens.languages.machine import STATUS_NAMES
from counterlens.languages.trace import Trace
from counterlens.options import TaskName

Logits = Float[Tensor, "*row logit"]
Outputs = Float[Tensor, "*row output"]
Answers = Shaped[Tensor, "*row answer"]
Losses = Float[Tensor, " *row"]


@dataclass(frozen=True)
class Task(ABC):
    name: ClassVar[TaskName]
    takes_illegal: ClassVar[bool] = False
    per_string: ClassVar[bool] = False
    """There is one answer for a whole string. Each of the string's rows repeats it."""
    has_end: ClassVar[bool] = False
    """A model trained here has an end token, which it predicts or answers at."""
    numeric: ClassVar[bool] = False
    """The outputs are numbers, where other tasks' are probabilities."""
    classes: ClassVar[tuple[str, ...]] = ()
    """The answers by name, if each gets a recall of its own."""

    @abstractmethod
    def n_logits(self, language: Language) -> int: ...

    @abstractmethod
    def answers(self, language: Language, trace: Trace) -> Shaped[np.ndarray, "row answer"]:
        """What the model should say after each token."""

    @abstractmethod
    def outputs(self, logits: Logits) -> Outputs:
        """What the model does say."""

    @abstractmethod
    def right(self, outputs: Outputs, answers: Answers) -> Bool[Tensor, " *row"]: ...

    @abstractmethod
    def wanted(self, answers: Answers) -> Outputs:
        """The outputs that training moves towards."""

    @abstractmethod
    def loss(self, logits: Logits, answers: Answers) -> Losses: ...

    def squared_error(self, logits: Logits, answers: Answers) -> Losses:
        """The paper's loss."""
        outputs = logits if self.numeric else logits.sigmoid()
        return (outputs - self.wanted(answers)).square().mean(-1)

    def strings(self, language: Language, members: Corpus, rng: np.random.Generator) -> Corpus:
        """Strings that show every answer, made from a sample of members."""
        return members

    def first_answers(self, language: Language, corpus: Corpus) -> np.ndarray | None:
        """For each string, what the model should say at its BOS, if it is trained there."""
        return None


@dataclass(frozen=True)
class Next(Task):
    """Which symbols may follow: a logit a symbol, above 0 for yes."""

    name = "next"

    threshold: float = 0.5

    def n_logits(self, language: Language) -> int:
        return len(language.alphabet)

    def answers(self, language: Language, trace: Trace) -> np.ndarray:
        return language.allowed(trace)

    def outputs(self, logits: Logits) -> Outputs:
        return logits.sigmoid()

    def right(self, outputs: Outputs, answers: Answers) -> Tensor:
        return torch.where(answers, outputs > self.threshold, outputs <= self.threshold).all(-1)

    def wanted(self, answers: Answers) -> Outputs:
        return answers.float()

    def loss(self, logits: Logits, answers: Answers) -> Losses:
        wanted = self.wanted(answers)
        by_symbol = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        return by_symbol.mean(-1)


class Depth(Task):
    """Each counter's value, as a number that rounds to it."""

    name = "depth"
    numeric = True

    def n_logits(self, language: Language) -> int:
        return language.n_counters

    def answers(self, language: Language, trace: Trace) -> np.ndarray:
        return trace.counters

    def outputs(self, logits: Logits) -> Outputs:
        return logits

    def right(self, outputs: Outputs, answers: Answers) -> Tensor:
        return (outputs.round() == answers).all(-1)

    def wanted(self, answers: Answers) -> Outputs:
        return answers.float()

    def loss(self, logits: Logits, answers: Answers) -> Losses:
        return self.squared_error(logits, answers)


class Choice(Task):
    """One of several classes, by the greatest logit."""

    takes_illegal = True

    def n_logits(self, language: Language) -> int:
        return len(self.classes)

    def outputs(self, logits: Logits) -> Outputs:
        return logits.softmax(-1)

    def right(self, outputs: Outputs, answers: Answers) -> Tensor:
        return (outputs.argmax(-1) == answers[..., 0]) & outputs.isfinite().all(-1)

    def wanted(self, answers: Answers) -> Outputs:
        return functional.one_hot(answers[..., 0].long(), len(self.classes)).float()

    def loss(self, logits: Logits, answers: Answers) -> Losses:
        return -logits.log_softmax(-1).gather(-1, answers.long())[..., 0]


class Status(Choice):
    """Whether the string so far is a member (T), a legal prefix (P) or illegal (F)."""

    name = "status"
    classes = STATUS_NAMES

    def answers(self, language: Language, trace: Trace) -> np.ndarray:
        return language.statuses(trace)[:, None]

    def strings(self, language: Language, members: Corpus, rng: np.random.Generator) -> Corpus:
        return language.with_mistakes(members, rng)


class Accept(Choice):
    """Whether the whole string is a member."""

    name = "accept"
    per_string = has_end = True
    classes = ("nonmember", "member")

    def answers(self, language: Language, trace: Trace) -> np.ndarray:
        corpus = trace.corpus
        members = language.accepting(trace)[corpus.last_rows]
        return members[corpus.owners, None].astype(np.int64)

    def strings(self, language: Language, members: Corpus, rng: np.random.Generator) -> Corpus:
        return language.with_near_misses(members, rng)


@dataclass(frozen=True)
class LanguageModel(Task):
    """The next token's probability: for each symbol, the end token, and all other tokens together.

    No threshold suits every such model, and one that has learned its corpus's longest length
    rightly stops opening brackets near it. So it is right where the token that does follow is
    likelier than all illegal ones together.
    """

    name = "lm"
    has_end = True
    ILLEGAL, LEGAL, FOLLOWS = 0, 1, 2

    scores_end: bool = True
    """False where the model's end token is not known."""

    def n_logits(self, language: Language) -> int:
        return len(language.alphabet) + 2

    def answers(self, language: Language, trace: Trace) -> np.ndarray:
        corpus, end = trace.corpus, len(language.alphabet)
        answers = np.full((len(corpus.symbols), end + 2), self.ILLEGAL, dtype=np.int8)
        answers[:, :end] = language.allowed(trace)
        answers[:, end] = language.accepting(trace)
        last = corpus.positions == corpus.lengths[corpus.owners] - 1
        following = np.where(last, end, np.roll(corpus.symbols, -1))
        # Nothing is known to follow a string that stops short of a member.
        rows = np.flatnonzero(~last | ((answers[:, end] == self.LEGAL) & self.scores_end))
        answers[rows, following[rows]] = self.FOLLOWS
        return answers

    def first_answers(self, language: Language, corpus: Corpus) -> np.ndarray | None:
        firsts = corpus.symbols[corpus.starts, None] == np.arange(self.n_logits(language))
        return np.where(firsts, self.FOLLOWS, self.LEGAL).astype(np.int8)

    def outputs(self, logits: Logits) -> Outputs:
        return logits.softmax(-1)

    def right(self, outputs: Outputs, answers: Answers) -> Tensor:
        follows = answers == self.FOLLOWS
        likelier = (outputs * follows).sum(-1) > (outputs * (answers == self.ILLEGAL)).sum(-1)
        return likelier | ~follows.any(-1)

    def wanted(self, answers: Answers) -> Outputs:
        return (answers == self.FOLLOWS).float()

    def loss(self, logits: Logits, answers: Answers) -> Losses:
        return -(logits.log_softmax(-1) * self.wanted(answers)).sum(-1)


TASKS: dict[TaskName, Task] = {
    task.name: task for task in (Next(), Status(), Depth(), LanguageModel(), Accept())
}
