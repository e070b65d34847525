"""Running one model on one language's strings, through the hook interface alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from counterlens.exceptions import InputError, suggest
from counterlens.languages.corpus import Corpus
from counterlens.languages.language import Language
from counterlens.options import Task
from counterlens.subjects.card import Card, card_of
from counterlens.subjects.readout import Answers, Decoder, Logits
from counterlens.subjects.watching import capture, has_hooks, position_shapes

Hooks = Sequence[tuple[str, Callable[..., Any]]]
Batch = tuple[Int[Tensor, "batch token"], Int[Tensor, "batch pos"]]


@dataclass(frozen=True, eq=False)
class Reader:
    model: Any
    language: Language
    task: Task
    name: str
    ids: tuple[int, ...]
    prefix: tuple[int, ...]
    pad: int | None
    decoder: Decoder | None
    device: torch.device

    def __post_init__(self) -> None:
        size = self.model.cfg.d_vocab
        if outside := [token for token in (*self.ids, *self.prefix) if not 0 <= token < size]:
            raise InputError(f"token id {outside[0]} is outside the model's {size:,} tokens")

    @property
    def card(self) -> Card | None:
        return card_of(self.model)

    @property
    def offset(self) -> int:
        return len(self.prefix)

    @property
    def max_len(self) -> int:
        return self.model.cfg.n_ctx - self.offset

    @property
    def causal(self) -> bool:
        return getattr(self.model.cfg, "attention_dir", "causal") == "causal"

    def check(self, corpus: Corpus) -> None:
        if (too_long := corpus.lengths > self.max_len).any():
            first = too_long.argmax()
            raise InputError(
                f"strings[{first}] has {corpus.lengths[first]} tokens, and the model "
                f"{self.name!r} takes at most {self.max_len}"
            )

    def require_readout(self) -> None:
        if self.decoder is not None:
            return
        why = f"was made for {self.card.language.name}" if self.card else "was not made here"
        raise InputError(
            f"the model {self.name!r} {why}, so its logits cannot be read as answers for "
            f"{self.language.name}; say how with Subject(model, readout=...)"
        )

    def decode(self, logits: Logits) -> Answers:
        self.require_readout()
        assert self.decoder is not None
        return self.decoder(logits)

    def tokens(self, symbols: Any) -> Int[Tensor, "batch token"]:
        """Ids for symbols [batch, pos], prefix first. One past the alphabet is padding."""
        table = torch.tensor([*self.ids, self.pad or 0], device=self.device)
        ids = table[torch.as_tensor(symbols, device=self.device).long()]
        prefix = torch.tensor(self.prefix, dtype=torch.long, device=self.device)
        return torch.cat([prefix.expand(len(ids), -1), ids], dim=1)

    def batches(self, corpus: Corpus, logits: bool = True) -> Iterator[Batch]:
        """Tokens and their rows in the corpus. A batch has one length, so nothing is padded."""
        config = self.model.cfg
        widest = max(4 * config.d_model, config.d_vocab_out // 8 if logits else 0)
        budget = 2**20 if self.device.type == "cpu" else 2**25  # elements: stay in the cache
        by_length = np.argsort(corpus.lengths, kind="stable")
        ends = np.flatnonzero(np.diff(corpus.lengths[by_length])) + 1
        for group in np.split(by_length, ends):
            length = int(corpus.lengths[group[0]])
            tokens = max(budget // max(widest, config.n_heads * length), 512)
            for strings in np.array_split(
                group, min(len(group), -(-len(group) * length // tokens))
            ):
                rows = corpus.starts[strings, None] + np.arange(length)
                yield self.tokens(corpus.symbols[rows]), torch.from_numpy(rows).to(self.device)

    def answers(self, corpus: Corpus, hooks: Hooks = ()) -> np.ndarray:
        """The model's answers as [row, output]."""
        answers, rows = [], []
        with self.model.hooks(fwd_hooks=list(hooks)):
            for tokens, batch_rows in self.batches(corpus):
                answers.append(self.decode(self.model(tokens)[:, self.offset :]).flatten(0, 1))
                rows.append(batch_rows.flatten())
        found = torch.cat(answers)
        return torch.empty_like(found).index_copy_(0, torch.cat(rows), found).cpu().numpy()

    def resolve_hooks(self, names: Sequence[str] | None) -> list[str]:
        """Hooks that exist, fire and have a position axis, in running order."""
        shapes = self._shapes
        if names is None:
            stream = (
                f"blocks.{layer}.hook_resid_{stage}"
                for layer in range(self.model.cfg.n_layers)
                for stage in ("mid", "post")
            )
            return ["blocks.0.hook_resid_pre", *(name for name in stream if name in shapes)]
        for name in names:
            if name not in self.model.hook_dict:
                raise InputError(
                    f"the model {self.name!r} has no hook {name!r}; {suggest(name, shapes)}"
                )
            if name not in shapes:
                raise InputError(
                    f"the hook {name!r} does not give one vector a position: it is switched off "
                    "in the model's config, or holds something else, such as attention patterns"
                )
        return [name for name in shapes if name in names]

    def shape_of(self, hook: str) -> tuple[int, ...]:
        return self._shapes[hook]

    @cached_property
    def resumable(self) -> bool:
        """Whether a run can go on from a block's input. A user's hook may need the whole run."""
        if has_hooks(self.model) or self.model.cfg.positional_embedding_type == "shortformer":
            return False
        last = self.model.cfg.n_layers - 1
        tokens = self._trial_tokens(3)
        hooks = [f"blocks.{last}.hook_resid_pre", f"blocks.{last}.hook_resid_post"]
        ((before, after),) = capture(self.model, hooks, [lambda: self.model(tokens)])
        try:
            resume = [lambda: self.model(before, start_at_layer=last)]
            ((resumed,),) = capture(self.model, hooks[1:], resume)
        except NotImplementedError:
            return False
        return torch.allclose(after, resumed, rtol=1e-4, atol=1e-5)

    def _trial_tokens(self, length: int) -> Int[Tensor, "1 token"]:
        return self.tokens(torch.arange(min(length, self.max_len))[None] % len(self.ids))

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape after [batch, pos] of each usable hook, from runs at two lengths."""
        short, long = (position_shapes(self.model, self._trial_tokens(n)) for n in (1, 2))
        return {name: shape for name, shape in short.items() if long.get(name) == shape}
