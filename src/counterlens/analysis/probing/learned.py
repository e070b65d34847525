"""Is a target easier to read from a model than from the same model untrained?

A wide random network holds almost any count, and a probe finds it given enough examples. A counter
that is really there needs few. So the measure is the mean of log(held-out error + .002) over two
small samples, and a model has learned the target where it lies below a one-sided Student
prediction bound on what another twin would give.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from counterlens.analysis.probing.growth import Curve, Fit, Key, fit_curves, has_levelled_off
from counterlens.analysis.probing.plan import Plan
from counterlens.analysis.probing.scoring import measure
from counterlens.analysis.probing.targets import Labels
from counterlens.options import Kind
from counterlens.progress import track
from counterlens.results.verdicts import ERROR_FLOOR
from counterlens.subjects.backend.twins import TwinSource
from counterlens.subjects.binding import bind_twin
from counterlens.subjects.bound import BoundModel
from counterlens.subjects.recording import Recording

# After so many twins: the level at which the test says yes, and the t below which it gives up.
# The levels add up to 5%, and giving up early can only make a false yes rarer.
LOOKS = {3: (0.004, 0.5), 5: (0.021, 1.5), 12: (0.025, np.inf)}
FIRST_LOOK, LAST_LOOK = min(LOOKS), max(LOOKS)
_NO_ROOM = 0.004  # twins' error under which no model could stand out
_LEAST_SPREAD = 0.04  # a few twins can agree by chance, more closely than their error is known
_LEVELLED_OFF = 0.01  # for `untrained`, which varies by more than this from twin to twin
_SEED_STRIDE = 1009


@dataclass
class Comparison:
    """One probe of a model, beside the same probe of its twins."""

    learned: bool | None = None
    reason: str = ""
    curves: dict[TwinSource, list[Curve]] = field(default_factory=lambda: defaultdict(list))


class _Verdict(NamedTuple):
    learned: bool | None
    reason: str


def compare_with_twins(
    plan: Plan,
    model: BoundModel,
    sources: Sequence[TwinSource],
    own: Mapping[Key, Curve],
    tests: Mapping[Key, int],
) -> dict[Key, Comparison]:
    """`tests` has the keys to decide, each with the number of tests that share its 5%.

    Every key gets a few twins from the first source, for its `untrained` score. The model must
    beat each source in turn, and twins are drawn only while some verdict is open.
    """
    found = {key: Comparison(True if key in tests else None) for key in own}
    for source in sources:
        undecided = {key for key in tests if found[key].learned}
        shown = set(own) if source is sources[0] else set(undecided)
        sizes = {key: own[key][-1].strings for key in own}
        last = min(source.count or LAST_LOOK, LAST_LOOK)
        for index in track(range(last), f"Twins of {model.name}"):
            fully = shown if index < FIRST_LOOK else set()
            if not (keys := [key for key in own if key in undecided or key in fully]):
                break
            seed = index if source.count else (plan.options.seed + index * _SEED_STRIDE) % 2**32
            next_size = partial(_next_size, plan, {key: sizes[key] for key in fully}, index == 0)
            with bind_twin(model, source.make(seed)) as twin:
                twin.hooks(sorted({key.hook for key in keys}))
                curves = fit_curves(plan, Recording(twin, plan.corpus), keys, next_size, brief=True)
            for key, curve in curves.items():
                found[key].curves[source].append(curve)
                sizes[key] = curve[-1].strings if index == 0 else sizes[key]
            if index + 1 not in LOOKS and index + 1 != last:
                continue
            look = partial(_look, plan, own, found, source, tests)
            verdicts = {key: v for key in undecided if (v := look(key, last=index + 1 == last))}
            # One yes settles a target. Its other hooks are then judged as at the last look, though
            # only a yes is taken from so few twins as the first look has.
            said_yes = {key for key in tests if found[key].learned and key not in undecided}
            settled = {_family(k) for k in said_yes | {k for k, v in verdicts.items() if v.learned}}
            for key in undecided - set(verdicts):
                verdict = look(key, last=True) if _family(key) in settled else None
                if verdict and (verdict.learned or index + 1 > FIRST_LOOK):
                    verdicts[key] = verdict
            for key, verdict in verdicts.items():
                found[key].learned, found[key].reason = verdict
            undecided -= set(verdicts)
    return found


def tests_sharing(asked: Iterable[Key], fixed: Container[str]) -> dict[Key, int]:
    """Every hook and probe size is one more chance of a false yes for the same target, but for the
    hooks that token and position fix."""
    keys = list(asked)
    chances = Counter(_family(key) for key in keys if key.hook not in fixed)
    return {key: max(chances[_family(key)], 1) for key in keys}


def _family(key: Key) -> tuple[Labels, Kind]:
    return key.question.labels, key.question.kind


def twin_score(plan: Plan, key: Key, fit: Fit) -> float:
    """On the rows that twins are scored on."""
    labels, few = key.question.labels, plan.n_twins_scored
    counted = plan.counted(labels)[:few]
    truth = labels.values[plan.scored[:few]]
    return measure(key.question.kind, truth[counted], fit.answers[:few][counted])


def decide(
    error: float, twins: Sequence[float], tests: int, last: bool, spread_from: Sequence[float] = ()
) -> bool | None:
    """Whether `error` lies below the twins' prediction bound; None while more twins are needed."""
    level, hopeless = LOOKS[LAST_LOOK if last else len(twins)]
    others = spread_from or twins
    spread = max(float(np.std(others, ddof=1)), _LEAST_SPREAD) * np.sqrt(1 + 1 / len(twins))
    t = (np.mean(twins) - error) / spread
    if t > stdtrit(len(others) - 1, 1 - level / tests):
        return True
    return None if t >= hopeless else False


