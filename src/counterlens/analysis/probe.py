"""Can a counter be read from a model's activations, and is that more than the baselines give?"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from counterlens.analysis.evaluate import assess
from counterlens.analysis.inputs import pick_counters, prepare
from counterlens.analysis.protocol import Layout, published_layout, strict_layout
from counterlens.analysis.split import split_given, split_strings
from counterlens.analysis.study import Reading, Study
from counterlens.analysis.tabulate import Probed, tabulate
from counterlens.analysis.targets import label, name_targets
from counterlens.exceptions import InputError
from counterlens.languages.corpus import Corpus, String
from counterlens.languages.language import Language
from counterlens.options import ProbeOptions, check
from counterlens.results.result import Result
from counterlens.subjects import backend
from counterlens.subjects.reader import Reader
from counterlens.subjects.subject import Subject, lent, reader_for

Strings = Iterable[String] | None


def probe(model: Any, language: Language, strings: Strings = None, **options: Any) -> Result:
    """Probe a model or a Subject at every residual hook, for every counter.

    Without `strings`, up to 10,000 are sampled. The options are `hooks`, `counters`,
    `probe_layers`, `kinds`, `targets`, `rivals`, `baselines`, `protocol`, `recipe`, `seed` and
    `device` (see `counterlens.options.ProbeOptions`), and `test_strings`, which are scored in place
    of a held-out fifth. A target may be a function of a string and its counters [pos, counter].
    """
    return compare({reader_for(model, language).name: model}, language, strings, **options)


def compare(
    models: Mapping[str, Any],
    language: Language,
    strings: Strings = None,
    *,
    test_strings: Strings = None,
    **options: Any,
) -> Result:
    """`probe` for several models by name, with one split and one set of baselines for all."""
    if not isinstance(models, Mapping) or not models or not all(map(str, models)):
        raise InputError("compare takes models by name, as in {'trained': model, 'tracr': tracr}")
    targets = name_targets(options.pop("targets", "depth"))
    rivals = {n: f for n, f in name_targets(options.pop("rivals", ())).items() if n not in targets}
    named = {"targets": list(targets), "rivals": list(rivals)}
    settings = check(ProbeOptions, options | named, "probe")
    readers = [
        replace(reader_for(model, language, settings.device), name=str(name))
        for name, model in models.items()
    ]
    counters = pick_counters(language, settings.counters)
    hooks = [_hooks(reader, settings) for reader in readers]
    corpus = prepare(language, strings, settings.seed, readers)
    given = None if test_strings is None else prepare(language, test_strings, 0, readers)
    every = corpus if given is None else corpus + given
    trace = language.trace(every, lambda index: _place(index, len(corpus)))

    layout = _layout(every, len(every) - len(corpus), readers, settings)
    columns = label(layout.strings, trace.counters, targets, counters)
    for rival in label(layout.strings, trace.counters, rivals, counters):
        columns.append(replace(rival, values=rival.values.astype(np.float32)))
    study = Study(layout, columns, settings, readers[0].device)
    # With test strings, the model is judged where the probe is.
    test_owners = np.unique(layout.corpus.owners[layout.scored])
    judged = np.arange(len(every)) if given is None else test_owners
    probed = []
    for model, reader, its_hooks in zip(models.values(), readers, hooks, strict=True):
        wants_twin = "untrained" in settings.baselines
        twin = _twin(model, reader, settings.seed) if wants_twin else None
        with lent(reader):
            summary, right = assess(reader, every, judged, settings.seed)
            readings = study.read(reader, its_hooks)
        if twin:
            readings = _beside_twin(study, readings, twin)
        probed.append(Probed(reader, readings, summary, right))
    scored_on = "held-out" if given is None else _how_other(layout, trace.counters)
    result = tabulate(study, probed, scored_on, language=language.name, strings=len(corpus))
    return _with_steps(result, readers)


def _hooks(reader: Reader, settings: ProbeOptions) -> list[str]:
    with lent(reader):
        return reader.resolve_hooks(settings.hooks)


def _place(index: int, n_strings: int) -> str:
    return f"strings[{index}]" if index < n_strings else f"test_strings[{index - n_strings}]"


def _layout(
    corpus: Corpus, n_given: int, readers: Sequence[Reader], settings: ProbeOptions
) -> Layout:
    seed = settings.seed
    folds = [split_given(corpus, n_given, seed)] if n_given else split_strings(corpus, seed)
    if settings.protocol == "strict":
        return strict_layout(corpus, folds, seed)
    if n_given:
        raise InputError("the published protocol splits rows, so it cannot take test_strings")
    if unpadded := [reader.name for reader in readers if reader.pad is None]:
        raise InputError(
            f"the published protocol probes padding, and the model {unpadded[0]!r} has no "
            "tokenizer with a padding token; use the strict protocol"
        )
    return published_layout(corpus, seed)


def _twin(model: Any, reader: Reader, seed: int) -> Reader:
    if isinstance(model, Subject) and model.untrained is not None:
        twin = model.untrained
    else:
        twin = reader.card.twin(seed) if reader.card else backend.fresh_twin(reader.model, seed)
    return replace(reader, model=twin, name=f"the untrained twin of {reader.name}")


def _beside_twin(
    study: Study, readings: Mapping[str, list[Reading]], twin: Reader
) -> dict[str, list[Reading]]:
    with lent(twin):
        untrained = study.read(twin, twin.resolve_hooks(list(readings)), twin=True)
    return {
        hook: [
            replace(ours, baselines={**ours.baselines, "untrained": its.fitted.predicted})
            for ours, its in zip(readings[hook], untrained[hook], strict=True)
        ]
        for hook in readings
    }


def _how_other(layout: Layout, counters: np.ndarray) -> str:
    """How every scored string differs from all those fitted on, if it does."""
    corpus, fold = layout.corpus, layout.folds[0]
    depths = corpus.max_depths(counters)
    for name, sizes in (("longer", corpus.lengths), ("deeper", depths)):
        if sizes[corpus.owners[fold.test]].min() > sizes[corpus.owners[fold.fit]].max():
            return name
    return "other"


def _with_steps(result: Result, readers: Sequence[Reader]) -> Result:
    """Snapshots of one training run are compared along the axis `step`."""
    steps = {r.name: r.card.details.get("step") if r.card else None for r in readers}
    if None in steps.values():
        return result
    tables = {n: t.assign(step=t.model.map(steps)) for n, t in result.tables.items() if len(t)}
    return replace(result, axes=("step",), **tables)
