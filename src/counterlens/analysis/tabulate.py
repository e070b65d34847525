"""From the readings of a study to the tables of a Result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from counterlens.analysis import failures
from counterlens.analysis.study import Reading, Study
from counterlens.results.lens import KeptLens, Lens
from counterlens.results.result import Result
from counterlens.results.tables import table
from counterlens.subjects.reader import Reader


@dataclass(frozen=True, eq=False)
class Probed:
    reader: Reader
    readings: Mapping[str, Sequence[Reading]]  # by hook
    summary: Mapping[str, Any]  # its row of Result.models
    right: np.ndarray | None  # the rows at which the model itself answers rightly

    @property
    def names(self) -> dict[str, str]:
        return {"model": self.reader.name, "language": self.reader.language.name}


def tabulate(study: Study, probed: Sequence[Probed], scored_on: str, **settings: Any) -> Result:
    options = study.options
    scores, lenses = [], []
    for model in probed:
        for hook, readings in model.readings.items():
            for reading in readings:
                question, measured = reading.question, study.scores(reading)
                lens = Lens(reading.fitted.probe, model.reader.shape_of(hook))
                for counter in question.column.counters:
                    key = model.names | {
                        "hook": hook,
                        "counter": counter,
                        "target": question.column.target,
                        "kind": question.kind,
                        "probe_layers": question.layers,
                        "protocol": options.protocol,
                        "recipe": options.recipe,
                        "seed": options.seed,
                    }
                    scores.append(key | measured)
                    lenses.append(KeptLens(key, lens))
    result = Result(
        scores=table("scores", scores),
        models=table("models", [model.summary for model in probed]),
        sites=pd.DataFrame([site for model in probed for site in _sites(model)]),
        settings={**options.model_dump(mode="json"), **settings},
        lenses=tuple(lenses),
    )
    return result.adding(**_failure_tables(study, probed, scored_on))


def _sites(model: Probed) -> Iterator[dict[str, Any]]:
    card = model.reader.card
    applies = card is not None and card.language == model.reader.language
    for site in card.details.get("counter_sites", ()) if card and applies else ():
        coordinates = " ".join(map(str, site["coordinates"]))
        yield {**model.names, **site, "coordinates": coordinates}


def _failure_tables(
    study: Study, probed: Sequence[Probed], scored_on: str
) -> dict[str, pd.DataFrame]:
    """For the smallest depth classifier: two tables at its best hook, examples at every hook."""
    layout, layers = study.layout, min(study.options.probe_layers)
    series: list[tuple[dict[str, Any], dict[str, Reading]]] = []
    breakdowns, confusions, best_readings = [], [], []
    for model in probed:
        for across_hooks in zip(*model.readings.values(), strict=True):
            question = across_hooks[0].question
            if (question.column.target, question.kind, question.layers) != (
                "depth",
                "classify",
                layers,
            ):
                continue
            by_hook = dict(zip(model.readings, across_hooks, strict=True))
            hook, best = max(by_hook.items(), key=lambda item: item[1].fitted.validation)
            counter = question.column.counters[0]
            names = {**model.names, "protocol": study.options.protocol, "counter": counter}
            where = {**names, "hook": hook, "probe_layers": layers, "scored_on": scored_on}
            breakdowns.append(failures.breakdown(layout, best, model.right).assign(**where))
            confusions.append(failures.confusion(layout, best).assign(**where))
            best_readings.append(best)
            series.append((names, by_hook))
    if not series:
        return {}
    # The published protocol holds out rows, so none of its strings is held out whole.
    picked = failures.pick_examples(layout, best_readings) if layout.strict else []
    examples = [
        {**names, "hook": hook, **example}
        for names, by_hook in series
        for hook, reading in by_hook.items()
        for example in failures.examples(layout, reading, picked)
    ]
    return {
        "breakdown": table("breakdown", pd.concat(breakdowns)),
        "confusion": table("confusion", pd.concat(confusions)),
        "examples": table("examples", examples),
    }
