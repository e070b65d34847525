"""Probing several models on one split, with one set of baselines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from counterlens.analysis.examinee import Examinee
from counterlens.analysis.probing.baselines import Baselines
from counterlens.analysis.probing.plan import Plan
from counterlens.analysis.probing.readings import Probed, read_model
from counterlens.analysis.probing.targets import Targets, name_targets
from counterlens.exceptions import InputError
from counterlens.options import ProbeOptions, from_arguments
from counterlens.subjects.backend.twins import TwinSource
from counterlens.subjects.untrained import twin_sources

Options = TypeVar("Options", bound=ProbeOptions)


@dataclass(frozen=True)
class Asked:
    """The targets with their functions, which options hold only by name. None where not given."""

    targets: Targets | None
    rivals: Targets | None


def read_arguments(
    kind: type[Options], arguments: Mapping[str, Any], where: str
) -> tuple[Options, Asked]:
    given = {
        name: None if arguments.get(name) is None else name_targets(arguments[name])
        for name in ("targets", "rivals")
    }
    names = {name: None if found is None else list(found) for name, found in given.items()}
    return from_arguments(kind, {**arguments, **names}, where), Asked(**given)


def probe_each(
    examinees: Sequence[Examinee],
    options: ProbeOptions,
    asked: Asked,
    *,
    twins_needed: bool = True,
) -> Iterator[Probed]:
    """Everything is checked before the first model is probed. A model that has no twin is refused
    if `twins_needed`, and otherwise gets no verdict on `learned`."""
    targets = asked.targets or {"depth": None}
    rivals = {name: f for name, f in (asked.rivals or {}).items() if name not in targets}
    plans = {
        e.trace: Plan(e, options, targets, rivals) for e in {e.trace: e for e in examinees}.values()
    }
    checked = [
        (examinee, _hooks(examinee, options), *_twins(examinee, options, twins_needed))
        for examinee in examinees
    ]
    shared: dict[tuple[Plan, bool], Baselines] = {}
    for examinee, hooks, sources, why_no_twin in checked:
        plan, model = plans[examinee.trace], examinee.model
        sees_all = not model.backend.causal
        if (plan, sees_all) not in shared:
            shared[plan, sees_all] = Baselines(plan, knows_length=sees_all, device=model.device)
        yield read_model(examinee, plan, shared[plan, sees_all], hooks, sources, why_no_twin)
        examinee.recording.forget()


def _hooks(examinee: Examinee, options: ProbeOptions) -> list[str]:
    model = examinee.model
    if options.protocol == "published" and len(model.ids) <= len(examinee.trace.corpus.alphabet):
        raise InputError(
            f"the published protocol probes padding, and the model {model.name!r} has no "
            "tokenizer with a padding token; use the strict protocol"
        )
    return model.hooks(options.hooks)


def _twins(examinee: Examinee, options: ProbeOptions, needed: bool) -> tuple[list[TwinSource], str]:
    if "untrained" not in options.baselines:
        return [], "The baseline untrained was left out; add it to baselines."
    try:
        return twin_sources(examinee.model), ""
    except InputError as refusal:
        if needed or examinee.model.subject.untrained is not None:
            raise InputError(f"the model {examinee.model.name!r}: {refusal}") from None
        return [], f"{str(refusal)[0].upper()}{str(refusal)[1:]}."
