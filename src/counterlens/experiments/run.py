"""The main job: train a model, compile Tracr's, and examine both."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from counterlens.exceptions import InputError
from counterlens.experiments.examine import examine
from counterlens.languages.language import DEFAULT_MAX_LEN, Language
from counterlens.models.tracr import compile_tracr
from counterlens.models.train import train
from counterlens.progress import track
from counterlens.results.result import Result, concat


@dataclass(frozen=True)
class Outcome:
    result: Result
    models: dict[str, Any]  # by folder name


def run(languages: Sequence[Language], *, strings: int, seed: int, device: str | None) -> Outcome:
    folders = [re.sub(r"[^\w-]", "_", language.name) for language in languages]
    if repeated := [name for name in folders if folders.count(name) > 1]:
        raise InputError(f"two of the languages are named {repeated[0]!r}")
    for language in languages:
        language.sample_up_to(strings, seed=seed)  # a bad count is refused before any training
    results = []
    saved: dict[str, Any] = {}
    for language, folder in track(list(zip(languages, folders, strict=True)), "Languages"):
        models, notes = {"trained": train(language, seed=seed, device=device)}, []
        try:
            models["tracr"] = compile_tracr(language, max_len=DEFAULT_MAX_LEN, task="next")
        except InputError as reason:
            notes.append(f"There is no Tracr model to compare with: {reason}.")
        result = examine(
            models, language, strings, kinds=("classify", "regress"), seed=seed, device=device
        )
        results.append(replace(result, notes=(*notes, *result.notes)))
        saved |= {f"{folder}-{name}": model for name, model in models.items()}
    return Outcome(concat(results), saved)
