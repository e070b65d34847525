"""A sweep file, checked and unfolded into cells."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, StrictBool, StrictInt

from counterlens.analysis.examinee import pick_counters
from counterlens.analysis.probing.targets import check_targets, name_targets
from counterlens.analysis.split import split_strings
from counterlens.exceptions import InputError, ShortfallWarning
from counterlens.experiments.sweep.cell import Cell
from counterlens.folders import read_toml
from counterlens.languages import catalog, limits
from counterlens.languages.language import DEFAULT_STRINGS, Language
from counterlens.models.train import check_size, train
from counterlens.options import Checked, InterveneOptions, ProbeOptions, Seed, TrainOptions, check
from counterlens.subjects.binding import bind

MAX_CELLS = 10_000
_TOP_AXES = ("language", "seed", "strings")
# Results already have columns of these names, with other meanings.
_COLUMNS = {"recipe": "train_recipe", "strings": "n_strings"}


class _Point(Checked):
    """A sweep file with one value chosen on each axis."""

    language: str
    alphabet: str | list[str] | None = None
    seed: Seed = 0
    strings: Annotated[StrictInt, Field(ge=1, le=limits.MAX_STRINGS)] = DEFAULT_STRINGS
    device: str = "cpu"
    head_roles: StrictBool = False
    train: dict[str, Any] = Field(default_factory=dict)
    probe: dict[str, Any] = Field(default_factory=dict)
    intervene: dict[str, Any] | None = None


@dataclass(frozen=True)
class Place:
    """A cell, and its value on each axis of this grid."""

    cell: Cell
    axes: dict[str, Any]

    @property
    def names(self) -> dict[str, Any]:
        return {"language": self.cell.machine.name, "seed": self.cell.train.seed, **self.axes}

    def __str__(self) -> str:
        return ", ".join(f"{axis}={value}" for axis, value in self.names.items())


@dataclass(frozen=True)
class Grid:
    settings: dict[str, Any]  # as the file gives them
    places: list[Place]


def read_grid(file: Path) -> Grid:
    settings = read_toml(file)
    points = [check(_Point, values, str(file)) for values in _unfold(settings, file)]
    languages = _languages([point.language for point in points], points[0].alphabet, file)
    axes = [*_lists(settings, _TOP_AXES), *_lists(settings.get("train", {}))]
    places = {}
    for point in points:
        cell = _cell(point, languages[point.language], file)
        values = {"language": cell.machine.name, "strings": cell.strings, **cell.train.model_dump()}
        places[cell.key] = Place(cell, {_COLUMNS.get(axis, axis): values[axis] for axis in axes})
    cells = [place.cell for place in places.values()]
    try:
        _check_training(cells)
        _check_analyses(cells)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    return Grid(settings, list(places.values()))


def _lists(table: Mapping[str, Any], among: Sequence[str] | None = None) -> dict[str, list[Any]]:
    return {key: table[key] for key in among or table if isinstance(table.get(key), list)}


def _unfold(settings: dict[str, Any], file: Path) -> list[dict[str, Any]]:
    training = settings.get("train", {})
    if not isinstance(training, dict):
        raise InputError(f"{file}: key 'train' must be a table; write [train]")
    top, inner = _lists(settings, _TOP_AXES), _lists(training)
    for key, values in (*top.items(), *inner.items()):
        if not values:
            raise InputError(f"{file}: key {key!r} is an empty list, so the grid has no cells")
    choices = itertools.product(*top.values(), *inner.values())
    unfolded = [
        {
            **settings,
            **dict(zip(top, choice, strict=False)),
            "train": training | dict(zip(inner, choice[len(top) :], strict=True)),
        }
        for choice in itertools.islice(choices, MAX_CELLS + 1)
    ]
    if len(unfolded) > MAX_CELLS:
        raise InputError(f"{file} has more cells than the limit of {MAX_CELLS:,}; split the grid")
    return unfolded


def _languages(
    names: list[str], alphabet: str | list[str] | None, file: Path
) -> dict[str, Language]:
    languages: dict[str, Language] = {}
    for name in dict.fromkeys(names):
        try:
            found = catalog.language(
                file.parent / name if catalog.is_file(name) else name, alphabet=alphabet
            )
        except InputError as error:
            raise InputError(f"{file}: key 'language': {error}") from None
        if any(other.name == found.name and other != found for other in languages.values()):
            raise InputError(f"{file}: two languages have the name {found.name!r}; rename {name}")
        languages[name] = found
    return languages


def _cell(point: _Point, language: Language, file: Path) -> Cell:
    shared = {"seed": point.seed, "device": point.device}

    def options(kind: Any, name: str) -> Any:
        if (table := getattr(point, name)) is None:
            return None
        if "seed" in table:
            raise InputError(
                f"{file}, [{name}]: key 'seed' belongs above the tables, where it sets the whole "
                "of a cell"
            )
        return check(kind, shared | table, f"{file}, [{name}]")

    return Cell(
        machine=language.spec,
        strings=point.strings,
        train=options(TrainOptions, "train"),
        probe=options(ProbeOptions, "probe"),
        intervene=options(InterveneOptions, "intervene"),
        heads=point.head_roles,
        version=version("counterlens"),
    )


def _check_training(cells: list[Cell]) -> None:
    for cell in cells:
        if cell.train.seed == cells[0].train.seed:  # sizes are the same for every seed
            check_size(Language(cell.machine), cell.train)


def _check_analyses(cells: list[Cell]) -> None:
    """Refuse now what `probe` and `intervene` would refuse once a model was trained."""
    # Hooks depend on these four options of training, and everything else on the language.
    kinds = {
        (
            c.machine.name,
            c.strings,
            c.train.layers,
            c.train.task,
            c.train.norm,
            c.train.positions,
        ): c
        for c in cells
    }
    for cell in kinds.values():
        language = Language(cell.machine)
        check_targets(
            language, name_targets([*(cell.probe.targets or ()), *(cell.probe.rivals or ())])
        )
        check_targets(language, (cell.intervene and cell.intervene.targets) or ())
        few = language.sample_up_to(min(cell.strings, 20))
        split_strings(language.encode(few), n_test=0, seed=0)
        analyses = [options for options in (cell.probe, cell.intervene) if options]
        for options in analyses:
            pick_counters(language, options.counters)
        if hooks := [hook for options in analyses for hook in options.hooks or ()]:
            _check_hooks(hooks, language, few, cell.train)


def _check_hooks(
    hooks: list[str], language: Language, strings: list[str], options: TrainOptions
) -> None:
    """Only a model knows its hooks."""
    briefly: dict[str, Any] = options.model_dump() | {"steps": 1, "device": "cpu"}
    with warnings.catch_warnings(action="ignore", category=ShortfallWarning):
        model = train(language, strings=strings, **briefly)
    with bind(model, language) as bound:
        bound.hooks(hooks)
