"""Fitting probes on samples that grow, so that a model is run only on the strings that help."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import torch
from jaxtyping import Shaped

from counterlens.analysis.probing.plan import Plan, Question, RowFold
from counterlens.analysis.probing.scoring import measure
from counterlens.analysis.probing.targets import Labels
from counterlens.analysis.split import Indices
from counterlens.probes.fit import ProbeData, fit_probes
from counterlens.probes.probe import Probe, predict
from counterlens.progress import track
from counterlens.side_by_side import side_by_side
from counterlens.subjects.recording import Values

_WAVE_NUMBERS = 60_000_000


class Inputs(Protocol):
    """What probes read: a model's recording, or a baseline's features."""

    def at(self, rows: Indices, hooks: Sequence[str]) -> Iterator[tuple[str, Values]]: ...

    def chunks(self, rows: Indices, hooks: Sequence[str]) -> list[Indices]: ...


class Key(NamedTuple):
    hook: str
    question: Question


@dataclass(eq=False)
class Fit:
    """A probe fitted on some number of strings. With several folds it is the first fold's, and
    the answers are those of all the folds in turn."""

    strings: int
    probe: Probe
    validation: float
    control: Probe | None = None
    answers: Shaped[np.ndarray, " scored"] = field(init=False)
    """On the first of the scored rows, or on all."""
    control_answers: Shaped[np.ndarray, " scored"] = field(init=False)


Curve = list[Fit]  # on ever more strings
NextSize = Callable[[Key, Curve], int | None]


def has_levelled_off(curve: Curve, tolerance: float) -> bool:
    """Whether all further strings would add less than `tolerance` to the validation score.

    Error falls about as 1 / n, so what is left to gain is a third of what the last fourfold gave.
    """
    last = curve[-1]
    earlier = [fit for fit in curve if 4 * fit.strings <= last.strings]
    if not earlier:
        return False
    left = min((last.validation - earlier[-1].validation) / 3, 1 - last.validation)
    return not left >= tolerance  # a score that is not a number cannot rise either


def fit_curves(
    plan: Plan,
    inputs: Inputs,
    keys: Sequence[Key],
    next_size: NextSize,
    *,
    brief: bool = False,
    controls: Mapping[Labels, Labels] = {},
    also: Sequence[str] = (),
) -> dict[Key, Curve]:
    """Fit each key at the sizes that `next_size` asks for, and answer on the scored rows.

    A curve's last probe answers on all of them, unless `brief`, and the rest on those that twins
    are scored on. The hooks in `also` are recorded while the scored strings run.
    """
    found: dict[Key, Curve] = {}
    for fold in plan.folds:
        validation = fold.validation.first(plan.choosing_strings) if brief else fold.validation.rows
        curves = _grow(plan, inputs, fold, validation, keys, next_size, controls)
        few = min(plan.n_twins_scored, len(fold.test.rows))
        _answer(inputs, fold.test.rows[:few] if brief else fold.test.rows, few, curves, also)
        for key, curve in curves.items():
            for first, fit in zip(found.setdefault(key, curve), curve, strict=True):
                if first is not fit:
                    first.answers = np.concatenate([first.answers, fit.answers])
                    first.control_answers = np.concatenate(
                        [first.control_answers, fit.control_answers]
                    )
                    first.validation += fit.validation
    for curve in found.values():
        for fit in curve:
            fit.validation /= len(plan.folds)
    return found


def _grow(
    plan: Plan,
    inputs: Inputs,
    fold: RowFold,
    validation: Indices,
    keys: Sequence[Key],
    next_size: NextSize,
    controls: Mapping[Labels, Labels],
) -> dict[Key, Curve]:
    curves: dict[Key, Curve] = {key: [] for key in keys}
    while due := {key: size for key in keys if (size := next_size(key, curves[key]))}:
        size = min(due.values())
        by_hook: dict[str, list[Question]] = defaultdict(list)
        for key in (key for key in due if due[key] == size):
            by_hook[key.hook].append(key.question)
        rows = np.concatenate(
            [validation, fold.fit.rows if size >= plan.all_strings else fold.fit.first(size)]
        )
        n_choosing = len(fold.validation.first(plan.choosing_strings))
        sample_of = partial(_Sample, rows, n_choosing, len(validation), plan.options.seed)
        grow = partial(_grow_at, plan, curves, next_size, controls, by_hook, size)
        recorded = track(inputs.at(rows, list(by_hook)), f"{size:,} strings", len(by_hook))
        before: Mapping[Question, Probe] = {}  # at the last hook of the wave before
        for wave in _waves(recorded):
            jobs = [partial(grow, hook, sample_of(values), before) for hook, values in wave]
            before = side_by_side(jobs)[-1]
            del wave, jobs  # before the next is recorded
    return curves


def _grow_at(
    plan: Plan,
    curves: Mapping[Key, Curve],
    next_size: NextSize,
    controls: Mapping[Labels, Labels],
    due: Mapping[str, Sequence[Question]],
    size: int,
    hook: str,
    sample: "_Sample",
    before: Mapping[Question, Probe],
) -> dict[Question, Probe]:
    """Add a fit to each of one hook's curves that is due, and a control to those that end."""
    asked = {question: curves[Key(hook, question)] for question in due[hook]}
    starts = {q: curve[-1].probe if curve else before.get(q) for q, curve in asked.items()}
    probes = sample.fit({q: q.labels for q in asked}, starts)
    for question, probe in probes.items():
        asked[question].append(Fit(size, probe, sample.validate(question, probe)))
    ended = {
        question: controls[question.labels]
        for question, curve in asked.items()
        if question in plan.questions
        and question.labels in controls
        and not next_size(Key(hook, question), curve)
    }
    for question, probe in sample.fit(ended, {}).items():
        asked[question][-1].control = probe
    return probes


