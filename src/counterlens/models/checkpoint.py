"""A released checkpoint as a post-norm hooked model, with a check of the settings given for it."""

import math
import warnings

import torch
from einops import rearrange
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from counterlens.exceptions import InputError, ShortfallWarning
from counterlens.folders import PathLike, as_path
from counterlens.languages import catalog, limits
from counterlens.languages.factors import bracket_pairs
from counterlens.languages.language import DEFAULT_MAX_LEN, Language
from counterlens.languages.sampling import Sampler
from counterlens.models.architecture import sinusoids
from counterlens.models.assemble import assemble
from counterlens.models.checkpoint_file import (
    EMBEDDING,
    LAYER,
    POSITIONS,
    Checkpoint,
    read_checkpoint,
)
from counterlens.models.examples import Examples
from counterlens.models.network import Network
from counterlens.options import Checked, Positions, from_arguments
from counterlens.public import public
from counterlens.subjects.backend.versions import HookedModel
from counterlens.subjects.card import RECOGNISED, Architecture, History, Weights
from counterlens.tasks import TASKS

TRIAL_STRINGS = 300
CLEARLY_BETTER = 0.25  # a gain in recognition that shows the settings given to be wrong
CLEARLY_LOWER = 0.9  # and a share of their loss that does
LOWER_WITH_FEWER_HEADS = 0.99  # even attention hardly changes when a head is cut in two
MAX_HEADS_TRIED = 32


class _Force(Checked):
    force: bool = False


class _Settings(Checked):
    """What the file does not record."""

    heads: int = Field(ge=1)
    positions: bool = False

    def __str__(self) -> str:
        return f"heads={self.heads}, positions={self.positions}"


@public
def import_checkpoint(
    path: PathLike,
    language: Language | PathLike,
    *,
    heads: int,
    positions: bool = False,
    force: bool = False,
) -> HookedModel:
    """Convert a checkpoint in the format of the paper's released code to a TransformerLens model.

    Settings are refused where others fit the language better, and the error names those.

    Args:
        path: The authors' model.pt.
        language: The language that it was trained on, its name or its file.
        heads: Its number of attention heads, which the file does not record.
        positions: Whether it was trained with its stored positional encoding.
        force: Take the settings as given, where the training run leaves no doubt of them.
    """
    settings = from_arguments(_Settings, locals(), "import_checkpoint")
    force = from_arguments(_Force, locals(), "import_checkpoint").force
    found, checkpoint = catalog.language(language), read_checkpoint(path)
    if not isinstance(found, Language):
        raise InputError("import_checkpoint needs a language; text is for pretrained models")
    _check_fit(path, checkpoint, found, settings)
    if not force:
        _check_settings(path, checkpoint, found, settings)
    history = History(file=as_path(path).name, **settings.model_dump())
    return assemble(
        found,
        "next",
        "imported",
        *_convert(checkpoint, found, settings),
        trained_on=None,
        history=history,
    )


def _check_fit(
    path: PathLike, checkpoint: Checkpoint, language: Language, settings: _Settings
) -> None:
    if set(checkpoint.ids) != set(language.alphabet):
        raise InputError(
            f"{path} was trained on the symbols {' '.join(sorted(map(str, checkpoint.ids)))}, "
            f"and {language.name} has {' '.join(language.alphabet)}; name its own language"
        )
    if checkpoint.outputs != len(language.alphabet):
        raise InputError(
            f"{path} has {checkpoint.outputs} outputs, and {language.name} needs one for each of "
            f"its {len(language.alphabet)} symbols"
        )
    if checkpoint.width % settings.heads:
        raise InputError(
            f"heads={settings.heads} does not divide the width of {path}, {checkpoint.width}"
        )
    if settings.positions and POSITIONS not in checkpoint.tensors:
        raise InputError(f"positions=True, but {path} stores no positional encoding")


