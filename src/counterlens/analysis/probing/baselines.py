"""What can be said about a target without looking at the model."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Shaped

from counterlens.analysis.probing.growth import Curve, Key, Values, fit_curves
from counterlens.analysis.probing.plan import Plan, Question
from counterlens.analysis.probing.scoring import measure
from counterlens.analysis.probing.targets import Labels
from counterlens.analysis.split import Indices
from counterlens.options import Kind

Answers = Shaped[np.ndarray, " scored"]
_PROBED_STRINGS = 320  # a probe of so few features needs no more
_COMMONEST_TOKENS = 256
_PRIOR_ROWS = 3.0  # how many rows of its own a group needs to outweigh what it backs off to
_WELL_FILLED = 0.99  # of scored rows in a cell seen often, past which backing off adds nothing


class Baselines:
    """`majority` and `token_position`. For a model that can see the whole string, the latter also
    knows the string's length, from which a balanced string's last depths follow."""

    def __init__(self, plan: Plan, *, knows_length: bool, device: torch.device) -> None:
        self._plan, self._device, corpus = plan, device, plan.corpus
        self._tokens = pd.factorize(corpus.symbols)[0]
        self._numbers = [corpus.positions]
        self._places = corpus.positions
        if knows_length:
            lengths = corpus.lengths[corpus.owners]
            self._numbers += [lengths, lengths - corpus.positions]
            self._places = pd.factorize(corpus.positions * (lengths.max() + 1) + lengths)[0]
        self._cells = pd.factorize(self._places * (self._tokens.max() + 1) + self._tokens)[0]
        self._tables: dict[tuple[Labels, Kind], Answers] = {}

    @cached_property
    def answers(self) -> dict[Question, dict[str, Answers]]:
        plan, wanted = self._plan, self._plan.options.baselines
        found: dict[Question, dict[str, Answers]] = {question: {} for question in plan.questions}
        if "majority" in wanted:
            nothing = np.zeros_like(self._cells)
            for question, own in found.items():
                own["majority"] = self._look_up(nothing, question.labels, question.kind)
        if "token_position" in wanted:
            for (_, question), curve in self._probes().items():
                table = self.table(question.labels, question.kind)
                found[question]["token_position"] = self._best(
                    question.labels, question.kind, [table, curve[-1].answers]
                )
        return found

    def table(self, labels: Labels, kind: Kind) -> Answers:
        """The value that is commonest, or the mean, for each token and position."""
        if (labels, kind) not in self._tables:
            candidates = [self._look_up(self._cells, labels, kind)]
            if self._is_sparse:
                candidates.append(self._backed_off(labels, kind))
            self._tables[labels, kind] = self._best(labels, kind, candidates)
        return self._tables[labels, kind]

    def with_zero_test(self, depth: Labels) -> Answers:
        """The best guess at the depth from token, position and whether the depth is zero."""
        return self._look_up(2 * self._cells + (depth.values != 0), depth, "classify")

    def at(self, rows: Indices, hooks: Sequence[str]) -> Iterator[tuple[str, Values]]:
        """For a probe: the token as a one-hot, and the position as a number."""
        ranks = self._token_ranks[self._tokens[rows]]
        width = int(self._token_ranks.max()) + 1
        features = np.zeros((len(rows), width + len(self._numbers)), dtype=np.float32)
        features[np.arange(len(rows)), ranks] = 1
        features[:, width:] = np.stack([numbers[rows] for numbers in self._numbers], axis=1)
        yield hooks[0], torch.from_numpy(features).to(self._device)

    def chunks(self, rows: Indices, hooks: Sequence[str]) -> list[Indices]:
        return np.array_split(rows, len(rows) // 200_000 + 1)

    @cached_property
    def _token_ranks(self) -> Indices:
        """From the commonest; the rare tokens share the last rank."""
        return np.argsort(np.argsort(-np.bincount(self._tokens))).clip(max=_COMMONEST_TOKENS)

    @cached_property
    def _is_sparse(self) -> bool:
        rows = np.bincount(self._cells)[self._cells[self._plan.scored]]
        return bool((rows > 10 * _PRIOR_ROWS).mean() < _WELL_FILLED)

    def _probes(self) -> dict[Key, Curve]:
        plan = self._plan

        def next_size(key: Key, curve: Curve) -> int | None:
            enough = (
                []
                if plan.options.every_row
                else [n for n in plan.sizes(key.question) if n >= _PROBED_STRINGS]
            )
            return None if curve else min(enough, default=plan.all_strings)

        return fit_curves(plan, self, [Key("", question) for question in plan.questions], next_size)

    def _best(self, labels: Labels, kind: Kind, candidates: list[Answers]) -> Answers:
        """Picked on the scored rows, which can only make the baseline harder to beat."""
        counted = self._plan.counted(labels)
        truth = labels.values[self._plan.scored][counted]
        scores = np.array([measure(kind, truth, answers[counted]) for answers in candidates])
        return candidates[int(np.nan_to_num(scores, nan=-np.inf).argmax())]

    def _look_up(self, groups: Indices, labels: Labels, kind: Kind) -> Answers:
        """A group never seen gets the answer of all rows together."""
        answers = []
        for training, test in self._folds(labels):
            tally = _Tally(labels.values[training], kind)
            answers.append(
                tally.answer(tally.estimate(groups, training, test, tally.overall, 1e-9))
            )
        return np.concatenate(answers)

    def _backed_off(self, labels: Labels, kind: Kind) -> Answers:
        """In real text most pairs of token and position are seen once or never. So a pair leans on
        what its token and its position say apart, and a position on the stretch around it."""
        stretches = (4 * np.log2(self._plan.corpus.positions + 1)).astype(np.int64)
        in_stretch = pd.factorize(self._tokens * (stretches.max() + 1) + stretches)[0]
        answers = []
        for training, test in self._folds(labels):
            tally = _Tally(labels.values[training], kind)

            def estimate(
                groups: Indices,
                prior: np.ndarray,
                t: _Tally = tally,
                a: Indices = training,
                b: Indices = test,
            ) -> np.ndarray:
                return t.estimate(groups, a, b, prior, _PRIOR_ROWS)

            by_token = estimate(self._tokens, tally.overall)
            by_place = estimate(self._places, estimate(stretches, tally.overall))
            together = estimate(in_stretch, tally.combined(by_token, by_place))
            answers.append(tally.answer(estimate(self._cells, together)))
        return np.concatenate(answers)

    def _folds(self, labels: Labels) -> Iterator[tuple[Indices, Indices]]:
        for fold in self._plan.folds:
            training = np.concatenate([fold.fit.rows, fold.validation.rows])
            yield (
                training if labels.known is None else training[labels.known[training]],
                fold.test.rows,
            )


class _Tally:
    """Training labels, as the chance of each class or as a mean."""

    def __init__(self, values: np.ndarray, kind: Kind) -> None:
        self._values, self._classify = values, kind == "classify"
        if self._classify:
            self._codes, self._classes = pd.factorize(values, sort=True)
            self.overall = np.bincount(self._codes)[None] / len(values)
        else:
            self.overall = np.full((1, 1), values.mean(dtype=np.float64))

    def estimate(
        self, groups: Indices, training: Indices, test: Indices, prior: np.ndarray, weight: float
    ) -> Float[np.ndarray, "test class"]:
        """Each test row's group's estimate, drawn towards `prior` as if by `weight` more rows."""
        seen, size, width = groups[training], int(groups.max()) + 1, self.overall.shape[1]
        if self._classify:
            sums = np.bincount(seen * width + self._codes, minlength=size * width)
        else:
            sums = np.bincount(seen, self._values, size)
        rows = np.bincount(seen, minlength=size)[:, None]
        if len(prior) == 1:
            return ((sums.reshape(size, width) + weight * prior) / (rows + weight))[groups[test]]
        return (sums.reshape(size, width)[groups[test]] + weight * prior) / (
            rows[groups[test]] + weight
        )

    def combined(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Two estimates, taken for independent evidence."""
        if not self._classify:
            return one + other - self.overall
        joint = one * other / self.overall
        return joint / joint.sum(axis=1, keepdims=True)

    def answer(self, estimates: np.ndarray) -> Answers:
        return self._classes[estimates.argmax(axis=1)] if self._classify else estimates[:, 0]
