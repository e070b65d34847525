"""Which of a model's outputs belong to a counter, and what they say about it."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from counterlens.analysis.causal.study import Labelled
from counterlens.subjects.reader import Reader

Answers = Shaped[np.ndarray, "site output"]
Rows = Int[np.ndarray, " site"]
Mask = Bool[np.ndarray, "row output"]


@dataclass(frozen=True, eq=False)
class Outputs:
    """A counter's own outputs at a row are those that differ between zero and nonzero."""

    values: Int[np.ndarray, " row"]
    own: Mask
    others: Mask  # outputs that depend on other counters and not on this one
    if_zero: Answers
    if_nonzero: Answers
    numeric: bool  # the answer is the value, so any other than zero says "nonzero"

    @property
    def shown(self) -> Bool[np.ndarray, " row"]:
        return np.any(self.own, axis=1)

    def says(
        self, nonzero: Bool[np.ndarray, " site"], rows: Rows, answers: Answers
    ) -> Bool[np.ndarray, " site"]:
        """Whether the counter's outputs are all those of a nonzero (or else a zero) counter."""
        expected = self.if_zero.take(rows, axis=0)
        expected[nonzero] = self.if_nonzero.take(rows[nonzero], axis=0)
        agree = (answers != 0) == (expected != 0) if self.numeric else answers == expected
        return np.all(agree | ~self.own.take(rows, axis=0), axis=1)

    def balanced_accuracy(self, answers: Answers) -> float:
        """On the first rows, as many as there are answers. NaN unless both cases occur."""
        rows = np.flatnonzero(self.shown[: len(answers)])
        nonzero = self.values[rows] != 0
        right = self.says(nonzero, rows, answers[rows])
        if nonzero.all() or not nonzero.any():
            return np.nan
        return float(right[nonzero].mean() + right[~nonzero].mean()) / 2

    def spill(self, rows: Rows, before: Answers, after: Answers) -> float:
        others = self.others[rows]
        return float((before != after)[others].sum() / max(others.sum(), 1))


def outputs_by_counter(reader: Reader, strings: Labelled) -> list[Outputs]:
    def answers_with(counter: int, values: Float[np.ndarray, " row"] | int) -> Answers:
        counters = strings.counters.copy()
        counters[:, counter] = values
        return reader.language.answers(reader.task, strings.states, counters)

    cases = [
        (values, answers_with(counter, 0), answers_with(counter, np.where(values, values, 1)))
        for counter, values in enumerate(strings.counters.T)
    ]
    anyones = np.any([zero != nonzero for _, zero, nonzero in cases], axis=0)
    return [
        Outputs(
            values,
            zero != nonzero,
            anyones & (zero == nonzero),
            zero,
            nonzero,
            reader.task == "depth",
        )
        for values, zero, nonzero in cases
    ]