def _check_settings(
    path: PathLike, checkpoint: Checkpoint, language: Language, given: _Settings
) -> None:
    """With too many heads a model can still recognise nearly every string, while it computes
    something else. Its loss gives that away, since training lowered it for the true setting."""
    # The released models have seen only nested strings.
    sampler: Sampler = "nested" if bracket_pairs(language.spec) else "uniform"
    max_len = min(DEFAULT_MAX_LEN, len(checkpoint.tensors.get(POSITIONS, ())) or DEFAULT_MAX_LEN)
    trial = language.encode(language.sample_up_to(TRIAL_STRINGS, max_len=max_len, sampler=sampler))
    candidates = [
        _Settings(heads=heads, positions=positions)
        for positions in ((False, True) if POSITIONS in checkpoint.tensors else (False,))
        for heads in range(1, MAX_HEADS_TRIED + 1)
        if checkpoint.width % heads == 0
    ]

    def tried(settings: _Settings) -> Examples:
        network = Network(*_convert(checkpoint, language, settings), torch.device("cpu"))
        return Examples(language, TASKS["next"], trial, network)

    examples = {each: tried(each) for each in dict.fromkeys([given, *candidates])}
    losses = {each: its.squared_error() for each, its in examples.items()}
    best = min(losses, key=losses.__getitem__)
    recognition, best_recognition = examples[given].recognition(), examples[best].recognition()
    found = f"with {given}, {path} recognises {recognition:.1%} of {language.name} strings"
    share = LOWER_WITH_FEWER_HEADS if best.heads < given.heads else CLEARLY_LOWER
    is_better = losses[best] < share * losses[given] and best_recognition >= RECOGNISED
    if is_better or best_recognition >= recognition + CLEARLY_BETTER:
        raise InputError(
            f"wrong settings: {found} at a loss of {losses[given]:.3g}, and with {best} it "
            f"recognises {best_recognition:.1%} at a loss of {losses[best]:.3g}; use those, or "
            "force=True (--force) if yours are the training run's"
        )
    if recognition < RECOGNISED:
        warnings.warn(
            f"{found}; no other settings do clearly better", ShortfallWarning, stacklevel=4
        )


def _convert(
    checkpoint: Checkpoint, language: Language, settings: _Settings
) -> tuple[Architecture, Weights]:
    tensors = checkpoint.tensors
    kind, positions = _positions(checkpoint, settings.positions)
    # Padding keeps its embedding, since the published protocol probes it. BOS is never used.
    embedding = tensors[EMBEDDING][
        [*(checkpoint.ids[symbol] for symbol in language.alphabet), 0, 0]
    ]
    weights = {
        "embed.W_E": embedding * math.sqrt(checkpoint.width),
        "pos_embed.W_pos": positions,
        "unembed.W_U": tensors["decoder.weight"].T,
        "unembed.b_U": tensors["decoder.bias"],
    }
    for layer in range(checkpoint.layers):
        block = _block(tensors, layer, settings.heads)
        weights |= {f"blocks.{layer}.{name}": weight for name, weight in block.items()}
    architecture = Architecture(
        symbols=len(language.alphabet),
        outputs=checkpoint.outputs,
        layers=checkpoint.layers,
        heads=settings.heads,
        width=checkpoint.width,
        head_width=checkpoint.width // settings.heads,
        mlp_width=checkpoint.mlp_width,
        context=len(positions),
        positions=kind,
        norm="post",
        bos=False,
    )
    return architecture, weights


def _positions(checkpoint: Checkpoint, used: bool) -> tuple[Positions, Float[Tensor, "pos width"]]:
    if not used:
        return "none", torch.zeros(limits.MAX_LENGTH, checkpoint.width)
    stored = checkpoint.tensors[POSITIONS][: limits.MAX_LENGTH, 0]
    standard = sinusoids(limits.MAX_LENGTH, checkpoint.width)
    if torch.allclose(stored, standard[: len(stored)], atol=1e-3):
        return "sinusoidal", torch.cat([stored, standard[len(stored) :]])
    return "learned", stored


def _block(tensors: dict[str, Tensor], layer: int, heads: int) -> Weights:
    def get(name: str) -> Tensor:
        return tensors[f"{LAYER}.{layer}.{name}"]

    split = {"part": 3, "h": heads}
    matrices = rearrange(get("self_attn.in_proj_weight"), "(part h d) w -> part h w d", **split)
    biases = rearrange(get("self_attn.in_proj_bias"), "(part h d) -> part h d", **split)
    weights = {
        "attn.W_O": rearrange(get("self_attn.out_proj.weight"), "w (h d) -> h d w", h=heads),
        "attn.b_O": get("self_attn.out_proj.bias"),
    }
    for part, matrix, bias in zip("QKV", matrices, biases, strict=True):
        weights |= {f"attn.W_{part}": matrix, f"attn.b_{part}": bias}
    for number, side in ((1, "in"), (2, "out")):
        weights |= {
            f"mlp.W_{side}": get(f"linear{number}.weight").T,
            f"mlp.b_{side}": get(f"linear{number}.bias"),
            f"ln{number}.w": get(f"norm{number}.weight"),
            f"ln{number}.b": get(f"norm{number}.bias"),
        }
    return weights
