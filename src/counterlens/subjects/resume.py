"""Running a model on from an edit, repeating as little of the clean run as the model allows.

An edit at one position, read at that position, needs only that token: attention before it is
unchanged, and attention after it reads the clean run's keys and values. Models that this does not
reproduce run the token's whole prefix, and models with a user's hooks run from their tokens.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from counterlens.exceptions import InputError
from counterlens.languages.corpus import Corpus
from counterlens.subjects import backend
from counterlens.subjects.reader import Hooks, Reader
from counterlens.subjects.watching import capture

Indices = Int[np.ndarray, " site"]
_BATCH_ELEMENTS = 2**21


class Resumer:
    """One clean run of a corpus, and the answers after adding something to it at `hooks`.

    Tensors are kept by slot: the strings end to end, each with the model's prefix before it.
    """

    def __init__(self, reader: Reader, corpus: Corpus, hooks: Sequence[str]) -> None:
        self.reader, self.corpus = reader, corpus
        self._layers = reader.model.cfg.n_layers
        self._firsts = corpus.starts + reader.offset * np.arange(len(corpus))
        self._n_slots = len(corpus.symbols) + reader.offset * len(corpus)
        self._clean: dict[str, Shaped[Tensor, "slot ..."]] = {}
        self._run_clean(hooks)
        self._stream_hooks = {hook for hook in hooks if self._carries_stream(hook)}
        places = corpus.positions + reader.offset
        self._row_slots = torch.from_numpy(self._firsts[corpus.owners] + places)
        self.answers: Shaped[np.ndarray, "row output"] = self._by_row("answers").numpy()

    def activations(self, hook: str) -> Float[Tensor, "row feature"]:
        return self._by_row(hook).flatten(1).float()

    def at_rows(
        self, hook: str, rows: Indices, deltas: Float[Tensor, "site feature"]
    ) -> Shaped[np.ndarray, "site output"]:
        """The answer at each row, with its delta added at that row alone."""
        strings = self.corpus.owners[rows]
        places = self.corpus.positions[rows] + self.reader.offset
        deltas = deltas.to(self.reader.device)
        alone = self._runs_alone(hook)
        lengths = (
            places + 1 if self.reader.causal else self.corpus.lengths[strings] + self.reader.offset
        )
        order, answers = [], []
        for chunk in self._chunks(lengths, alone):
            if alone:
                logits = self._run_alone(hook, strings[chunk], places[chunk], deltas[chunk])
            else:
                site = torch.arange(len(chunk)), torch.from_numpy(places[chunk])
                spread = deltas.new_zeros(len(chunk), lengths[chunk[0]], deltas.shape[1])
                spread[site] = deltas[chunk]
                logits = self._run(hook, strings[chunk], spread)[site][:, None]
            order.append(chunk)
            answers.append(self.reader.decode(logits)[:, 0])
        return torch.cat(answers).cpu().numpy()[np.argsort(np.concatenate(order))]

    def everywhere(
        self, hook: str, deltas: Float[Tensor, "edit row feature"]
    ) -> Shaped[np.ndarray, "edit row output"]:
        """The answers with all of an edit's deltas added at once, on as many of the first strings
        as the deltas cover."""
        n_edits, n_rows, width = deltas.shape
        if self._resumes(hook) and not self._attention(hook):  # no token can affect another
            found = self.at_rows(hook, np.tile(np.arange(n_rows), n_edits), deltas.flatten(0, 1))
            return found.reshape(n_edits, n_rows, -1)
        n_strings = self.corpus.owners[n_rows - 1] + 1
        edits, strings = np.divmod(np.arange(n_edits * n_strings), n_strings)
        lengths, offset = self.corpus.lengths[strings], self.reader.offset
        order, answers = [], []
        for chunk in self._chunks(lengths + offset, alone=False):
            starts = edits[chunk] * n_rows + self.corpus.starts[strings[chunk]]
            rows = starts[:, None] + np.arange(lengths[chunk[0]])
            added = deltas.reshape(-1, width)[torch.from_numpy(rows)].to(self.reader.device)
            added = torch.nn.functional.pad(added, (0, 0, offset, 0))
            logits = self._run(hook, strings[chunk], added)[:, offset:]
            order.append(rows.ravel())
            answers.append(self.reader.decode(logits).flatten(0, 1))
        found = torch.cat(answers).cpu().numpy()[np.argsort(np.concatenate(order))]
        return found.reshape(n_edits, n_rows, -1)

    def _run_clean(self, hooks: Sequence[str]) -> None:
        reader, names = self.reader, set(hooks)
        if inside := [hook for hook in hooks if self._resumes(hook)]:
            names |= {f"blocks.{layer}.hook_resid_pre" for layer in (0, *map(_layer_of, inside))}
            names |= {name for name in self._attention_hooks if name.endswith(("k", "v"))}

        def keep(name: str, values: Tensor, hook: Any = None) -> None:
            if name not in self._clean:
                self._clean[name] = values.new_empty(self._n_slots, *values.shape[2:])
            self._clean[name][slots[:, -values.shape[1] :]] = values

        with reader.model.hooks(fwd_hooks=[(name, partial(keep, name)) for name in names]):
            for tokens, rows in reader.batches(self.corpus):
                slots = self._slots(self.corpus.owners[rows[:, 0].cpu().numpy()], tokens.shape[1])
                keep("tokens", tokens)
                keep("answers", reader.decode(reader.model(tokens)[:, reader.offset :]))

    def _by_row(self, name: str) -> Shaped[Tensor, "row ..."]:
        return self._clean[name].cpu()[self._row_slots]

    def _chunks(self, lengths: Indices, alone: bool) -> Iterator[Indices]:
        """Batches of like length; of one length, unless each site runs as a single token."""
        config = self.reader.model.cfg
        widest = max(4 * config.d_model, config.d_vocab_out // 8)
        order = np.argsort(lengths, kind="stable")
        for group in np.split(order, [] if alone else np.flatnonzero(np.diff(lengths[order])) + 1):
            length = int(lengths[group[-1]])
            if alone:
                elements = max(widest, length * config.d_model // 4)
            else:
                elements = length * max(widest, config.n_heads * length)
            size = max(_BATCH_ELEMENTS // elements, 8)
            yield from np.array_split(group, -(-len(group) // size))

    def _run(
        self, hook: str, strings: Indices, deltas: Float[Tensor, "site token feature"]
    ) -> Float[Tensor, "site token logit"]:
        slots = self._slots(strings, deltas.shape[1])
        if self._resumes(hook):
            return self._resume(hook, slots, deltas)
        model = self.reader.model
        with model.hooks(fwd_hooks=backend.edit_hooks(model, hook, _adding(deltas))):
            return model(self._clean["tokens"][slots])

    def _run_alone(
        self, hook: str, strings: Indices, places: Indices, deltas: Float[Tensor, "site feature"]
    ) -> Float[Tensor, "site 1 logit"]:
        slots = torch.from_numpy(self._firsts[strings] + places).to(self.reader.device)
        attending = [self._attending(layer, strings, places) for layer in self._attention(hook)]
        return self._resume(hook, slots[:, None], deltas[:, None], attending)

    def _resume(
        self,
        hook: str,
        slots: Int[Tensor, "site token"],
        deltas: Float[Tensor, "site token feature"],
        attending: Sequence[Hooks] = (),
    ) -> Float[Tensor, "site token logit"]:
        model, layer = self.reader.model, _layer_of(hook)
        entering = self._clean[f"blocks.{layer}.hook_resid_pre"]
        edits: Hooks
        if hook not in self._stream_hooks:
            inputs, edits = entering[slots], backend.edit_hooks(model, hook, _adding(deltas))
        else:
            # The stream is all that later parts read, so what this block did so far is not needed.
            inputs = edited = _adding(deltas)(self._clean[hook][slots], None)
            edits = [(hook, lambda _, hook: edited)]
            if layer + 1 == self._layers:
                inputs = entering[None, :1]  # any one token carries the run as far as the hook
            elif hook.endswith("post"):
                layer, edits = layer + 1, []
        # An edit to z comes after it is set, and one to q, k or v before they are read.
        mixers = [hooks[-1] for hooks in attending]
        recorders = [recorder for hooks in attending for recorder in hooks[:-1]]
        with model.hooks(fwd_hooks=[*mixers, *edits, *recorders]):
            return model(inputs, start_at_layer=layer)

    def _attending(self, layer: int, strings: Indices, places: Indices) -> Hooks:
        """Hooks that let lone tokens attend to their clean prefixes; the last one sets z."""
        prefix = f"blocks.{layer}.attn.hook_"
        own: dict[str, Tensor] = {}

        def record(name: str, value: Tensor, hook: Any) -> None:
            own[name] = value[:, 0]

        def mix(z: Tensor, hook: Any) -> Tensor:
            place = torch.from_numpy(places).to(z.device)
            slots = self._slots(strings, int(places.max()) + 1).clamp(max=self._n_slots - 1)
            keys, values = self._clean[prefix + "k"][slots], self._clean[prefix + "v"][slots]
            site = torch.arange(len(z), device=z.device)
            keys[site, place], values[site, place] = own["k"], own["v"]
            later = torch.arange(slots.shape[1], device=z.device) > place[:, None]
            return torch.nn.functional.scaled_dot_product_attention(
                own["q"][:, :, None],
                keys.transpose(1, 2),
                values.transpose(1, 2),
                attn_mask=~later[:, None, None],
            ).transpose(1, 2)

        return [*((prefix + name, partial(record, name)) for name in "qkv"), (prefix + "z", mix)]

    def _attention(self, hook: str) -> list[int]:
        """The layers whose attention a lone token needs, on its way from `hook`'s block."""
        first = _layer_of(hook) + (hook in self._stream_hooks)
        return [layer for layer in self._writing_layers if layer >= first]

    def _resumes(self, hook: str) -> bool:
        return hook.startswith("blocks.") and self.reader.resumable

    def _carries_stream(self, hook: str) -> bool:
        """Whether all that follows reads this hook alone. TransformerLens 4's stock
        `hook_resid_mid` does not: it is the MLP's input, and the skip connection goes round it."""
        if not (self._resumes(hook) and hook.endswith(("hook_resid_mid", "hook_resid_post"))):
            return False
        model, layer = self.reader.model, _layer_of(hook)
        entering = self._clean[f"blocks.{layer}.hook_resid_pre"][None, :1]
        runs = (partial(model, x, start_at_layer=layer) for x in (entering, entering + 1))
        with model.hooks(fwd_hooks=[(hook, lambda _, hook, x=self._clean[hook]: x[None, :1])]):
            (clean,), (moved,) = capture(
                self.reader.model, [f"blocks.{layer}.hook_resid_post"], runs
            )
        return torch.equal(clean, moved)

    def _runs_alone(self, hook: str) -> bool:
        return self._resumes(hook) and (not self._attention(hook) or self._attends_plainly)

    @cached_property
    def _writing_layers(self) -> list[int]:
        """A compiled model has whole layers of attention that write nothing."""
        model = self.reader.model
        return [
            layer for layer in range(self._layers) if backend.output_weights(model, layer).any()
        ]

    @cached_property
    def _attention_hooks(self) -> list[str]:
        """Queries, keys and values, if they come a head at a time and carry no position."""
        config = self.reader.model.cfg
        if not self.reader.causal or config.positional_embedding_type != "standard":
            return []
        try:
            names = self.reader.resolve_hooks(
                [f"blocks.{n}.attn.hook_{part}" for n in self._writing_layers for part in "qkvz"]
            )
        except InputError:
            return []
        by_head = all(self.reader.shape_of(n) == (config.n_heads, config.d_head) for n in names)
        return names if by_head else []

    @cached_property
    def _attends_plainly(self) -> bool:
        """Whether `_attending` gives the model's own z: a window or another scale would not."""
        if not self._attention_hooks:
            return False
        mixed = [name for name in self._attention_hooks if name.endswith("z")]
        longest = np.array([self.corpus.lengths.argmax()])
        places = np.arange(self.corpus.lengths.max() + self.reader.offset)
        strings, slots = longest.repeat(len(places)), self._slots(longest, len(places))
        nothing = torch.zeros(len(places), self.reader.model.cfg.d_model, device=slots.device)
        (whole,) = capture(
            self.reader.model, mixed, [lambda: self.reader.model(self._clean["tokens"][slots])]
        )
        lone: list[Tensor] = []
        attending = [
            [(name, lambda z, hook: lone.append(z)), *self._attending(layer, strings, places)]
            for layer, name in zip(self._writing_layers, mixed, strict=True)
        ]
        self._resume("blocks.0.hook_resid_pre", slots.T, nothing[:, None], attending)
        tolerance = max(1e-3, 4 * torch.finfo(whole[0].dtype).eps)
        return all(
            (ours[:, 0] - theirs[0]).abs().max() <= tolerance * theirs.abs().max()
            for ours, theirs in zip(lone, whole, strict=True)
        )

    def _slots(self, strings: Indices, length: int) -> Int[Tensor, "site token"]:
        slots = self._firsts[strings, None] + np.arange(length)
        return torch.from_numpy(slots).to(self.reader.device)


def _adding(deltas: Tensor) -> Callable[[Tensor, Any], Tensor]:
    return lambda values, hook: (values + deltas.view(values.shape)).to(values.dtype)


def _layer_of(hook: str) -> int:
    return int(re.findall(r"\d+", hook)[0])