def _waves(recorded: Iterable[tuple[str, Values]]) -> Iterator[list[tuple[str, Values]]]:
    """Hooks to fit side by side: as many pairs as take little memory, and on a GPU one hook."""
    wave: list[tuple[str, Values]] = []
    for hook, values in recorded:
        wave.append((hook, values))
        is_full = len(wave) % 2 == 0 and (len(wave) + 2) * values.numel() > _WAVE_NUMBERS
        if is_full or not values.is_cpu:
            yield wave
            wave = []
    if wave:
        yield wave


class _Sample:
    """One hook's values at the validation rows and then at the rows to fit on."""

    def __init__(
        self, rows: Indices, n_choosing: int, n_validation: int, seed: int, values: Values
    ) -> None:
        self._rows, self._values, self._seed = rows, values, seed
        self._choosing, self._validation = slice(n_choosing), slice(n_validation)
        self._fitted = slice(n_validation, None)
        # Unlabelled as yet: every labelling shares what is worked out from the inputs.
        self._everywhere = ProbeData(values[self._fitted], values[self._fitted, :0])

    def fit(
        self, wanted: Mapping[Question, Labels], starts: Mapping[Question, Probe | None]
    ) -> dict[Question, Probe]:
        batches: dict[tuple, list[Question]] = defaultdict(list)
        for q, labels in wanted.items():
            gaps = None if labels.known is None else labels
            batches[q.kind, q.layers, q.recipe, not labels.names, gaps].append(q)
        found: dict[Question, Probe] = {}
        for (kind, layers, recipe, ordered, _), questions in batches.items():
            columns = [wanted[question] for question in questions]
            fit, choosing = self._data(columns, self._fitted), self._data(columns, self._choosing)
            if not len(fit):  # a rare target can miss a small sample
                fit = ProbeData(self._values[:1], fit.labels.new_zeros(1, len(columns)))
            offered = [starts.get(question) for question in questions]
            probes = fit_probes(
                fit, choosing, kind, layers, recipe, self._seed, ordered=ordered, starts=offered
            )
            found.update(zip(questions, probes, strict=True))
        return found

    def validate(self, question: Question, probe: Probe) -> float:
        data = self._data([question.labels], self._validation)
        if not len(data):
            return np.nan
        answers = predict([probe], data.inputs)[:, 0].cpu().numpy()
        return measure(question.kind, data.labels[:, 0].cpu().numpy(), answers)

    def _data(self, columns: Sequence[Labels], part: slice) -> ProbeData:
        rows, known = self._rows[part], columns[0].known
        stacked = np.stack([labels.values[rows] for labels in columns], axis=1)
        labels = torch.from_numpy(stacked).to(self._values.device)
        if known is not None:
            kept = torch.from_numpy(known[rows]).to(labels.device)
            return ProbeData(self._values[part][kept], labels[kept])
        if part is self._fitted:
            return self._everywhere.with_labels(labels)
        return ProbeData(self._values[part], labels)


def _answer(
    inputs: Inputs, rows: Indices, few: int, curves: Mapping[Key, Curve], also: Sequence[str]
) -> None:
    # By hook, by how many of the rows they answer on, and by kind: one call serves each such batch.
    batches: dict[str, dict[tuple[int, str], list[Probe]]] = defaultdict(lambda: defaultdict(list))
    for (hook, question), (*earlier, last) in curves.items():
        batches[hook][few, question.kind] += [fit.probe for fit in earlier]
        batches[hook][len(rows), question.kind] += filter(None, (last.probe, last.control))
    parts: dict[Probe | None, list[np.ndarray]] = defaultdict(list)
    hooks, done = [*batches, *also], 0
    for chunk in track(inputs.chunks(rows, hooks), "Scoring"):
        for hook, values in inputs.at(chunk, hooks):
            for (count, _), probes in batches.get(hook, {}).items():
                if probes and count > done:
                    answers = predict(probes, values[: count - done]).T.cpu().numpy()
                    for probe, own in zip(probes, answers, strict=True):
                        parts[probe].append(own)
        done += len(chunk)
    for curve in curves.values():
        for fit in curve:
            fit.answers = np.concatenate(parts[fit.probe])
            fit.control_answers = np.concatenate(parts[fit.control] or [np.empty(0)])
