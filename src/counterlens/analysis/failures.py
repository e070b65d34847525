"""Where a depth classifier goes wrong: by kind of row, by depth decoded, and string by string."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from counterlens.analysis.examinee import AnyLanguage, Examinee, Strings, examinee
from counterlens.analysis.probing.growth import Key
from counterlens.analysis.probing.job import Asked, probe_each, read_arguments
from counterlens.analysis.probing.readings import Probed
from counterlens.analysis.probing.tabulate import strongest_twins, tabulate
from counterlens.analysis.probing.targets import AnyTargets
from counterlens.analysis.recognition import right_at
from counterlens.exceptions import InputError
from counterlens.options import ProbeOptions
from counterlens.public import public
from counterlens.results.result import Result
from counterlens.results.tables import stack, table
from counterlens.results.verdicts import best_probe

_WORST, _OTHERS = 20, 10  # strings kept as examples
_BASELINES = ("majority", "token_position", "untrained")


@dataclass(frozen=True, eq=False)
class Errors:
    """Tables for each counter's best hook. `score` is the probe's accuracy, `error` is the rest,
    and `model_accuracy` is the model's own on the same positions."""

    result: Result

    @property
    def overall(self) -> pd.DataFrame:
        """On longer or deeper strings, for the rows beyond `fit_limit` alone."""
        return self._by("all").drop(columns="all")

    @property
    def by_depth(self) -> pd.DataFrame:
        return self._by("depth")

    @property
    def by_position(self) -> pd.DataFrame:
        return self._by("position")

    @property
    def by_length(self) -> pd.DataFrame:
        return self._by("length")

    @property
    def by_change(self) -> pd.DataFrame:
        """Tokens that changed the counter apart from those that did not."""
        return self._by("changed").astype({"changed": bool})

    @property
    def confusion(self) -> pd.DataFrame:
        """Rows by counter and true depth, with a column for each depth decoded."""
        return self.result.confusion.pivot_table(
            "rows", ["counter", "depth"], "decoded", aggfunc="sum", fill_value=0
        )

    @property
    def worst(self) -> pd.DataFrame:
        """Strings with their true and decoded depths, most mistakes first."""
        examples = self.result.examples.merge(self.overall[["counter", "hook", "probe_layers"]])
        return examples.drop(columns="rank").sort_values(
            "mistakes", ascending=False, kind="stable", ignore_index=True
        )

    def _by(self, name: str) -> pd.DataFrame:
        rows = self.result.breakdown[self.result.breakdown["by"] == name]
        rows = rows.drop(columns="by").rename(columns={"value": name})
        return rows.assign(error=1 - rows["score"]).reset_index(drop=True)


class _Options(ProbeOptions):
    fit_max_length: int | None = None
    fit_max_depth: int | None = None


