"""Running strings again with something added at a hook."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from counterlens.subjects.backend.base import Activations, Backend

Indices = Int[np.ndarray, " site"]
Logits = Float[Tensor, "site ... logit"]


class Rerun:
    """Edited runs of some strings, from their tokens. Results come a batch at a time, each with
    the indices of the sites or strings that it is for."""

    def __init__(
        self, backend: Backend, tokens: Int[Tensor, "string token"], lengths: Indices
    ) -> None:
        self.backend, self.tokens, self.lengths = backend, tokens, lengths

    def offer(self, hook: str, clean: Callable[[], Float[Tensor, "string token feature"]]) -> None:
        """Say that the unedited activations at `hook` are at hand, should they save a run."""

    def at_tokens(
        self, hook: str, strings: Indices, places: Indices, deltas: Float[Tensor, "site feature"]
    ) -> Iterator[tuple[Indices, Float[Tensor, "site 1 logit"]]]:
        """The logits at each site's token, with its delta added at that token alone."""
        lengths = places + 1 if self.backend.causal else self.lengths[strings]
        for sites in self.backend.batches(lengths, logits=True):
            at = torch.arange(len(sites)), torch.from_numpy(places[sites])
            spread = deltas.new_zeros(len(sites), lengths[sites].max(), deltas.shape[1])
            spread[at] = deltas[sites]
            yield sites, self._run(hook, strings[sites], spread)[at][:, None]

    def everywhere(
        self, hook: str, strings: Indices, deltas: Float[Tensor, "run token feature"]
    ) -> Iterator[tuple[Indices, Logits]]:
        """The logits of each run, with a delta added at every one of its tokens."""
        for runs in self.backend.batches(self.lengths[strings], logits=True):
            length = self.lengths[strings[runs]].max()
            yield runs, self._run(hook, strings[runs], deltas[runs, :length])

    def _run(
        self, hook: str, strings: Indices, deltas: Float[Tensor, "run token feature"]
    ) -> Logits:
        tokens = self.tokens[strings, : deltas.shape[1]]
        return self.backend.run(tokens, [(hook, adding(deltas))])


def adding(deltas: Tensor) -> Callable[[Activations], Activations]:
    return lambda values: (values + deltas.to(values.device).view(values.shape)).to(values.dtype)
