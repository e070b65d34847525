"""How much of a counter's direction each head writes, and what each symbol adds through it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.analysis.causal.directions import Design
from counterlens.analysis.causal.study import Activations, Labelled

_MIN_AGREEMENT = 0.5  # cosine between the directions that two halves of the strings give
_TINY = 1e-30


class Writing:
    """Slopes come from two halves of the strings, and a share multiplies one half's by the
    other's. Noise then averages to nothing, where its square would pass for a direction."""

    def __init__(self, strings: Labelled, counters: list[int]) -> None:
        corpus = strings.corpus
        self._positions, self._alphabet = corpus.positions, corpus.alphabet
        previous = np.roll(strings.counters, 1, axis=0) * (corpus.positions > 0)[:, None]
        # A deeper stack has had more updates, and so the other stacks fewer. Unless those are
        # held fixed, the heads that count other symbols seem to write this counter.
        updates = corpus.running_sum((strings.counters != previous).astype(np.int64))
        self._halves = []
        for parity in range(2):
            chosen = np.arange(parity, len(corpus), 2)
            rows = corpus.rows_of(chosen)
            half = Labelled(corpus.select(chosen), strings.states[rows], strings.counters[rows])
            self._halves.append((rows, Design(half, held=updates[rows])))
        self._regressions = {
            counter: [design.regression(counter, "depth") for _, design in self._halves]
            for counter in counters
        }
        self._n_positions = min(design.n_positions for _, design in self._halves)
        symbols = np.eye(len(corpus.alphabet), dtype=np.int64)[corpus.symbols]
        rows, design = self._halves[0]
        self._counts = design.centred(torch.from_numpy(corpus.running_sum(symbols)[rows]).double())

    def by_head(
        self,
        stream: Activations,
        z: Float[Tensor, "row head d_head"],
        weights: Float[Tensor, "head d_head feature"],
    ) -> Iterator[dict[str, Any]]:
        """A record for each counter and head of one layer, whose input is `stream`."""
        both = torch.cat([stream, z.flatten(1)], dim=1)
        halves = [(design, design.centred(both[rows])) for rows, design in self._halves]
        products = [design.products(centred) for design, centred in halves]
        for counter, regressions in self._regressions.items():
            fits = zip(regressions, products, strict=True)
            slopes = torch.stack([fit.direction(of)[: self._n_positions] for fit, of in fits])
            shares, adds = self._attribute(slopes, halves[0][1], weights.double())
            if (
                not torch.stack([r.determined[: self._n_positions] for r in regressions])
                .all(0)
                .any()
            ):
                shares, adds = shares * torch.nan, adds * torch.nan
            for head, (share, added) in enumerate(zip(shares.tolist(), adds.T, strict=True)):
                symbols = zip(self._alphabet, added.tolist(), strict=True)
                record = {"counter": counter, "head": head, "writes": share}
                yield record | {f"adds {symbol}": value for symbol, value in symbols}

    def _attribute(
        self,
        slopes: Float[Tensor, "half pos feature_and_z"],
        centred: Float[Tensor, "row feature_and_z"],
        weights: Float[Tensor, "head d_head feature"],
    ) -> tuple[Float[Tensor, " head"], Float[Tensor, "symbol head"]]:
        width, by_head = weights.shape[2], weights.shape[:2]
        written = torch.einsum("sphd,hdf->sphf", slopes[..., width:].unflatten(2, by_head), weights)
        directions = slopes[..., :width] + written.sum(2)
        lengths = directions.norm(dim=2).prod(0)
        rows = torch.from_numpy(np.bincount(self._positions)[: len(lengths)]) * (lengths > _TINY)
        # Positions count by their rows, not by the size of the direction, which falls as 1 / p.
        weight = rows / rows.sum().clamp(min=1) / lengths.clamp(min=_TINY)
        agreement = weight @ directions.prod(0).sum(1)
        if agreement < _MIN_AGREEMENT:
            return torch.zeros(len(weights)), torch.zeros(len(self._alphabet), len(weights))
        shares = torch.einsum("p,sphf,spf->h", weight / 2, written, directions.flip(0)) / agreement

        # Each head's output in steps of depth, regressed on how many of each symbol came so far.
        readers = torch.einsum("hdf,pf->phd", weights, directions[1])
        readers = readers / (lengths.clamp(min=_TINY) * agreement)[:, None, None]
        positions = self._halves[0][1].strings.corpus.positions
        kept = np.flatnonzero(np.isin(positions, rows.nonzero().numpy()))
        steps = (centred[kept, width:].unflatten(1, by_head) * readers[positions[kept]]).sum(2)
        return shares, torch.linalg.pinv(self._counts[kept], rtol=1e-6) @ steps
