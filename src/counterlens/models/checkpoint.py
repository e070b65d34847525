"""A released checkpoint as a post-norm hooked model, with a check of the settings given for it."""

import math
import warnings
from pathlib import Path

import torch
from einops import rearrange
from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from counterlens.exceptions import InputError, ShortfallWarning
from counterlens.folders import PathLike
from counterlens.languages import limits
from counterlens.languages.corpus import Corpus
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
from counterlens.options import Checked, Positions, check
from counterlens.subjects.backend import Model
from counterlens.subjects.card import RECOGNISED, Architecture, Weights
from counterlens.subjects.subject import bind

TRIAL_STRINGS = 300
CLEARLY_BETTER = 0.25  # a gain in recognition that shows the settings given to be wrong
MAX_HEADS_TRIED = 32


class _Settings(Checked):
    """What the file does not record."""

    heads: int = Field(ge=1)
    positions: bool

    def __str__(self) -> str:
        return f"heads={self.heads}, positions={self.positions}"


def import_checkpoint(
    path: PathLike, language: Language, *, heads: int, positions: bool = False
) -> Model:
    """A model in the format of the paper's released code.

    The file records neither its number of heads nor whether it was trained with its stored
    positional encoding. Settings are refused where others recognise far more strings.
    """
    settings = check(_Settings, {"heads": heads, "positions": positions}, "import_checkpoint")
    checkpoint = read_checkpoint(path)
    _check_fit(path, checkpoint, language, settings)
    model = _convert(checkpoint, language, settings)
    model.counterlens.details.update(file=Path(path).name, **settings.model_dump())

    # The released models have seen only nested strings.
    sampler: Sampler = "nested" if bracket_pairs(language.spec) else "uniform"
    max_len = min(DEFAULT_MAX_LEN, len(checkpoint.tensors.get(POSITIONS, ())) or DEFAULT_MAX_LEN)
    trial = language.encode(language.sample_up_to(TRIAL_STRINGS, max_len=max_len, sampler=sampler))
    recognition = _recognition(model, language, trial)
    if recognition < RECOGNISED:
        found = f"with {settings}, {path} recognises {recognition:.1%} of {language.name} strings"
        best, best_recognition = _best_settings(checkpoint, language, trial)
        rival = f"with {best} it recognises {best_recognition:.1%}"
        if best_recognition >= recognition + CLEARLY_BETTER:
            raise InputError(f"wrong settings: {found}, and {rival}")
        hint = rival if best_recognition > recognition else "no other settings do better"
        warnings.warn(f"{found}; {hint}", ShortfallWarning, stacklevel=2)
    return model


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


def _recognition(model: Model, language: Language, corpus: Corpus) -> float:
    trace = language.trace(corpus)
    with bind(model, language, "cpu") as reader:
        wrong = reader.answers(corpus) != language.answers("next", trace.states, trace.counters)
    return 1 - len(set(corpus.owners[wrong.any(axis=1)])) / len(corpus)


def _best_settings(
    checkpoint: Checkpoint, language: Language, corpus: Corpus
) -> tuple[_Settings, float]:
    candidates = [
        _Settings(heads=heads, positions=positions)
        for positions in ((False, True) if POSITIONS in checkpoint.tensors else (False,))
        for heads in range(1, MAX_HEADS_TRIED + 1)
        if checkpoint.width % heads == 0
    ]
    scored = (
        (settings, _recognition(_convert(checkpoint, language, settings), language, corpus))
        for settings in candidates
    )
    return max(scored, key=lambda pair: pair[1])


def _convert(checkpoint: Checkpoint, language: Language, settings: _Settings) -> Model:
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
    return assemble(language, "next", "imported", architecture, weights, trained_on=None)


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
