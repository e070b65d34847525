"""TransformerLens's fast path for edited runs, which repeats little of the clean run.

An edit at one token, read at that token, needs only that token: attention before it is unchanged,
and attention after it reads the clean run's keys and values. Each shortcut is tried on the model
before it is used. Where attention is of another kind, the token's prefix runs from the edited
block; and a model with a user's hooks runs from its tokens.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from counterlens.exceptions import InputError
from counterlens.subjects.backend.base import Backend, Hooks, agree
from counterlens.subjects.backend.names import layer_of
from counterlens.subjects.backend.rerun import Indices, Logits, Rerun, adding
from counterlens.subjects.backend.transformer import TransformerBackend

_BATCH_ELEMENTS = 2**21


def rerun_for(
    backend: Backend, tokens: Int[Tensor, "string token"], lengths: Indices, hooks: Sequence[str]
) -> Rerun:
    """The quickest way to run these strings with edits at these hooks."""
    if isinstance(backend, TransformerBackend) and _can_resume(backend):
        return Resumed(backend, tokens, lengths, hooks)
    return Rerun(backend, tokens, lengths)


def _can_resume(backend: TransformerBackend) -> bool:
    if backend.has_users_hooks or backend.module.cfg.positional_embedding_type == "shortformer":
        return False
    last = backend.n_layers - 1
    (entering,) = backend.capture(backend.trial, [f"blocks.{last}.hook_resid_pre"])
    with suppress(NotImplementedError):
        return agree(backend.run(backend.trial), backend.module(entering, start_at_layer=last))
    return False


class Resumed(Rerun):
    backend: TransformerBackend

    def __init__(
        self,
        backend: TransformerBackend,
        tokens: Int[Tensor, "string token"],
        lengths: Indices,
        hooks: Sequence[str],
    ) -> None:
        super().__init__(backend, tokens, lengths)
        self._layers = {hook: layer for hook in hooks if (layer := layer_of(hook)) is not None}
        self._stream_hooks = {hook for hook in self._layers if self._carries_stream(hook)}
        self._offered: dict[str, Float[Tensor, "string token feature"]] = {}

    def offer(self, hook: str, clean: Callable[[], Float[Tensor, "string token feature"]]) -> None:
        if hook in self._stream_hooks and not self._attention_after(hook):
            self._offered = {
                hook: clean().to(self.backend.device, next(self.backend.module.parameters()).dtype)
            }

    def at_tokens(
        self, hook: str, strings: Indices, places: Indices, deltas: Float[Tensor, "site feature"]
    ) -> Iterator[tuple[Indices, Float[Tensor, "site 1 logit"]]]:
        if not self._runs_alone(hook):
            yield from super().at_tokens(hook, strings, places, deltas)
            return
        layers, width = self._attention_after(hook), self.backend.module.cfg.d_model
        elements = max(4 * width, self.backend.logits_shape[-1] // 8)
        if layers:
            elements = max(elements, self.tokens.shape[1] * width // 4)
        order = np.argsort(places, kind="stable")
        for sites in np.array_split(order, -(-len(order) // max(_BATCH_ELEMENTS // elements, 8))):
            at = strings[sites], places[sites]
            attending = [self._attending(layer, *at) for layer in layers]
            source = self._start(hook)[at][:, None]
            yield sites, self._resume(hook, source, deltas[sites, None], attending)

    def _run(
        self, hook: str, strings: Indices, deltas: Float[Tensor, "run token feature"]
    ) -> Logits:
        if hook not in self._layers:
            return super()._run(hook, strings, deltas)
        source = self._start(hook)[strings, : deltas.shape[1]]
        if self._attention_after(hook):
            return self._resume(hook, source, deltas)
        # No token can affect another, and lone tokens spare the attention that is skipped anyway.
        lone = self._resume(hook, source.flatten(0, 1)[:, None], deltas.flatten(0, 1)[:, None])
        return lone.view(*source.shape[:2], -1)

    @cached_property
    def _clean(self) -> dict[str, Float[Tensor, "string token ..."]]:
        """All that an edited run may start from or attend to, from one more run of the strings."""
        names = {"blocks.0.hook_resid_pre", *map(self._source, self._layers)}
        if any(map(self._attention_after, self._layers)):
            names |= {name for name in self._attention_hooks if name.endswith(("k", "v"))}
        hooks = self.backend.resolve_hooks([*names])
        kept: dict[str, Tensor] = {}

        def keep(hook: str, strings: Indices, values: Tensor) -> None:
            if hook not in kept:
                kept[hook] = values.new_zeros(*self.tokens.shape, *values.shape[2:])
            kept[hook][strings, : values.shape[1]] = values

        for strings in self.backend.batches(self.lengths, logits=False):
            tokens = self.tokens[strings, : self.lengths[strings].max()]
            self.backend.watch(tokens, [(hook, partial(keep, hook, strings)) for hook in hooks])
        return kept

    def _start(self, hook: str) -> Float[Tensor, "string token width"]:
        return self._offered[hook] if hook in self._offered else self._clean[self._source(hook)]

    def _source(self, hook: str) -> str:
        """The clean activations from which a run with an edit at `hook` starts."""
        return hook if hook in self._stream_hooks else f"blocks.{self._layers[hook]}.hook_resid_pre"

    def _resume(
        self,
        hook: str,
        source: Float[Tensor, "site token width"],
        deltas: Float[Tensor, "site token feature"],
        attending: Sequence[Hooks] = (),
    ) -> Logits:
        layer = layer_of(hook) or 0
        edits: Hooks = [(hook, adding(deltas))]
        if hook in self._stream_hooks:
            # The stream is all that later parts read, so what this block did so far is not needed.
            source = edited = adding(deltas)(source)
            edits = [(hook, lambda values: edited.to(values.device))]
            if layer + 1 == self.backend.n_layers:
                source = source[:1, :1]  # any one token carries the run as far as the hook
            elif hook.endswith("post"):
                layer, edits = layer + 1, []
        # An edit to z comes after it is set, and one to q, k or v before they are read.
        mixers = [hooks[-1] for hooks in attending]
        recorders = [recorder for hooks in attending for recorder in hooks[:-1]]
        with self.backend.attached([*mixers, *edits, *recorders]):
            return self.backend.module(source, start_at_layer=layer)

    def _attending(self, layer: int, strings: Indices, places: Indices) -> Hooks:
        """Hooks that let lone tokens attend to their clean prefixes; the last one sets z."""
        stem = f"blocks.{layer}.attn.hook_"
        own: dict[str, Tensor] = {}

        def record(part: str, values: Tensor) -> None:
            own[part] = values[:, 0]

        def mix(z: Tensor) -> Tensor:
            length = int(places.max()) + 1
            keys, values = (self._clean[stem + part][strings, :length] for part in "kv")
            at = np.arange(len(z)), places
            keys[at], values[at] = own["k"], own["v"]
            visible = torch.from_numpy(np.arange(length) <= places[:, None]).to(z.device)
            return torch.nn.functional.scaled_dot_product_attention(
                own["q"][:, :, None],
                keys.transpose(1, 2),
                values.transpose(1, 2),
                attn_mask=visible[:, None, None],
            ).transpose(1, 2)

        return [*((stem + part, partial(record, part)) for part in "qkv"), (stem + "z", mix)]

    def _attention_after(self, hook: str) -> list[int]:
        """The layers through which another token can affect one edited at `hook`."""
        first = self._layers[hook] + (hook in self._stream_hooks)
        return [layer for layer in self._mixing_layers if layer >= first]

    def _carries_stream(self, hook: str) -> bool:
        """Whether all that follows reads this hook alone."""
        is_stream = hook.endswith(("hook_resid_mid", "hook_resid_post"))
        return is_stream and not self.backend.stream_goes_round(hook)

    def _runs_alone(self, hook: str) -> bool:
        return hook in self._layers and (not self._attention_after(hook) or self._attends_plainly)

    @cached_property
    def _mixing_layers(self) -> list[int]:
        """All but those whose attention writes nothing, as many of a compiled model's do."""
        weights = (
            getattr(getattr(b, "attn", None), "W_O", None) for b in self.backend.module.blocks
        )
        return [layer for layer, w in enumerate(weights) if w is None or w.any()]

    @cached_property
    def _attention_hooks(self) -> list[str]:
        """Queries, keys and values, if they come a head at a time and carry no position."""
        config = self.backend.module.cfg
        if not self.backend.causal or config.positional_embedding_type != "standard":
            return []
        try:
            names = self.backend.resolve_hooks(
                [f"blocks.{n}.attn.hook_{part}" for n in self._mixing_layers for part in "qkvz"]
            )
        except InputError:
            return []
        by_head = all(self.backend.shapes[n] == (config.n_heads, config.d_head) for n in names)
        return names if by_head else []

    @cached_property
    def _attends_plainly(self) -> bool:
        """Whether `_attending` gives the model's own z: a window or another scale would not."""
        if not self._attention_hooks:
            return False
        mixed = [name for name in self._attention_hooks if name.endswith("z")]
        places = np.arange(self.lengths.max())
        strings = np.full_like(places, self.lengths.argmax())
        whole = self.backend.capture(self.tokens[strings[:1], : len(places)], mixed)
        lone: list[Tensor] = []
        attending = [
            [(name, lone.append), *self._attending(layer, strings, places)]
            for layer, name in zip(self._mixing_layers, mixed, strict=True)
        ]
        source = self._clean["blocks.0.hook_resid_pre"][strings, places][:, None]
        self._resume("blocks.0.hook_resid_pre", source, torch.zeros_like(source), attending)
        return all(agree(theirs[0], ours[:, 0]) for ours, theirs in zip(lone, whole, strict=True))
