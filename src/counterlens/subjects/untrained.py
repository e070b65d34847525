"""Where a model's untrained twins come from."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from torch import nn

from counterlens.exceptions import InputError
from counterlens.subjects.backend.twins import TwinSource, own_random_stream
from counterlens.subjects.bound import BoundModel

ENOUGH_GIVEN = 5  # untrained models that show a spread of their own


def twin_sources(model: BoundModel) -> list[TwinSource]:
    """The model has to beat each. An InputError, with what to do, where there is none."""
    given = model.subject.untrained
    if given is None:
        return _fresh(model)
    if not isinstance(given, Sequence):
        source = TwinSource("the function given", partial(_seeded, given))
        _check_seeds_differ(source)
        return [source]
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
    with own_random_stream(seed):
        twin = make(seed)
    if not isinstance(twin, nn.Module):
        raise InputError(f"untrained= gave a {type(twin).__name__}, where a model was expected")
    return twin


def _check_seeds_differ(source: TwinSource) -> None:
    """Twins that are all one model would show no spread, and any lead would count."""
    one, other = source.make(0), source.make(1)
    weights = list(zip(one.parameters(), other.parameters(), strict=False))
    if weights and all(first.equal(second) for first, second in weights):
        raise InputError(
            "untrained= gave the same weights for the seeds 0 and 1; it must build a fresh model "
            "from the seed that it is given"
        )
