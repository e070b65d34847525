"""Does the model use a counter? Edit it at each hook, and see whether the output follows."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from counterlens.analysis.causal.dependence import Dependence
from counterlens.analysis.causal.design import Design
from counterlens.analysis.causal.editor import Editor
from counterlens.analysis.causal.effect import Effect
from counterlens.analysis.causal.following import Following
from counterlens.analysis.causal.pairs import Pairing
from counterlens.analysis.causal.sample import EditSample
from counterlens.analysis.causal.trials import AtOneToken, Everywhere, Trial, Verdict
from counterlens.analysis.examinee import AnyLanguage, Examinee, Strings, examinee
from counterlens.analysis.probing.targets import check_targets
from counterlens.exceptions import InputError
from counterlens.languages.corpus import Corpus
from counterlens.languages.language import Language
from counterlens.options import METHODS, CausalTarget, InterveneOptions, Method, from_arguments
from counterlens.progress import track
from counterlens.public import public
from counterlens.results.tables import table
from counterlens.subjects.backend.rerun import Rerun
from counterlens.subjects.backend.resume import rerun_for
from counterlens.subjects.bound import OUTPUTS
from counterlens.subjects.recording import Values

Test = tuple[CausalTarget, Method]
_INERT = Verdict(None, "Token and position fix the activations at this hook; edit a later one.")
NO_EDITS_IN_TEXT = (
    "Edits need strings that agree in token and position and differ only in depth, which real text "
    "does not have; examine the model on a language such as dyck1."
)


@public
def intervene(
    model: Any,
    language: AnyLanguage,
    strings: Strings = None,
    *,
    hooks: str | Sequence[str] | None = None,
    counters: int | Sequence[int] | None = None,
    methods: str | Sequence[str] = METHODS,
    targets: str | Sequence[str] | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> pd.DataFrame:
    """Edit each counter at each hook, and say whether the model uses it.

    Edits are fitted on the strings that `probe` fits on, and tried on those that it holds out.

    Args:
        model: A model or a Subject. It needs no readout.
        language: A language, its name or its file.
        strings: The strings, or how many to sample; up to 10,000 by default.
        hooks: Names or patterns; the residual stream by default.
        counters: Numbered from 0; all by default.
        methods: Any of "steer", "swap" and "erase". One that does not apply is left out: a model
            with one answer a string has only "erase".
        targets: "nonzero" and "depth" by default, with a stack's "top" and "distance".
        seed: Sets the sample, the split and the placebos.
        device: Where the model runs; where it is, by default.

    Returns:
        A row for each hook, counter, target and method, with its `effect`, `placebo` and verdict,
        `used`. Where that is empty, `reason` says why.
    """
    options = from_arguments(InterveneOptions, locals(), "intervene")
    with examinee(model, language, strings, options) as found:
        stack: Sequence[CausalTarget] = ("top", "distance") if found.language.stack_pairs else ()
        wanted = options.targets or ("nonzero", "depth", *stack)
        if not (tests := applicable(found, wanted, options.methods)):
            raise InputError(
                f"{', '.join(options.methods)} cannot test {', '.join(wanted)} in this model; "
                "add 'erase' to methods"
            )
        return effects_of(found, options.hooks, options.counters, tests)


def applicable(
    found: Examinee, targets: Sequence[CausalTarget], methods: Sequence[Method] | None
) -> list[Test]:
    """The tests that can be made. Without `methods`, the first that can for each target."""
    check_targets(found.language, targets)
    tests: list[Test] = []
    for target in targets:
        possible: Sequence[Method] = ("steer", "erase") if target == "top" else METHODS
        if target == "distance" or found.model.answers_per_string:
            possible = ("erase",)
        tests += [(target, method) for method in possible if method in (methods or possible[:1])]
    return tests


def effects_of(
    found: Examinee,
    patterns: Sequence[str] | None,
    counters: Sequence[int] | None,
    tests: Sequence[Test],
    rerun_with: Callable[..., Rerun] = rerun_for,
) -> pd.DataFrame:
    hooks, chosen = found.model.hooks(patterns, edited=True), found.counters(counters)
    if not isinstance(found.language, Language):
        raise InputError(NO_EDITS_IN_TEXT)
    if len(found.model.backend.logits_shape) < 2 and not found.model.answers_per_string:
        raise InputError("The model gives one answer a string; say so with Subject(task='accept').")
    sample = EditSample(found)
    design, backend = Design(sample.fitted), found.model.backend
    sample.examinee.recording.expect(sample.tried_rows, [*hooks, OUTPUTS])
    trials = list(_trials(sample, design, found.language, chosen, tests))
    outcomes = {(hook, t): (Effect(), t.foregone) for hook in hooks for t in trials if t.foregone}
    if open_trials := [trial for trial in trials if not trial.foregone]:
        edited = sample.first_tried(max(sample.n_edited, sample.n_erased))[0]
        rerun = rerun_with(backend, *sample.model.tokens(edited.corpus), hooks)
        for hook, fitted, tried in track(sample.activations(hooks), "Editing", len(hooks)):
            editor, refusal = Editor(design, fitted), backend.why_not_editable(hook)
            rerun.offer(hook, partial(_by_token, sample, edited.corpus, tried, rerun.tokens.shape))
            for trial in open_trials:
                if refusal:
                    outcomes[hook, trial] = Effect(), Verdict(None, refusal)
                elif editor.inert:
                    outcomes[hook, trial] = Effect(0, 0, 0, 0, 0), _INERT
                else:
                    effect = trial.measure(hook, editor, tried, rerun)
                    outcomes[hook, trial] = (
                        effect,
                        trial.verdict(effect, hook),
                    )
    rows = [
        found.names
        | {"hook": hook, "counter": trial.counter, "target": trial.target, "method": trial.method}
        | effect._asdict()
        | {"used": verdict.used, "reason": verdict.reason or None}
        | {"rows": trial.rows, "natural_change": trial.natural_change}
        for hook in hooks
        for trial in trials
        for effect, verdict in [outcomes[hook, trial]]
    ]
    return table("effects", rows)


def _by_token(sample: EditSample, corpus: Corpus, tried: Values, shape: torch.Size) -> Tensor:
    """Values by row as [string, token, feature], with zeros at the prefix and the suffix."""
    grid = tried.new_zeros(*shape, tried.shape[1])
    grid[corpus.owners, corpus.positions + len(sample.model.prefix)] = tried[: len(corpus.symbols)]
    return grid


def _trials(
    sample: EditSample,
    design: Design,
    language: Language,
    counters: Sequence[int],
    tests: Sequence[Test],
) -> Iterator[Trial]:
    dependence = Dependence(sample, design)
    pairing = None if sample.model.answers_per_string else Pairing(sample, design, language)
    for counter in counters:
        followings: dict[CausalTarget, Following | None] = {}
        for target, method in tests:
            if target not in followings:
                pairs = pairing.pairs(counter, target) if pairing and target != "distance" else None
                followings[target] = None if pairs is None else Following(pairs, sample)
            parts = counter, target, method, sample, followings[target]
            yield Everywhere(*parts, dependence) if method == "erase" else AtOneToken(*parts)
