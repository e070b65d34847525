"""How much of a counter's direction each head writes, and what each symbol adds through it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.analysis.causal.design import Design
from counterlens.analysis.causal.sample import Values
from counterlens.languages.trace import Trace

_MIN_AGREEMENT = 0.5  # cosine between the directions that two halves of the strings give
_TINY = 1e-30


class Writing:
    """Slopes come from two halves of the strings, and a share multiplies one half's by the
    other's. Noise then averages to nothing, where its square would pass for a direction."""

    def __init__(self, trace: Trace, counters: list[int], alphabet: tuple[str, ...]) -> None:
        corpus = trace.corpus
        self._positions, self._alphabet, self._counters = corpus.positions, alphabet, counters
        previous = np.roll(trace.counters, 1, axis=0) * (corpus.positions > 0)[:, None]
        # A deeper stack has had more updates, and so the other stacks fewer. Unless those are
        # held fixed, the heads that count other symbols seem to write this counter.
        updates = corpus.running_sum((trace.counters != previous).astype(np.int32))
        self._halves = []
        for parity in range(2):
            chosen = np.arange(parity, len(corpus), 2)
            rows = corpus.rows_of(chosen)
            self._halves.append((rows, Design(trace.select(chosen), held=updates[rows])))
        self._n_positions = min(int(d.trace.corpus.lengths.max()) for _, d in self._halves)
        rows, design = self._halves[0]
        symbols = design.trace.corpus.symbols[:, None] == np.arange(len(alphabet))
        counts = design.trace.corpus.running_sum(symbols.astype(np.int32))
        self._counts = design.centred(torch.from_numpy(counts).double())

    def by_head(
        self,
        stream: Values,
        z: Float[Tensor, "row head d_head"],
        weights: Float[Tensor, "head d_head feature"],
    ) -> Iterator[dict[str, Any]]:
        """A record for each counter and head of one layer, whose input is `stream`."""
        both, kept = torch.cat([stream, z.flatten(1)], dim=1), slice(self._n_positions)
        designs = [design for _, design in self._halves]
        centred = [design.centred(both[rows]) for rows, design in self._halves]
        products = [design.products(half) for design, half in zip(designs, centred, strict=True)]
        for counter in self._counters:
            fits = zip(designs, products, strict=True)
            slopes = torch.stack([d.slopes(of, counter, "depth")[kept] for d, of in fits])
            shares, adds = self._attribute(slopes, centred[0], weights.double())
            if not np.all([d.determined(counter, "depth")[kept] for d in designs], axis=0).any():
                shares, adds = shares * torch.nan, adds * torch.nan
            yield from self._records(counter, shares, adds)

    def nothing(self, n_heads: int) -> Iterator[dict[str, Any]]:
        """The records of a layer that writes nothing."""
        for counter in self._counters:
            yield from self._records(
                counter, torch.zeros(n_heads), torch.zeros(len(self._alphabet), n_heads)
            )

    def _records(
        self, counter: int, shares: Float[Tensor, " head"], adds: Float[Tensor, "symbol head"]
    ) -> Iterator[dict[str, Any]]:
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
        positions = self._halves[0][1].trace.corpus.positions
        kept = np.flatnonzero(np.isin(positions, rows.nonzero().numpy()))
        steps = (centred[kept, width:].unflatten(1, by_head) * readers[positions[kept]]).sum(2)
        counts = self._counts[kept]
        return shares, torch.linalg.pinv(counts.T @ counts, rtol=1e-9, hermitian=True) @ (
            counts.T @ steps
        )
