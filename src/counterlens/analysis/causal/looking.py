"""Where each head attends: how evenly, and how much to the bracket on top of the stack."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.analysis.causal.dependence import Dependence
from counterlens.analysis.causal.sample import EditSample
from counterlens.analysis.examinee import Examinee
from counterlens.analysis.split import Indices
from counterlens.languages.corpus import Corpus
from counterlens.progress import track
from counterlens.results.tables import table
from counterlens.subjects.backend.attention import AttentionLayer
from counterlens.subjects.backend.base import Hooks
from counterlens.subjects.bound import OUTPUTS, BoundModel

Head = tuple[int, int]  # its layer, and its place there
Patterns = Float[Tensor, "layer head row key"]
_SHOWN_HEADS = 8
_SHOWN_TOKENS = 64


def looking(
    sample: EditSample, dependence: Dependence, layers: Sequence[AttentionLayer]
) -> pd.DataFrame:
    """A row for each head."""
    model, trace = sample.model, dependence.trace
    corpus, offset = trace.corpus, len(model.prefix)
    # Where the top is the token itself, there is nothing to look back for.
    back = (
        np.zeros(len(corpus.symbols), dtype=np.int64)
        if trace.distance is None
        else trace.distance.clip(min=0)
    )
    tops = np.where(back > 0, corpus.positions - back + offset, -1)
    evenness, on_top = [], []
    for rows, patterns in _patterns(model, corpus, layers):
        seen = (
            corpus.positions[rows] + 1
            if model.backend.causal
            else corpus.lengths[corpus.owners[rows]] + len(model.suffix)
        )
        # One less the total variation from even attention, where there is a choice.
        overlap = patterns.minimum(1 / torch.from_numpy(seen + offset)[:, None]).sum(-1)
        evenness.append(overlap[..., seen + offset > 1])
        looks = np.flatnonzero(tops[rows] >= 0)
        on_top.append(patterns[:, :, looks, tops[rows][looks]])
    means = {"uniformity": evenness, "top_attention": on_top}
    columns = {name: torch.cat(parts, dim=2).mean(2) for name, parts in means.items()}
    index = pd.MultiIndex.from_product(
        map(range, columns["uniformity"].shape), names=["layer", "head"]
    )
    frame = pd.DataFrame(
        {name: values.flatten().double().numpy() for name, values in columns.items()}, index
    )
    if (tops >= 0).any() and model.task and all(layer.maskable for layer in layers):
        masked = frame["top_attention"].nlargest(sample.effort.heads).index
        frame = frame.join(_mask_drops(sample, dependence, layers, masked, tops))
    return frame.reset_index()


def attention_of(found: Examinee, heads: pd.DataFrame, examples: pd.DataFrame) -> pd.DataFrame:
    """The attention of the heads that count or find the top, on the example strings.

    `percent` lists each token's attention to each token. What goes to a BOS is not listed.
    """
    strength = heads[["writes", "top_attention"]].max(axis=1)
    notable = heads[heads["counts"].fillna(False) | (heads["top_attention"] > 0.5)]
    shown = notable.loc[
        strength[notable.index].sort_values(ascending=False).index, ["layer", "head"]
    ]
    shown = shown.drop_duplicates().head(_SHOWN_HEADS)
    strings = [text for text in examples["string"].unique() if text.count(" ") < _SHOWN_TOKENS]
    if shown.empty or not strings:
        return table("attention")
    model, alphabet = found.model, found.trace.corpus.alphabet
    symbols = [alphabet.index(token) for text in strings for token in text.split(" ")]
    corpus = Corpus(
        alphabet, np.array(symbols), np.array([text.count(" ") + 1 for text in strings])
    )
    records, offset = [], len(model.prefix)
    for rows, patterns in _patterns(model, corpus, model.backend.attention_layers()):
        for string in np.unique(corpus.owners[rows]):
            own = patterns[
                :, :, corpus.owners[rows] == string, offset : offset + corpus.lengths[string]
            ]
            for layer, head in shown.to_numpy().tolist():
                percent = " ".join(
                    map(str, (100 * own[layer, head]).round().int().flatten().tolist())
                )
                records.append(
                    {"layer": layer, "head": head, "string": strings[string], "percent": percent}
                )
    return table("attention", pd.DataFrame(records).assign(**found.names))


def _patterns(
    model: BoundModel, corpus: Corpus, layers: Sequence[AttentionLayer]
) -> Iterator[tuple[Indices, Patterns]]:
    for strings in model.backend.batches(corpus.lengths, logits=False):
        batch = corpus.select(strings)
        seen = model.backend.capture(
            model.tokens(batch)[0], [layer.pattern_hook for layer in layers]
        )
        patterns = torch.stack([pattern.float().cpu() for pattern in seen]).transpose(1, 2)
        yield (
            corpus.rows_of(strings),
            patterns[:, :, batch.owners, batch.positions + len(model.prefix)],
        )


def _mask_drops(
    sample: EditSample,
    dependence: Dependence,
    layers: Sequence[AttentionLayer],
    heads: Sequence[Head],
    tops: Indices,
) -> pd.DataFrame:
    """The accuracy lost when a head cannot see the top, or cannot see another earlier bracket."""
    model, corpus = sample.model, dependence.trace.corpus
    offset, rng = len(model.prefix), np.random.default_rng(sample.examinee.seed)
    others = offset + rng.integers((corpus.positions - 1).clip(min=1))
    others = np.where(tops >= 0, others + (others >= tops), -1)
    scored = torch.from_numpy(corpus.positions == 0 if model.answers_per_string else tops >= 0)

    def accuracy(edits: partial[Hooks] | None) -> float:
        outputs = (
            dependence.clean
            if edits is None
            else model.collect(corpus, [OUTPUTS], edits=edits)[OUTPUTS].cpu()
        )
        return float(dependence.right(outputs)[scored].mean())

    intact = accuracy(None)
    drops = {
        (layer, head): [
            intact
            - accuracy(partial(_masking, corpus, offset, layers[layer].pattern_hook, head, keys))
            for keys in (tops, others)
        ]
        for layer, head in track(heads, "Masking")
    }
    index = pd.MultiIndex.from_tuples(drops, names=["layer", "head"])
    return pd.DataFrame(drops.values(), index, ["top_mask_drop", "random_mask_drop"])


def _masking(
    corpus: Corpus, offset: int, hook: str, head: int, keys: Indices, strings: Indices
) -> Hooks:
    batch, keys = corpus.select(strings), keys[corpus.rows_of(strings)]
    masked = keys >= 0

    def mask(pattern: Tensor) -> Tensor:
        pattern = pattern.clone()
        own = pattern[:, head]
        own[batch.owners[masked], batch.positions[masked] + offset, keys[masked]] = 0
        own /= own.sum(-1, keepdim=True).clamp(min=torch.finfo(own.dtype).tiny)
        return pattern

    return [(hook, mask)]
