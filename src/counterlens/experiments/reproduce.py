"""Every result of Tiwari, Gupta and Hahn (arXiv 2502.01432), as published and under the strict
protocol."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from counterlens.analysis.probe import compare
from counterlens.analysis.recognition import recognition
from counterlens.experiments.run import Outcome
from counterlens.languages.catalog import language as find_language
from counterlens.languages.files import read_strings
from counterlens.languages.language import Language
from counterlens.models.checkpoint import import_checkpoint
from counterlens.models.tracr import compile_tracr
from counterlens.models.train import train
from counterlens.progress import track
from counterlens.results.result import Result, concat
from counterlens.results.tables import table
from counterlens.subjects.backend.choice import usable_device
from counterlens.subjects.subject import Subject

PROBE_LAYERS = (1, 2, 3, 4, 6)
LAST_LAYER = "blocks.0.hook_resid_post"
_OWN_MODELS = (
    "These models were trained here, with the positions that the paper describes. The released "
    "ones have none and score lower, so only --checkpoints should match the published table."
)


@dataclass(frozen=True)
class Published:
    """Figures from the authors' repository, ut21/counter-language-probing: the first stack."""

    heads: int
    accuracy: tuple[float, ...]  # by PROBE_LAYERS
    control: float


PUBLISHED = {
    "dyck1": Published(4, (0.534, 0.549, 0.572, 0.635, 0.649), 0.046),
    "shuffle2": Published(1, (0.755, 0.834, 0.868, 0.887, 0.881), 0.068),
    "shuffle4": Published(1, (0.908, 0.947, 0.965, 0.975, 0.970), 0.072),
    "shuffle6": Published(1, (0.955, 0.980, 0.989, 0.991, 0.987), 0.092),
}


@dataclass(frozen=True)
class Replica:
    language: Language
    name: str
    model: Any
    corpus: list[str]  # the paper probes the strings that the model was trained on
    test: list[str]


def reproduce(checkpoints: Path | None, *, strings: int, seed: int, device: str | None) -> Outcome:
    usable_device(device)
    cases = [
        _released(find_language(name), checkpoints, strings)
        if checkpoints
        else _trained(find_language(name), strings, seed, device)
        for name in track(PUBLISHED, "Models")
    ]
    shared: dict[str, Any] = {"seed": seed, "device": device}
    results = [result for case in track(cases, "Languages") for result in _probed(case, shared)]
    scores = concat(results).scores
    control, tracr = _tracr_control(cases[0], shared)
    result = concat([*results, *control]).adding(comparison=_comparison(scores))
    models = {f"{case.language.name}-{case.name}": case.model for case in cases}
    notes = result.notes if checkpoints else (_OWN_MODELS, *result.notes)
    return Outcome(replace(result, notes=notes), models | {"dyck1-tracr": tracr})


def _released(language: Language, checkpoints: Path, strings: int) -> Replica:
    folder = checkpoints / language.name
    model = import_checkpoint(folder / "model.pt", language, heads=PUBLISHED[language.name].heads)
    corpus, test = (read_strings(folder / name, language) for name in ("train.txt", "test0.txt"))
    seen = set(corpus)
    return Replica(
        language, "released", model, corpus[:strings], [s for s in test if s not in seen]
    )


def _trained(language: Language, strings: int, seed: int, device: str | None) -> Replica:
    sampled = language.sample(strings + strings // 5, seed=seed, sampler="nested")
    corpus, test = sampled[:strings], sampled[strings:]
    model = train(language, strings=corpus, norm="post", seed=seed, device=device)
    return Replica(language, "trained", model, corpus, test)


def _probed(case: Replica, shared: dict[str, Any]) -> Iterator[Result]:
    subject = Subject(case.model, name=case.name)
    on_test = table("models", [recognition(subject, case.language, case.test, **shared)])
    for protocol in (
        {"protocol": "strict"},
        {"protocol": "published", "baselines": ("control", "majority")},
    ):
        options = {
            "hooks": LAST_LAYER,
            "probe_layers": PROBE_LAYERS,
            "every_row": True,
            **protocol,
            **shared,
        }
        result = compare({case.name: case.model}, case.language, case.corpus, **options)
        yield replace(result, models=on_test.assign(twins_from=result.models["twins_from"]))


def _tracr_control(case: Replica, shared: dict[str, Any]) -> tuple[list[Result], Any]:
    """The paper's status program: every size on its last layer, and linear probes on all."""
    tracr = compile_tracr(case.language, max_len=max(map(len, case.corpus)), task="status")
    last = f"blocks.{tracr.counterlens.architecture.layers - 1}.hook_resid_post"
    published = {"protocol": "published", "baselines": ("control", "majority")}
    results = [
        compare(
            {"tracr": tracr},
            case.language,
            case.corpus,
            kinds=("classify", "regress"),
            every_row=True,
            **options,
            **shared,
        )
        for options in (
            {"probe_layers": PROBE_LAYERS[:1]},
            {"probe_layers": PROBE_LAYERS[1:], "hooks": last},
            {"probe_layers": PROBE_LAYERS, "hooks": last, **published},
        )
    ]
    # One linear probe's failures are enough to show.
    results[1] = replace(
        results[1], **{name: table(name) for name in ("breakdown", "confusion", "examples")}
    )
    return results, tracr


def _comparison(scores: pd.DataFrame) -> pd.DataFrame:
    first_stack = scores[(scores.counter == 0) & (scores.target == "depth")]
    cells = first_stack.set_index(["protocol", "language", "probe_layers"])
    return pd.DataFrame(
        {
            "language": name,
            "probe_layers": layers,
            "published": accuracy,
            "reproduced": cells.score["published", name, layers],
            "strict": cells.score["strict", name, layers],
            "published_control": published.control,
            "reproduced_control": cells.control["published", name, layers],
            "strict_control": cells.control["strict", name, layers],
            **{
                baseline: cells[baseline]["strict", name, layers]
                for baseline in ("majority", "token_position", "untrained")
            },
        }
        for name, published in PUBLISHED.items()
        for layers, accuracy in zip(PROBE_LAYERS, published.accuracy, strict=True)
    )