@public
def errors(
    model: Any,
    language: AnyLanguage,
    strings: Strings = None,
    *,
    fit_max_length: int | None = None,
    fit_max_depth: int | None = None,
    test_strings: Strings = None,
    hooks: str | Sequence[str] | None = None,
    counters: int | Sequence[int] | None = None,
    rivals: AnyTargets = None,
    probe_layers: int | Sequence[int] = (1,),
    baselines: str | Sequence[str] = _BASELINES,
    recipe: str = "fast",
    every_row: bool = False,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> Errors:
    """Fit a depth classifier and tabulate its mistakes.

    With `fit_max_length` or `fit_max_depth`, it is fitted on the strings within that bound, and
    scored on the other strings' rows beyond it. The other arguments are those of `probe`.
    """
    options, asked = read_arguments(_Options, locals(), "errors")
    bounded = options.fit_max_length is not None or options.fit_max_depth is not None
    if bounded and test_strings is not None:
        raise InputError("give either test_strings or a bound to fit within, not both")
    with examinee(model, language, strings, options, test_strings=test_strings) as found:
        if bounded:
            found = within(found, options.fit_max_length, options.fit_max_depth)
        result = failures_of(found, options, asked)
    if result.breakdown.empty:
        raise InputError("these strings have too many depths to classify; use probe")
    return Errors(replace(result, settings=options.model_dump(mode="json")))


def failures_of(found: Examinee, options: ProbeOptions, asked: Asked) -> Result:
    (probed,) = probe_each([found], options, asked)
    return with_failures([tabulate(probed)], [probed])[0]


def within(found: Examinee, max_length: int | None, max_depth: int | None) -> Examinee:
    """With the strings past either bound as its test strings."""
    corpus = found.trace.corpus
    depths = corpus.max_depths(found.trace.counters)
    inside = np.ones(len(corpus), dtype=bool)
    for sizes, bound in ((corpus.lengths, max_length), (depths, max_depth)):
        inside &= True if bound is None else sizes <= bound
    if inside.all() or inside.sum() < 2:
        raise InputError(
            f"{'every' if inside.all() else 'hardly any'} string is within the bound: their "
            f"lengths run from {corpus.lengths.min()} to {corpus.lengths.max()}, and their "
            f"greatest depths from {depths.min()} to {depths.max()}"
        )
    trace = found.trace.select(np.argsort(~inside, kind="stable"))
    return replace(found, trace=trace, n_test=int((~inside).sum()))


def with_failures(results: Sequence[Result], models: Sequence[Probed]) -> list[Result]:
    """For each counter's smallest depth classifier: two tables at its best hook, and examples at
    every hook. Models that share their strings get the same examples."""
    best = {probed: _best_keys(r.scores, probed) for r, probed in zip(results, models, strict=True)}
    extended = []
    for result, probed in zip(results, models, strict=True):
        peers = [
            (other, key) for other in models if other.plan is probed.plan for key in best[other]
        ]
        # The published protocol holds out rows, so none of its strings is held out whole.
        picked = _pick_examples(peers) if best[probed] and probed.plan.strict else []
        keys = best[probed]
        extended.append(
            replace(
                result,
                breakdown=stack("breakdown", (_breakdown(probed, key) for key in keys)),
                confusion=stack("confusion", (_confusion(probed, key) for key in keys)),
                examples=table(
                    "examples", [row for key in keys for row in _examples(probed, key, picked)]
                ),
            )
        )
    return extended


def _best_keys(scores: pd.DataFrame, probed: Probed) -> list[Key]:
    smallest = scores[scores["probe_layers"] == scores["probe_layers"].min()]
    return [
        Key(best_probe(rows[rows["counter"] == question.labels.counters[0]])["hook"], question)
        for rows in [smallest[smallest["target"] == "depth"]]
        for question in probed.plan.questions
        if (question.labels.target, question.kind) == ("depth", "classify")
        and question.layers == scores["probe_layers"].min()
    ]


def _naming(probed: Probed, key: Key) -> dict[str, Any]:
    return probed.examinee.names | {
        "protocol": probed.plan.options.protocol,
        "hook": key.hook,
        "counter": key.question.labels.counters[0],
        "probe_layers": key.question.layers,
    }


def _breakdown(probed: Probed, key: Key) -> pd.DataFrame:
    """The accuracy of the probe, its baselines and the model, on each group of scored rows."""
    plan, labels, reading = probed.plan, key.question.labels, probed.readings[key]
    corpus, scored, depths = plan.corpus, plan.scored, labels.values
    owners, positions = corpus.owners[scored], corpus.positions[scored]
    groups = {
        "all": np.zeros_like(positions),
        "depth": depths[scored],
        "position": positions + 1,
        "length": plan.trace.corpus.lengths[owners],
        "max_depth": corpus.max_depths(depths[:, None])[owners],
        "changed": (depths[scored] != np.where(positions > 0, depths[scored - 1], 0)).astype(int),
    }
    answers = {"score": reading.curve[-1].answers, **probed.baselines.answers[key.question]}
    right = {name: given == depths[scored] for name, given in answers.items()}
    if twins := strongest_twins(plan, key, reading.twins)[0]:
        truth = depths[scored[: plan.n_twins_scored]]
        right["untrained"] = np.mean([curve[-1].answers == truth for curve in twins], axis=0)
    if probed.examinee.model.task and plan.strict:
        right["model_accuracy"] = right_at(probed.examinee, scored)
    frames = []
    for by, values in groups.items():
        # Along the axis that runs past the fitted limit, both sides of it are shown.
        along = {"longer": "position", "deeper": "depth"}.get(plan.scored_on)
        counted = np.ones(len(scored)) if by == along else plan.counted(labels)
        group, distinct = pd.factorize(values, sort=True)

        def total(
            weights: np.ndarray, group: np.ndarray = group, size: int = len(distinct)
        ) -> pd.Series:
            return pd.Series(np.bincount(group[: len(weights)], weights, size))

        shares = {
            n: total(hits * counted[: len(hits)]) / total(counted[: len(hits)])
            for n, hits in right.items()
        }
        frame = pd.DataFrame({"by": by, "value": distinct, "rows": total(counted), **shares})
        frames.append(frame[frame["rows"] > 0])
    about = {"scored_on": plan.scored_on, "fit_limit": plan.fit_limit(labels)}
    return pd.concat(frames).assign(**_naming(probed, key), **about)


def _confusion(probed: Probed, key: Key) -> pd.DataFrame:
    plan, labels = probed.plan, key.question.labels
    pairs = {"depth": labels.values[plan.scored], "decoded": probed.readings[key].curve[-1].answers}
    counts = pd.DataFrame(pairs)[plan.counted(labels)].groupby(list(pairs)).size()
    return counts.reset_index(name="rows").assign(**_naming(probed, key), scored_on=plan.scored_on)


def _pick_examples(probes: Sequence[tuple[Probed, Key]]) -> list[np.ndarray]:
    """The strings that these probes get most wrong, then some spread over the rest, each as its
    places among the scored rows."""
    plan = probes[0][0].plan
    starts = np.flatnonzero(plan.corpus.positions[plan.scored] == 0)
    wrong = sum(
        probed.readings[key].curve[-1].answers != key.question.labels.values[plan.scored]
        for probed, key in probes
    )
    ranked = np.argsort(-np.add.reduceat(wrong, starts), kind="stable")
    others = ranked[_WORST:][::-1][:: max(len(ranked) // _OTHERS, 1)][:_OTHERS][::-1]
    ends = np.append(starts[1:], len(plan.scored))
    return [np.arange(starts[index], ends[index]) for index in (*ranked[:_WORST], *others)]


def _examples(probed: Probed, best: Key, picked: Sequence[np.ndarray]) -> Iterator[dict[str, Any]]:
    corpus = probed.plan.corpus
    sizes = [
        question
        for question in probed.plan.questions
        if (question.labels, question.kind) == (best.question.labels, best.question.kind)
    ]
    for key in (Key(hook, question) for question in sizes for hook in probed.hooks):
        for rank, places in enumerate(picked):
            rows = probed.plan.scored[places]
            truth, decoded = (
                key.question.labels.values[rows],
                probed.readings[key].curve[-1].answers[places],
            )
            tokens = (corpus.alphabet[symbol] for symbol in corpus.symbols[rows].tolist())
            yield _naming(probed, key) | {
                "string": " ".join(token.replace(" ", "␣") for token in tokens),
                "depth": " ".join(map(str, truth.tolist())),
                "decoded": " ".join(map(str, decoded.tolist())),
                "mistakes": int((truth != decoded).sum()),
                "rank": rank,
            }
