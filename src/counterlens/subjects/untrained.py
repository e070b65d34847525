"""Where a model's untrained twins come from."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from torch import nn

from counterlens.exceptions import InputError
from counterlens.subjects.backend.twins import TwinSource, own_random_stream
from counterlens.subjects.binding import bind_twin
from counterlens.subjects.bound import BoundModel

ENOUGH_GIVEN = 5  # untrained models that show a spread of their own


def twin_sources(model: BoundModel) -> list[TwinSource]:
    """The model has to beat each. An InputError, with what to do, where there is none."""
    given = model.subject.untrained
    if given is None:
        return _fresh(model)
    if not isinstance(given, Sequence):
        source = TwinSource("the function given", partial(_seeded, given))
        one, other = source.make(0), source.make(1)
        _check_seeds_differ(one, other)
        _check_alike(model, one)
        return [source]
    for twin in given:
        _check_alike(model, twin)
    fresh = []
    if len(given) < ENOUGH_GIVEN:
        with suppress(InputError):
            fresh = _fresh(model)
    return [*fresh, TwinSource("the untrained models given", given.__getitem__, len(given))]


def _fresh(model: BoundModel) -> list[TwinSource]:
    if model.card:
        return [TwinSource("the initialisation that train uses", model.card.twin)]
    return model.backend.twin_sources()


def _seeded(make: Callable[[int], nn.Module], seed: int) -> nn.Module:
    try:
        with own_random_stream(seed):
            twin = make(seed)
    except TypeError as error:
        raise InputError(
            f"untrained= must be a function of one seed, as in `lambda seed: Model()`: {error}"
        ) from error
    if not isinstance(twin, nn.Module):
        raise InputError(f"untrained= gave a {type(twin).__name__}, where a model was expected")
    return twin


def _check_seeds_differ(one: nn.Module, other: nn.Module) -> None:
    """Twins that are all one model would show no spread, and any lead would count."""
    weights = list(zip(one.parameters(), other.parameters(), strict=False))
    if weights and all(first.equal(second.to(first.device)) for first, second in weights):
        raise InputError(
            "untrained= gave the same weights for the seeds 0 and 1; it must build a fresh model "
            "from the seed that it is given"
        )


def _check_alike(model: BoundModel, twin: nn.Module) -> None:
    """A narrower twin would be easier to beat."""
    with bind_twin(model, twin) as bound:
        shapes = bound.backend.shapes
    for hook in model.hooks(None):
        if shapes.get(hook) != (shape := model.backend.shapes[hook]):
            raise InputError(
                f"untrained= gave another architecture: at {hook} the model has the shape "
                f"{shape}, and its twin {shapes.get(hook, 'no such hook')}"
            )