def _look(
    plan: Plan,
    own: Mapping[Key, Curve],
    comparisons: Mapping[Key, Comparison],
    source: TwinSource,
    shared: Mapping[Key, int],
    key: Key,
    *,
    last: bool,
) -> _Verdict | None:
    """What this source's twins say of the key; None while more are needed."""
    found, tests = comparisons[key], shared[key]
    errors = {s: [_log_error(plan, key, c) for c in curves] for s, curves in found.curves.items()}
    error, twins = _log_error(plan, key, own[key]), errors[source]
    # A checkpoint or two have no spread of their own, and borrow that of the fresh twins.
    spread_from = max(errors.values(), key=len) if source.count else twins
    if not np.isfinite([error, *twins]).all():
        return _Verdict(
            None,
            "The target hardly varies in the strings that twins are scored on; give more strings.",
        )
    if len(spread_from) < FIRST_LOOK:
        return _Verdict(
            None,
            f"There are too few untrained twins to show their spread; give {FIRST_LOOK} or more, "
            "or a function from a seed to a fresh model, as Subject(model, untrained=...).",
        )
    if (learned := decide(error, twins, tests, last, spread_from)) is None:
        return None
    perfect_would_fail = last and not decide(np.log(ERROR_FLOOR), twins, tests, last, spread_from)
    if not learned and (
        np.mean(twins) < np.log(ERROR_FLOOR + _NO_ROOM)
        or (perfect_would_fail and error < min(twins))
    ):
        return _Verdict(
            None,
            "Untrained twins give the target away almost perfectly, or vary too much, so no "
            "model could stand out; longer or deeper strings may tell them apart.",
        )
    return _Verdict(learned, "")


def _log_error(plan: Plan, key: Key, curve: Curve) -> float:
    scores = np.array([twin_score(plan, key, fit) for fit in curve[: len(plan.small_samples)]])
    return float(np.log((1 - scores).clip(0, 1) + ERROR_FLOOR).mean())


def _next_size(
    plan: Plan, limits: Mapping[Key, int], is_first: bool, key: Key, curve: Curve
) -> int | None:
    """The small samples; then, for `untrained`, as many strings as the model's own probe had.

    The first twin stops sooner if its score has levelled off, and the next ones go straight there.
    """
    if len(curve) < len(plan.small_samples):
        return plan.small_samples[len(curve)]
    done = curve[-1].strings if curve else 0
    if done >= limits.get(key, 0):
        return None
    if not is_first or plan.options.every_row:
        return limits[key]
    if curve and has_levelled_off(curve, _LEVELLED_OFF):
        return None
    return next(size for size in plan.sizes(key.question) if size > done)
