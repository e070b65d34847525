"""What is asked of every model and hook, and on which rows: the strict or published protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Bool

from counterlens.analysis.examinee import Examinee
from counterlens.analysis.probing.targets import Labels, Targets, label
from counterlens.analysis.split import FOLDS, MIN_HELD_OUT, Fold, Indices, split_rows
from counterlens.exceptions import InputError
from counterlens.languages.corpus import Corpus, scramble
from counterlens.languages.spec import PAD
from counterlens.options import Kind, ProbeOptions, Recipe
from counterlens.results.verdicts import FORMS

# Counts of strings. They shrink where strings average more than _LONG_STRING tokens.
_SMALL_SAMPLES = (40, 160)  # that a model and its twins are compared on
_TWINS_SCORED = 300
_MOST_SCORED = 5000  # which puts a score within a third of a point
_CHOOSING = 100  # validation strings that pick among one fit's candidates
_LONG_STRING = 100


@dataclass(frozen=True, eq=False)
class Question:
    labels: Labels
    kind: Kind
    layers: int
    recipe: Recipe
    rival: bool = False

    @property
    def is_linear_and_fast(self) -> bool:
        return (self.layers, self.recipe) == (1, "fast")

    @property
    def is_least_squares(self) -> bool:
        return self.kind == "regress" and self.is_linear_and_fast


@dataclass(frozen=True, eq=False)
class Part:
    """Rows, string by string."""

    rows: Indices
    ends: Indices
    """How many of the rows the first 1, 2, 3, ... strings have."""

    def first(self, n_strings: int) -> Indices:
        return self.rows[: self.ends[min(n_strings, len(self.ends)) - 1]]


@dataclass(frozen=True, eq=False)
class RowFold:
    fit: Part
    validation: Part
    test: Part


class Plan:
    def __init__(
        self, examinee: Examinee, options: ProbeOptions, targets: Targets, rivals: Targets
    ) -> None:
        self.options, self.trace = options, examinee.trace
        self.strict = options.protocol == "strict"
        self.corpus = examinee.trace.corpus
        """What the model runs on: under the published protocol, the strings with their padding."""
        shrink = min(1.0, _LONG_STRING / self.corpus.lengths.mean())
        if self.strict:
            most = None if options.every_row else max(int(_MOST_SCORED * shrink), MIN_HELD_OUT)
            self.folds = [_by_row(self.corpus, fold, most) for fold in examinee.folds]
        else:
            self.corpus, self.folds = _padded(examinee)
        self.scored = np.concatenate([fold.test.rows for fold in self.folds])
        self.why_no_verdict = self._why_no_verdict(examinee)
        self.all_strings = len(self.folds[0].fit.ends)
        self.choosing_strings = max(int(_CHOOSING * shrink), 10)
        self.small_samples: list[int] = []
        self.n_twins_scored = len(self.scored)
        if not self.why_no_verdict:
            sizes = (min(max(int(n * shrink), n // 10), self.all_strings) for n in _SMALL_SAMPLES)
            self.small_samples = sorted(set(sizes))
            self.n_twins_scored = len(self.folds[0].test.first(int(_TWINS_SCORED * shrink)))
        self.given_test = bool(examinee.n_test)
        self._ask(examinee, targets, rivals)

    def sizes(self, question: Question) -> list[int]:
        """The numbers of strings that a probe is fitted on in turn, until more add nothing.

        Only the linear probes are cheaper on fewer rows, so the others go straight to all.
        """
        sizes = list(self.small_samples)
        if sizes and question.is_linear_and_fast:
            while 3 * sizes[-1] < self.all_strings:
                sizes.append(2 * sizes[-1])
        return sorted({*sizes, self.all_strings})

    def counted(self, labels: Labels) -> Bool[np.ndarray, " scored"]:
        """Which scored rows make a score. On longer or deeper strings, only those that lie beyond
        all that was fitted: the rest would hide a failure behind their success."""
        counted = (
            np.ones(len(self.scored), bool) if labels.known is None else labels.known[self.scored]
        )
        if (beyond := self.reach(labels)) is not None:
            return counted & (beyond[self.scored] > self.fit_limit(labels))
        return counted

    def reach(self, labels: Labels) -> Indices | None:
        """For each row, the quantity in which the scored strings go beyond the fitted ones."""
        if self.scored_on == "longer":
            return self.corpus.positions + 1
        if self.scored_on == "deeper":
            return np.abs(self.trace.counters[:, labels.counters]).max(axis=1)
        return None

    def fit_limit(self, labels: Labels) -> int | None:
        reach, fold = self.reach(labels), self.folds[0]
        return (
            None
            if reach is None
            else int(reach[np.concatenate([fold.fit.rows, fold.validation.rows])].max())
        )

    @cached_property
    def scored_on(self) -> str:
        """How every scored string differs from all those fitted on, if it does."""
        if not self.given_test:
            return "held-out"
        corpus, fold = self.corpus, self.folds[0]
        depths = corpus.max_depths(self.trace.counters)
        for name, sizes in (("longer", corpus.lengths), ("deeper", depths)):
            if (
                sizes[corpus.owners[fold.test.rows]].min()
                > sizes[corpus.owners[fold.fit.rows]].max()
            ):
                return name
        return "other"

    @cached_property
    def new_prefix(self) -> Bool[np.ndarray, " scored"]:
        """Whether a scored row's prefix is in none of the training strings."""
        prefixes, new = self.corpus.prefix_ids, []
        for fold in self.folds:
            known = np.zeros(len(prefixes), dtype=bool)
            known[prefixes[fold.fit.rows]] = known[prefixes[fold.validation.rows]] = True
            new.append(~known[prefixes[fold.test.rows]])
        return np.concatenate(new)

    def _ask(self, examinee: Examinee, targets: Targets, rivals: Targets) -> None:
        options, counters = self.options, examinee.counters(self.options.counters)
        forms: Targets = dict.fromkeys(FORMS if self.strict and set(FORMS) & set(targets) else ())
        every = label(examinee.language, self.trace, {**targets, **rivals, **forms}, counters)
        every = every if self.strict else [self._on_padded(labels) for labels in every]
        self.questions: list[Question] = []
        """Those that get a row of `scores`."""
        self.lines: dict[Labels, Question] = {}
        """For each numeric target the least-squares fit, whose R² puts them all in one unit."""
        for labels in every:
            self._check_enough(labels)
            rival = labels.target not in targets
            kinds: Sequence[Kind] = options.kinds
            if labels.names or labels.continuous or rival:
                kinds = ("classify",) if labels.names else ("regress",)
            asked = [
                Question(labels, kind, layers, options.recipe, rival)
                for kind in kinds
                for layers in options.probe_layers
                if not rival or labels.target in rivals
            ]
            self.questions += asked
            if not labels.names:
                line = Question(labels, "regress", 1, "fast")
                self.lines[labels] = next((q for q in asked if q.is_least_squares), line)
        wanted = self.questions if "control" in options.baselines else ()
        self.controls = {
            q.labels: self._control(q.labels) for q in {q.labels: q for q in wanted}.values()
        }

    def _control(self, labels: Labels) -> Labels:
        """Random labels: by prefix at the true frequencies, or as published, by row and uniform."""
        rng = np.random.default_rng([self.options.seed, 1])
        true = labels.values if labels.known is None else labels.values[labels.known]
        if not self.strict:
            return replace(labels, values=rng.choice(np.unique(true), len(labels.values)))
        chance = scramble(self.corpus.prefix_hashes + rng.integers(2**63, dtype=np.uint64))
        return replace(labels, values=true[chance % np.uint64(len(true))])

    def _on_padded(self, labels: Labels) -> Labels:
        """Padding is labelled 0."""
        strings = self.trace.corpus
        known = None if labels.known is None else strings.padded(labels.known, True).ravel()
        return replace(labels, values=strings.padded(labels.values, 0).ravel(), known=known)

    def _check_enough(self, labels: Labels) -> None:
        if labels.known is not None and not all(labels.known[f.fit.rows].any() for f in self.folds):
            raise InputError(f"the target {labels.target!r} has no value in the strings to fit on")

    def _why_no_verdict(self, examinee: Examinee) -> str:
        if not self.strict:
            return (
                "The published protocol scores padding and gives no verdicts; use the strict one."
            )
        held_out = len(examinee.folds[0].test)
        if len(self.folds) == 1 and held_out >= MIN_HELD_OUT:
            return ""
        if examinee.n_test:
            return f"There are {held_out} distinct test strings; a verdict needs {MIN_HELD_OUT}."
        return (
            f"There are {len(self.corpus)} distinct strings, and a verdict needs "
            f"{FOLDS * MIN_HELD_OUT}; give more, or longer ones."
        )


def _by_row(corpus: Corpus, fold: Fold, most_scored: int | None) -> RowFold:
    parts = fold.fit, fold.validation, fold.test[:most_scored]
    return RowFold(*(Part(corpus.rows_of(part), corpus.lengths[part].cumsum()) for part in parts))


def _padded(examinee: Examinee) -> tuple[Corpus, list[RowFold]]:
    strings = examinee.trace.corpus
    if examinee.n_test:
        raise InputError("the published protocol splits rows, so it cannot take test_strings")
    grid = strings.padded(strings.symbols, len(strings.alphabet))
    padded = Corpus((*strings.alphabet, PAD), grid.ravel(), np.full(len(grid), grid.shape[1]))
    fold = split_rows(grid.size, examinee.seed)
    # Rows stand in for strings here, as many to one as a padded string has.
    parts = (
        Part(rows, np.append(np.arange(grid.shape[1], len(rows), grid.shape[1]), len(rows)))
        for rows in (fold.fit, fold.validation, fold.test)
    )
    return padded, [RowFold(*parts)]
