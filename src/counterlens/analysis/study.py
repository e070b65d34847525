"""One set of probes on one split, asked of any number of models and hooks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from counterlens.analysis import baselines
from counterlens.analysis.fitting import Fitted, Fitter
from counterlens.analysis.intervals import interval
from counterlens.analysis.protocol import Layout
from counterlens.analysis.scoring import Score, Scorer, measure
from counterlens.analysis.targets import Column
from counterlens.exceptions import InputError
from counterlens.options import Kind, ProbeOptions
from counterlens.progress import track
from counterlens.subjects.collect import collect
from counterlens.subjects.reader import Reader


@dataclass(frozen=True)
class Question:
    column: Column
    kind: Kind
    layers: int


@dataclass(frozen=True, eq=False)
class Reading:
    """One probe's answer to one question, with the predictions of its baselines by name."""

    question: Question
    fitted: Fitted
    baselines: dict[str, np.ndarray]
    control: float = np.nan
    r2: float = np.nan


class Study:
    def __init__(
        self, layout: Layout, columns: Sequence[Column], options: ProbeOptions, device: torch.device
    ) -> None:
        self.layout, self.options = layout, options
        self._columns = [replace(c, values=layout.spread(c.values)) for c in columns]
        self._scorer = Scorer(layout.scored_strings, options.seed)
        self._batches: dict[tuple[Kind, int], list[Question]] = {}
        for column in self._columns:
            kinds: Sequence[Kind] = ("regress",) if column.continuous else options.kinds
            for kind in kinds:
                for layers in options.probe_layers:
                    question = Question(column, kind, layers)
                    self._batches.setdefault((kind, layers), []).append(question)
        self._controls = {
            column: layout.control(column.values, options.seed)
            for column in (self._columns if "control" in options.baselines else ())
        }
        self._table_r2 = {
            c: self._measure(
                c, "regress", baselines.token_position_table(layout, c.values, "regress")
            )
            for c in self._columns
        }
        self._model_free = self._model_free_baselines(device)

    def read(
        self, reader: Reader, hooks: Sequence[str], *, twin: bool = False
    ) -> dict[str, list[Reading]]:
        """Every question at every hook. A twin needs no control and no R²."""
        readings: dict[str, list[Reading]] = {}
        previous: tuple[Tensor, list[Reading]] | None = None
        collected = collect(reader, self.layout.corpus, hooks, torch.from_numpy(self.layout.order))
        progress = track(hooks, f"Probing {reader.name} on {reader.language.name}")
        for _ in progress:
            hook, activations = next(collected)
            # A layer that adds nothing, as many of Tracr's do, leaves the same probes to fit.
            fingerprint = _fingerprint(activations)
            if not fingerprint.isfinite().all():
                raise InputError(f"the model {reader.name!r} has NaN or infinity at {hook}")
            if previous is None or not torch.equal(fingerprint, previous[0]):
                fitter = Fitter(self.layout, activations, self.options.seed)
                previous = fingerprint, list(self._answer(fitter, in_full=not twin))
                del fitter
            readings[hook] = previous[1]
            del activations  # before the next pass allocates its own
        return readings

    def truth(self, column: Column) -> np.ndarray:
        return column.values[self.layout.scored]

    def scores(self, reading: Reading) -> dict[str, Any]:
        """The measured columns of `Result.scores`."""
        kind, truth = reading.question.kind, self.truth(reading.question.column)
        predicted, new = reading.fitted.predicted, self.layout.new_prefix
        score = self._scorer(kind, truth, predicted)
        rivals = {name: self._scorer(kind, truth, p) for name, p in reading.baselines.items()}
        low, high = interval(score.draws)
        return {
            "score": score.value,
            "low": low,
            "high": high,
            "new_prefix": measure(kind, truth[new], predicted[new]),
            "control": reading.control,
            "selectivity": score.value - reading.control,
            **{name: rival.value for name, rival in rivals.items()},
            "readable": self._verdict(score, rivals, ("majority", "token_position")),
            "learned": self._verdict(score, rivals, ("majority", "token_position", "untrained")),
            "rows": len(truth),
            "validation": reading.fitted.validation,
            "r2": reading.r2,
            "r2_token_position": self._table_r2[reading.question.column],
        }

    def _verdict(self, score: Score, rivals: dict[str, Score], needs: Sequence[str]) -> bool | None:
        if not self.layout.gives_verdicts or np.isnan(score.value) or set(needs) - set(rivals):
            return None
        return all(score.beats(rivals[name]) for name in needs)

    def _answer(self, fitter: Fitter, *, in_full: bool) -> Iterator[Reading]:
        fits: dict[Question, Fitted] = {}
        control_scores = {}
        for (kind, layers), questions in self._batches.items():
            labels = [question.column.values for question in questions]
            controls = [self._controls[q.column] for q in questions if in_full and self._controls]
            fitted = fitter(labels + controls, kind, layers, self.options.recipe)
            fits.update(zip(questions, fitted[: len(labels)], strict=True))
            for asked, control, fit in zip(
                questions, controls, fitted[len(labels) :], strict=False
            ):
                control_scores[asked] = measure(kind, control[self.layout.scored], fit.predicted)
        r2 = self._linear_r2(fitter, fits) if in_full else {}
        for question, fit in fits.items():
            yield Reading(
                question,
                fit,
                self._model_free[question],
                control_scores.get(question, np.nan),
                r2.get(question.column, np.nan),
            )

    def _linear_r2(self, fitter: Fitter, fits: dict[Question, Fitted]) -> dict[Column, float]:
        """One unit in which to rank targets: R² by least squares, which `fits` may hold already."""
        least_squares = ("regress", 1, "fast")
        recipe = self.options.recipe
        lines = {
            q.column: f for q, f in fits.items() if (q.kind, q.layers, recipe) == least_squares
        }
        if missing := [column for column in self._columns if column not in lines]:
            fitted = fitter([column.values for column in missing], "regress", 1, "fast")
            lines.update(zip(missing, fitted, strict=True))
        return {c: self._measure(c, "regress", fit.predicted) for c, fit in lines.items()}

    def _model_free_baselines(self, device: torch.device) -> dict[Question, dict[str, np.ndarray]]:
        layout, wanted = self.layout, self.options.baselines
        found: dict[Question, dict[str, np.ndarray]] = {
            question: {} for questions in self._batches.values() for question in questions
        }
        for question in found if "majority" in wanted else ():
            labels = question.column.values
            found[question]["majority"] = baselines.majority(layout, labels, question.kind)
        if "token_position" not in wanted:
            return found
        fitter = Fitter(layout, baselines.token_position_inputs(layout, device), self.options.seed)
        for (kind, layers), questions in self._batches.items():
            fitted = fitter([q.column.values for q in questions], kind, layers, self.options.recipe)
            for question, fit in zip(questions, fitted, strict=True):
                column = question.column
                table = baselines.token_position_table(layout, column.values, kind)
                # Picked on the scored rows, which can only make the baseline harder to beat.
                by_table, by_probe = (
                    self._measure(column, kind, p) for p in (table, fit.predicted)
                )
                found[question]["token_position"] = fit.predicted if by_probe > by_table else table
        return found

    def _measure(self, column: Column, kind: Kind, predicted: np.ndarray) -> float:
        return measure(kind, self.truth(column), predicted)


def _fingerprint(activations: Tensor) -> Tensor:
    weights = torch.rand(activations.shape[1], generator=torch.Generator().manual_seed(0))
    return activations @ weights.to(activations.device)
