"""Train a transformer on a counter language."""

import warnings
from collections.abc import Iterable

import numpy as np
import torch

from counterlens.exceptions import InputError, ShortfallWarning
from counterlens.folders import PathLike
from counterlens.languages import catalog
from counterlens.languages.corpus import String
from counterlens.languages.language import Language
from counterlens.models import recipes, training_strings
from counterlens.models.architecture import count_weights, initial_weights
from counterlens.models.assemble import assemble
from counterlens.models.examples import Examples
from counterlens.models.network import Network
from counterlens.models.training_strings import Parts
from counterlens.options import Norm, Positions, Recipe, TaskName, TrainOptions, from_arguments
from counterlens.public import public
from counterlens.subjects.backend.choice import usable_device
from counterlens.subjects.backend.versions import HookedModel
from counterlens.subjects.card import RECOGNISED, Architecture, History, Weights, card_of
from counterlens.tasks import TASKS

MIN_CONTEXT = 512
MAX_WEIGHTS = 500_000_000  # 2 GB, for a model or for all of its snapshots
OWN_STREAM = 0x747261696E  # "train": keeps its strings apart from those of `sample` at one seed


@public
def train(
    language: Language | PathLike,
    strings: Iterable[String] | int | None = None,
    *,
    task: TaskName = "next",
    recipe: Recipe = "fast",
    layers: int | None = None,
    heads: int = 4,
    width: int = 32,
    mlp_width: int | None = None,
    positions: Positions = "sinusoidal",
    bos: bool | None = None,
    norm: Norm = "pre",
    steps: int | None = None,
    snapshot_every: int | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
) -> HookedModel:
    """Train a small causal transformer, and return it as a TransformerLens model on the CPU.

    Up to a fifth of the strings is kept back, to decide when to stop and to measure recognition.
    A `ShortfallWarning` says if the model gets fewer than 99% of strings wholly right.

    Args:
        language: A language, its name or its file.
        strings: The strings, or how many to sample; up to 10,000 by default.
        task: "next" (which symbols may follow), "lm" (the next token's probability), "accept"
            (whether the string is a member), "status" (member, prefix or illegal at each token)
            or "depth" (each counter's value).
        recipe: "fast", or "paper" for the paper's loss, optimiser and 25 epochs.
        layers: Blocks; by default 1, or 2 for a stack language or the "accept" task.
        heads: Attention heads in a block; must divide `width`.
        width: Of the residual stream.
        mlp_width: Of the feed-forward layers; twice `width` by default.
        positions: "sinusoidal", "learned", "rotary" or "none".
        bos: Put a beginning-of-string token first; by default only for a stack language. "lm" and
            "accept" always have one.
        norm: Where the layer norms go: "pre", "post" or "none".
        steps: Train for exactly this many steps, in place of the recipe's own rule.
        snapshot_every: Keep the weights at every so many steps, for `snapshots`.
        seed: Sets the initial weights, the sample, the split and the batches.
        device: Where it is trained; the CPU by default.
    """
    options = from_arguments(TrainOptions, locals(), "train")
    found, objective = catalog.language(language), TASKS[options.task]
    if not isinstance(found, Language):
        raise InputError("train needs a language; text is for pretrained models")
    where = usable_device(options.device) or torch.device("cpu")
    rng = np.random.default_rng([options.seed, OWN_STREAM])
    corpus = training_strings.gather(found, strings, objective, rng)
    parts = training_strings.split(corpus, rng)
    longest = int(corpus.lengths.max())
    architecture = _architecture(found, options, longest)
    _check_size(architecture, options, len(parts.fit))

    with torch.inference_mode(False), torch.enable_grad():
        network = Network(architecture, initial_weights(architecture, options.seed), where)
        fit, validation, test = (Examples(found, objective, part, network) for part in parts[:3])
        if options.recipe == "paper":
            run = recipes.paper(network, fit, options.steps, rng)
        else:
            run = recipes.fast(network, fit, validation, options.steps, rng)
        taken, kept = _follow(run, network, options.snapshot_every)
        recognition = test.recognition()
        history = History(
            options=options.model_dump() | architecture.model_dump(include={"layers", "bos"}),
            steps=taken,
            recognition=recognition,
            recognition_strings=len(test),
            recognition_held_out=parts.test_is_held_out,
            longest_string=longest,
        )
        # With the strings kept back, so that none that played a part here passes for fresh.
        seen = np.unique(corpus.hashes)
        model = assemble(
            found,
            options.task,
            "trained",
            architecture,
            network.weights(),
            trained_on=seen,
            history=history,
            snapshots=kept,
        )
    if recognition < RECOGNISED:
        _warn_of_shortfall(found, options, parts, recognition)
    return model


@public
def snapshots(model: HookedModel) -> dict[str, HookedModel]:
    """A model as it was during training, by names such as "step 50": ready for `compare`.

    Args:
        model: From `train(..., snapshot_every=...)`, or loaded from its folder.
    """
    card = card_of(model)
    if card is None or not card.snapshots:
        raise InputError("this model kept no snapshots; train one with snapshot_every=...")
    kept = card.history.model_dump(include={"options", "longest_string"})
    return {
        f"step {step}": assemble(
            card.language,
            card.task,
            card.source,
            card.architecture,
            weights,
            trained_on=card.trained_on,
            history=History(**kept, step=step),
        )
        for step, weights in sorted(card.snapshots.items())
    }


def check_size(language: Language, settings: TrainOptions) -> None:
    """Refuse what `train` would find too large whatever its strings."""
    _check_size(_architecture(language, settings, longest=1), settings, strings=1)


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
    task = TASKS[settings.task]
    # One layer counts. Finding a stack's top, or a dip below zero, takes a second that reads it.
    needs_two = bool(language.stack_pairs) or task.per_string
    # Without a BOS to attend to on an empty stack, Dyck-8 stays short of 99%.
    bos = bool(language.stack_pairs) if settings.bos is None else settings.bos
    return Architecture(
        symbols=len(language.alphabet),
        outputs=task.n_logits(language),
        layers=settings.layers or 1 + needs_two,
        heads=settings.heads,
        width=settings.width,
        head_width=settings.width // settings.heads,
        mlp_width=settings.mlp_width or 2 * settings.width,
        context=max(MIN_CONTEXT, longest) + bos + task.per_string,
        positions=settings.positions,
        norm=settings.norm,
        bos=bos,
    )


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
        stacklevel=4,
    )
