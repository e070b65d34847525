"""Train a transformer on a counter language."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from counterlens.exceptions import InputError, ShortfallWarning
from counterlens.languages.corpus import Corpus, String, numbered
from counterlens.languages.language import DEFAULT_STRINGS, Language
from counterlens.models import recipes
from counterlens.models.architecture import initial_weights
from counterlens.models.assemble import assemble
from counterlens.models.examples import Examples
from counterlens.models.network import Network
from counterlens.options import Task, TrainOptions, check
from counterlens.subjects.card import Architecture, card_of

RECOGNISED = 0.99  # a model below this falls short
MIN_CONTEXT = 512
MIN_HELD_OUT = 100  # fewer strings could not tell 99% from 100%
OWN_STREAM = 0x747261696E  # "train": keeps its strings apart from those of `sample` at one seed


class Parts(NamedTuple):
    """The strings that the gradient sees, that decide when to stop, and that are reported on."""

    fit: Corpus
    validation: Corpus
    test: Corpus


def train(
    language: Language, *, strings: Iterable[String] | None = None, **options: Any
) -> torch.nn.Module:
    """A hooked transformer trained on `strings`, or on a sample of the language.

    `options` are the fields of `TrainOptions`. Warns with `ShortfallWarning` if the model gets
    fewer than 99% of strings wholly right.
    """
    settings = check(TrainOptions, options, "train")
    device = torch.device(settings.device)
    rng = np.random.default_rng([settings.seed, OWN_STREAM])
    corpus = _corpus(language, strings, settings.task, rng)
    parts = _split(corpus, rng)
    architecture = _architecture(language, settings, int(corpus.lengths.max()))

    with torch.inference_mode(False), torch.enable_grad():
        fit, validation, test = (Examples(language, settings.task, part, device) for part in parts)
        network = Network(architecture, initial_weights(architecture, settings.seed), device)
        kept = {0: network.weights()} if settings.snapshot_every else {}
        if settings.recipe == "paper":
            run = recipes.paper(network, fit, settings.steps, rng)
        else:
            run = recipes.fast(network, fit, validation, settings.steps, rng)
        for step, _ in enumerate(run, start=1):
            if settings.snapshot_every and step % settings.snapshot_every == 0:
                kept[step] = network.weights()
        if settings.snapshot_every:
            kept[step] = network.weights()
        recognition = test.recognised(network)
        model = assemble(
            language,
            settings.task,
            "trained",
            architecture,
            network.weights(),
            trained_on=np.unique(parts.fit.hashes),
            details={"options": settings.model_dump(), "steps": step, "recognition": recognition},
            snapshots=kept,
        )
    if recognition < RECOGNISED:
        warnings.warn(f"{language.name}: {recognition:.1%}", ShortfallWarning, stacklevel=2)
    return model


def snapshots(model: torch.nn.Module) -> dict[str, torch.nn.Module]:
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


def _corpus(
    language: Language, strings: Iterable[String] | None, task: Task, rng: np.random.Generator
) -> Corpus:
    if strings is None:
        corpus = language.encode(language.sample_up_to(DEFAULT_STRINGS, seed=rng))
        return language.with_mistakes(corpus, rng) if task == "status" else corpus
    corpus = language.encode(strings)
    language.trace(corpus, where=None if task == "status" else numbered)
    return corpus


def _split(corpus: Corpus, rng: np.random.Generator) -> Parts:
    distinct, copy_of = np.unique(corpus.hashes, return_inverse=True)
    share = min(len(distinct) // 10, 1000)
    if share < MIN_HELD_OUT:
        return Parts(corpus, corpus, corpus)
    part = np.minimum(rng.permutation(len(distinct))[copy_of] // share, 2)
    return Parts(*(corpus.select(np.flatnonzero(part == index)) for index in (2, 1, 0)))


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
