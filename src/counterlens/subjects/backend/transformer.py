"""A TransformerLens model of either version, watched at its hook points."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

from torch import Tensor

from counterlens.exceptions import InputError
from counterlens.subjects.backend import attention, versions
from counterlens.subjects.backend.base import Activations, Backend, Hook, Hooks, Tokens, agree
from counterlens.subjects.backend.twins import TwinSource


class TransformerBackend(Backend):
    module: Any  # a HookedTransformer or a TransformerBridge, which share no typed base

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        config = module.cfg
        self.points = dict(module.hook_dict)
        self.name, self.n_layers = str(config.model_name), int(config.n_layers)
        self.n_tokens, self.context = config.d_vocab, config.n_ctx
        self.padding = getattr(module.tokenizer, "pad_token_id", None)
        if config.default_prepend_bos:
            self.bos = getattr(module.tokenizer, "bos_token_id", None)

    @property
    def tokenizer(self) -> Any:
        return self.module.tokenizer

    def hook_names(self) -> list[str]:
        return list(self.points)

    def default_hooks(self) -> list[str]:
        stream = ["blocks.0.hook_resid_pre"]
        for layer in range(self.n_layers):
            middle = f"blocks.{layer}.hook_resid_mid"
            # A post-norm OPT bridge gives this name to a place after the MLP.
            if not self._follows(middle, f"blocks.{layer}.hook_mlp_out"):
                stream.append(middle)
            stream.append(f"blocks.{layer}.hook_resid_post")
        return [hook for hook in stream if hook in self.shapes]

    def default_edited_hooks(self) -> list[str]:
        """A norm on the stream bends it, so that a straight edit after it misses a depth that the
        model does use. Attention's output, just before such a norm, is edited as well."""
        extra = ["blocks.*.hook_attn_out"] if self._normalises_stream else []
        return self.resolve_hooks([*self.default_hooks(), *extra])

    def answer_is_computed(self, hook: str) -> bool:
        block = f"blocks.{self.n_layers - 1}."
        # A mixture of experts has no single hidden layer.
        hidden = [block + part for part in ("mlp.hook_post", "hook_mlp_out")]
        last = next((name for name in hidden if name in self.shapes), None)
        return last is not None and (
            self.points[hook] is self.points[last] or self._follows(hook, last)
        )

    def edit_is_partial(self, hook: str) -> str:
        mixed = f"blocks.{self.n_layers - 1}.attn.hook_z"
        if not any(name.endswith("hook_attn_out") for name in self.shapes):
            return "this model carries a state from token to token, where no edit reaches"
        if self._follows(hook, mixed) and self.module.cfg.attn_only:
            return "its last attention may have worked the answer out already"
        return ""

    def attention_layers(self) -> list[attention.AttentionLayer]:
        return [attention.describe(self, layer) for layer in range(self.n_layers)]

    def twin_sources(self) -> list[TwinSource]:
        return versions.of_model(self.module).twin_sources(self.module)

    def forward(self, tokens: Tokens) -> Tensor:
        return self.module(tokens)

    @contextmanager
    def attached(self, hooks: Hooks) -> Iterator[None]:
        """Lighter than `model.hooks`, which visits every hook point, and on a bridge warns of those
        that do not fire."""
        with ExitStack() as undo:
            for name, function in self._reaching_the_stream(hooks):
                point = self.points[name]
                point.add_hook(lambda values, hook, function=function: function(values))
                undo.callback(_detach, point, point.fwd_hooks[-1])
            yield

    @property
    def has_users_hooks(self) -> bool:
        return any(point.fwd_hooks for point in self.points.values())

    def stream_goes_round(self, hook: str) -> bool:
        """A stock bridge's `hook_resid_mid` is only the MLP's input."""
        block, _, stage = hook.rpartition(".")
        inputs = [self.points.get(f"{block}.{part}.hook_in") for part in ("ln2", "mlp")]
        return stage == "hook_resid_mid" and self.points[hook] in inputs

    def _reaching_the_stream(self, hooks: Hooks) -> Hooks:
        """Where the stream goes round a hook, an edit there is added to it at the block's end."""
        carriers: list[Hook] = []
        others: list[Hook] = []
        for name, function in hooks:
            if self.stream_goes_round(name):
                changes: list[Tensor] = []
                others.append((name, partial(_noting_change, function, changes)))
                carriers.append((name.replace("_mid", "_post"), partial(_adding_change, changes)))
            else:
                others.append((name, function))
        return [*carriers, *others]

    @cached_property
    def _normalises_stream(self) -> bool:
        names = [f"blocks.0.hook_{part}" for part in ("resid_pre", "attn_out", "mlp_out")]
        names = [name for name in (*names, "blocks.0.hook_resid_post") if name in self.shapes]
        if "blocks.0.hook_attn_out" not in names:
            return False
        *added, after = self.capture(self.trial, names)
        return not agree(after, sum(added[1:], added[0]))

    def _follows(self, hook: str, other: str) -> bool:
        order = list(self.shapes)
        return hook in order and other in order and order.index(hook) > order.index(other)


def check_one_function_edits(backend: Backend, hook: str) -> None:
    """A user attaches a single function, and so cannot carry an edit round as `attached` does."""
    if isinstance(backend, TransformerBackend) and backend.stream_goes_round(hook):
        raise InputError(
            f"on this model {hook} is only the MLP's input, so one hook there cannot edit the "
            f"stream; edit {hook.replace('resid_mid', 'attn_out')}"
        )


def _detach(point: Any, handle: Any) -> None:
    handle.hook.remove()
    point.fwd_hooks[:] = [other for other in point.fwd_hooks if other is not handle]


def _noting_change(
    function: Callable[[Activations], Activations | None], changes: list[Tensor], values: Tensor
) -> Tensor | None:
    edited = function(values)
    if edited is not None:
        changes.append(edited - values)
    return edited


def _adding_change(changes: list[Tensor], stream: Tensor) -> Tensor | None:
    return stream + changes.pop() if changes else None
