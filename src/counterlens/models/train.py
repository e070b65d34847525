"""Train a transformer on a counter language."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from counterlens.exceptions import InputError, ShortfallWarning
from counterlens.languages.corpus import String
from counterlens.languages.language import Language
from counterlens.models import recipes, training_strings
from counterlens.models.architecture import count_weights, initial_weights
from counterlens.models.assemble import assemble
from counterlens.models.examples import Examples
from counterlens.models.network import Network
from counterlens.models.training_strings import Parts
from counterlens.options import TrainOptions, check
from counterlens.subjects.backend import Model
from counterlens.subjects.card import RECOGNISED, Architecture, Weights, card_of
from counterlens.subjects.subject import check_device

MIN_CONTEXT = 512
MAX_WEIGHTS = 500_000_000  # 2 GB, for a model or for all of its snapshots
OWN_STREAM = 0x747261696E  # "train": keeps its strings apart from those of `sample` at one seed


def train(language: Language, *, strings: Iterable[String] | None = None, **options: Any) -> Model:
    """A hooked transformer trained on `strings`, or on a sample of the language.

    `options` are the fields of `TrainOptions`. Up to a fifth of the strings is kept back, to
    decide when to stop and to measure recognition. Warns with `ShortfallWarning` if the model
    gets fewer than 99% of strings wholly right.
    """
    if not isinstance(language, Language):
        raise InputError(f"train takes a language from cl.language(...), not {language!r:.60}")
    settings = check(TrainOptions, options, "train")
    device = check_device(settings.device)
    rng = np.random.default_rng([settings.seed, OWN_STREAM])
    corpus = training_strings.gather(language, strings, settings.task, rng)
    parts = training_strings.split(corpus, rng)
    architecture = _architecture(language, settings, longest=int(corpus.lengths.max()))
    _check_size(architecture, settings, len(parts.fit))

    with torch.inference_mode(False), torch.enable_grad():
        fit, validation, test = (
            Examples(language, settings.task, part, device)
            for part in (parts.fit, parts.validation, parts.test)
        )
        network = Network(architecture, initial_weights(architecture, settings.seed), device)
        if settings.recipe == "paper":
            run = recipes.paper(network, fit, settings.steps, rng)
        else:
            run = recipes.fast(network, fit, validation, settings.steps, rng)
        steps, kept = _follow(run, network, settings.snapshot_every)
        recognition = test.recognition(network)
        model = assemble(
            language,
            settings.task,
            "trained",
            architecture,
            network.weights(),
            # With the strings kept back, so that none that played a part here passes for fresh.
            trained_on=np.unique(corpus.hashes),
            details={
                "options": settings.model_dump(),
                "steps": steps,
                "recognition": recognition,
                "recognition_strings": len(test),
                "recognition_held_out": parts.test_is_held_out,
            },
            snapshots=kept,
        )
    if recognition < RECOGNISED:
        _warn_of_shortfall(language, settings, parts, recognition)
    return model


def snapshots(model: Model) -> dict[str, Model]:
    """The model as it was during training, by names such as "step 50": ready for `compare`."""
    card = card_of(model)
    if card is None or not card.snapshots:
        raise InputError("this model kept no snapshots; train one with snapshot_every=...")
    return {
        f"step {step}": assemble(
            card.language,
            card.task,
            card.source,
            card.architecture,
            weights,
            trained_on=card.trained_on,
            details={"options": card.details["options"], "step": step},
        )
        for step, weights in sorted(card.snapshots.items())
    }


def _follow(
    run: Iterable[None], network: Network, snapshot_every: int | None
) -> tuple[int, dict[int, Weights]]:
    """Run a recipe to its end: the steps it took, and snapshots from the first to the last."""
    if snapshot_every is None:
        return sum(1 for _ in run), {}
    kept = {0: network.weights()}
    for step, _ in enumerate(run, start=1):
        if step % snapshot_every == 0:
            kept[step] = network.weights()
    return step, kept | {step: network.weights()}


def _architecture(language: Language, settings: TrainOptions, longest: int) -> Architecture:
    return Architecture(
        symbols=len(language.alphabet),
        outputs=language.n_logits(settings.task),
        layers=settings.layers,
        heads=settings.heads,
        width=settings.width,
        head_width=settings.width // settings.heads,
        mlp_width=settings.mlp_width or 2 * settings.width,
        context=max(MIN_CONTEXT, longest) + settings.bos,
        positions=settings.positions,
        norm=settings.norm,
        bos=settings.bos,
    )


def check_size(language: Language, settings: TrainOptions) -> None:
    """Refuse what `train` would find too large whatever its strings."""
    _check_size(_architecture(language, settings, longest=1), settings, strings=1)


def _check_size(architecture: Architecture, settings: TrainOptions, strings: int) -> None:
    weights = count_weights(architecture)
    if weights > MAX_WEIGHTS:
        raise InputError(
            f"train: {weights:,} weights are above the limit of {MAX_WEIGHTS:,}; "
            "use fewer layers or a smaller width"
        )
    if settings.snapshot_every:
        steps = settings.steps or recipes.most_steps(settings.recipe, strings)
        if steps // settings.snapshot_every * weights > MAX_WEIGHTS:
            raise InputError(
                f"train: snapshot_every={settings.snapshot_every} over up to {steps:,} steps would "
                f"keep more than {MAX_WEIGHTS:,} weights; take snapshots less often"
            )


def _warn_of_shortfall(
    language: Language, settings: TrainOptions, parts: Parts, recognition: float
) -> None:
    judged = "held-out" if parts.test_is_held_out else "training"
    warnings.warn(
        f"the {language.name} model gets {recognition:.1%} of {len(parts.test):,} {judged} strings "
        f"wholly right on the {settings.task!r} task, short of {RECOGNISED:.0%}; "
        "more layers, width, steps or strings may help",
        ShortfallWarning,
        stacklevel=3,
    )
