"""Activations for a whole corpus, a hook at a time, in bounded memory."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from jaxtyping import Float, Int
from torch import Tensor

from counterlens.languages.corpus import Corpus
from counterlens.progress import track
from counterlens.subjects.reader import Reader
from counterlens.subjects.watching import capture

_HELD_BYTES = 600 * 2**20  # of activations in one pass, unless a single hook takes more


def collect(
    reader: Reader,
    corpus: Corpus,
    hooks: Sequence[str],
    order: Int[Tensor, " row"] | None = None,
) -> Iterator[tuple[str, Float[Tensor, "row feature"]]]:
    """Each hook, in running order, with its activations at the corpus rows `order`.

    Hooks that do not fit in memory together take several passes. Where the model allows, a pass
    goes on from the last block that the one before finished. Let go of each tensor in turn.
    """
    n_rows = len(corpus.symbols)
    places = torch.arange(n_rows, device=reader.device)
    if order is not None:
        places = torch.empty_like(places).index_copy_(0, order.to(reader.device), places)
    batches = [(tokens, places[rows].flatten()) for tokens, rows in reader.batches(corpus, False)]
    widths = {hook: math.prod(reader.shape_of(hook)) for hook in hooks}
    passes = _group(widths, _HELD_BYTES // (4 * n_rows))
    saved: list[Tensor] = []  # each batch's input to the block `start`
    start = 0
    for wanted, later in zip(passes, [*passes[1:], []], strict=True):
        resume_at = min(map(_block_of, later), default=0)
        saving = resume_at > start and resume_at >= _block_of(wanted[-1]) and reader.resumable
        boundary = f"blocks.{resume_at - 1}.hook_resid_post"
        watched = reader.resolve_hooks([*wanted, boundary] if saving else wanted)
        held = {hook: torch.empty(n_rows, widths[hook], device=reader.device) for hook in wanted}
        runs = (
            partial(reader.model, saved[index], start_at_layer=start)
            if start
            else partial(reader.model, tokens)
            for index, (tokens, _) in enumerate(batches)
        )
        captured = track(
            capture(reader.model, watched, runs), f"Running {reader.name}", len(batches)
        )
        for index, activations in enumerate(captured):
            for hook, values in zip(watched, activations, strict=True):
                if hook in held:
                    rows = values[:, reader.offset :].reshape(-1, widths[hook])
                    held[hook].index_copy_(0, batches[index][1], rows.float())
                if saving and hook == boundary and start:
                    saved[index].copy_(values)
                elif saving and hook == boundary:
                    saved.append(values.clone())
        start = resume_at if saving else start
        for hook in wanted:
            yield hook, held.pop(hook)


def _group(widths: dict[str, int], max_width: int) -> list[list[str]]:
    passes: list[list[str]] = []
    for hook, width in widths.items():
        if not passes or sum(widths[other] for other in passes[-1]) + width > max_width:
            passes.append([])
        passes[-1].append(hook)
    return passes


def _block_of(hook: str) -> int:
    """The last block from whose input a run still reaches this hook."""
    match = re.match(r"blocks\.(\d+)\.", hook)
    return int(match[1]) if match else 0
