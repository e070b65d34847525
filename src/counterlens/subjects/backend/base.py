"""The interface that every kind of model is run through."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from counterlens.exceptions import InputError, suggest
from counterlens.subjects.backend.twins import TwinSource

if TYPE_CHECKING:
    from counterlens.subjects.backend.attention import AttentionLayer

Tokens = Int[Tensor, "batch token"]
Activations = Float[Tensor, "batch token ..."]
# A function at a hook gives new activations, or None to leave them alone.
Hook = tuple[str, Callable[[Activations], Activations | None]]
Hooks = Sequence[Hook]
Shape = tuple[int, ...]


class _Seen(Exception):
    """Ends a forward pass once the last hook wanted has been seen."""


class Backend(ABC):
    """A model as a function of token ids, with named places to watch and edit.

    Call `survey` once before the rest: it finds out, by running the model, which hooks give a
    vector for each token and whether a token can see later ones.
    """

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.name = type(module).__name__
        self.n_tokens: int | None = None
        self.context: int | None = None
        self.bos: int | None = None
        self.padding: int | None = None
        self.shapes: dict[str, Shape] = {}
        """After [batch, token], for each usable hook, in running order."""
        self.logits_shape: Shape = ()
        """After [batch], with a token axis of 1 where there is one."""
        self.causal = False
        self.trial: Tokens = torch.empty(0, 0, dtype=torch.long)
        """A few short strings, for finding things out by running the model."""

    @property
    def tokenizer(self) -> Any:
        return None

    @property
    def device(self) -> torch.device:
        return next(self.module.parameters(), torch.empty(0)).device

    @property
    def logits_by_token(self) -> bool:
        return len(self.logits_shape) == 2

    @abstractmethod
    def hook_names(self) -> list[str]:
        """Every place where a hook can be attached, usable or not."""

    @abstractmethod
    def default_hooks(self) -> list[str]: ...

    @abstractmethod
    def attached(self, hooks: Hooks) -> AbstractContextManager[None]:
        """Our hooks, after any of the user's. They are gone afterwards, even after an error."""

    @abstractmethod
    def forward(self, tokens: Tokens) -> Float[Tensor, "batch ... logit"]: ...

    @abstractmethod
    def twin_sources(self) -> list[TwinSource]:
        """Each way in which the model may have been initialised; an InputError if none is known."""

    def longest_run(self) -> int | None:
        """The most tokens that the model takes; None if no limit is known."""
        return self.context

    def default_edited_hooks(self) -> list[str]:
        return self.default_hooks()

    def answer_is_computed(self, hook: str) -> bool:
        """Whether only the reading out follows, so that an edit here just moves an answer."""
        return False

    def edit_is_partial(self, hook: str) -> str:
        """Why an edit here could fail though the model uses its counter; empty if it could not."""
        return ""

    def why_not_editable(self, hook: str) -> str:
        """Empty if an edit that changes nothing does change nothing, as it should."""
        with suppress(RuntimeError, ValueError):
            if agree(self.run(self.trial), self.run(self.trial, [(hook, torch.clone)])):
                return ""
        return "The model breaks when this hook's activations are replaced; edit another."

    def attention_layers(self) -> list["AttentionLayer"]:
        raise InputError(
            "it is read by its submodules, and only TransformerLens's hooks show a model's heads"
        )

    def run(self, tokens: Tokens, hooks: Hooks = ()) -> Float[Tensor, "batch ... logit"]:
        with self.attached(hooks):
            return self.forward(tokens)

    def watch(self, tokens: Tokens, hooks: Hooks) -> None:
        """Run only as far as the last of `hooks`, which are in running order."""

        def stop(_: Activations) -> None:
            raise _Seen

        with suppress(_Seen):
            self.run(tokens, [*hooks, (hooks[-1][0], stop)])

    def capture(self, tokens: Tokens, names: Sequence[str]) -> list[Activations]:
        seen: dict[str, Activations] = {}
        self.watch(tokens, [(name, partial(_keep, seen, name)) for name in names])
        return [seen[name] for name in names]

    def resolve_hooks(self, patterns: Sequence[str]) -> list[str]:
        """The usable hooks that these names or patterns stand for, in running order."""
        found: set[str] = set()
        for pattern in patterns:
            named = [name for name in self.hook_names() if fnmatchcase(name, pattern)]
            if not named:
                raise InputError(f"it has no hook {pattern!r}; {suggest(pattern, self.shapes)}")
            if self.shapes.keys().isdisjoint(named):
                raise InputError(
                    f"the hook {pattern!r} does not give one vector a position, once a run: it is "
                    "never reached, runs several times, or holds something else, such as "
                    f"attention patterns; {suggest(pattern, self.shapes)}"
                )
            found.update(named)
        return [name for name in self.shapes if name in found]

    def batches(
        self, lengths: Int[np.ndarray, " string"], *, logits: bool
    ) -> Iterator[Int[np.ndarray, " batch"]]:
        """Strings to run together, by their lengths in tokens.

        A causal model cannot see what fills a string out on the right, so like lengths share a
        batch. Any other model gets one length at a time and needs no mask, as does one that pools
        a whole string into its logits.
        """
        may_fill = self.causal and (self.logits_by_token or not logits)
        width = max(int(np.prod(self.shapes[hook])) for hook in self.default_hooks())
        widest = max(4 * width, self.logits_shape[-1] // 8 if logits else 0)
        elements = 2**20 if self.device.type == "cpu" else 2**25  # to stay in the cache
        order = np.argsort(lengths, kind="stable")
        ascending = lengths[order]
        start = 0
        while start < len(order):
            shortest = int(ascending[start])
            longest = shortest + max(shortest // 8, 4) if may_fill else shortest
            size = max(max(elements // max(widest, 4 * longest), 1024) // longest, 1)
            end = min(start + size, int(np.searchsorted(ascending, longest, side="right")))
            yield order[start:end]
            start = end

    def survey(self, short: Tokens, long: Tokens) -> None:
        """Both hold different strings, and differ from each other in both of their sizes."""
        self.trial = long
        (few, few_logits), (many, logits) = self._everything(short), self._everything(long)
        self.shapes = {
            name: tuple(values.shape[2:])
            for name, values in many.items()
            if values.shape[:2] == long.shape
            and name in few
            and few[name].shape == (*short.shape, *values.shape[2:])
        }
        shapes, n_logits = (few_logits.shape, logits.shape), logits.shape[-1:]
        if shapes == (short.shape + n_logits, long.shape + n_logits):
            self.logits_shape = (1, *n_logits)
        elif shapes == (short.shape[:1] + n_logits, long.shape[:1] + n_logits):
            self.logits_shape = (*n_logits,)
        else:
            raise InputError(
                f"for {len(long)} strings of {long.shape[1]} tokens it gives logits of shape "
                f"{list(logits.shape)}; wrap it in a module that gives [batch, pos, out], or "
                "[batch, out] for one answer a string"
            )
        self.causal = self._is_causal(long, many, logits if self.logits_by_token else None)

    def _is_causal(self, tokens: Tokens, seen: dict[str, Tensor], logits: Tensor | None) -> bool:
        """Whether the first half stays as it was with another second half, and with none."""
        half = tokens.shape[1] // 2
        mixed = torch.cat([tokens[:, :half], tokens[:, half:].roll(1, 0)], dim=1)
        for other, tolerance in ((mixed, 1e-5), (tokens[:, :half], None)):
            changed, changed_logits = self._everything(other)
            pairs = [(seen[hook], changed[hook]) for hook in self.shapes if hook in changed]
            pairs += [] if logits is None else [(logits, changed_logits)]
            if not all(agree(one[:, :half], two[:, :half], tolerance) for one, two in pairs):
                return False
        return True

    def _everything(self, tokens: Tokens) -> tuple[dict[str, Tensor], Tensor]:
        """What each hook that is reached just once holds, and the logits."""
        calls: dict[str, list[Tensor]] = {}

        def note(name: str, values: Any) -> None:
            if isinstance(values, Tensor) and values.is_floating_point():
                calls.setdefault(name, []).append(values.clone())

        logits = self.run(tokens, [(name, partial(note, name)) for name in self.hook_names()])
        return {name: seen[0] for name, seen in calls.items() if len(seen) == 1}, logits


def agree(one: Tensor, other: Tensor, tolerance: float | None = None) -> bool:
    """Equal within a share of the largest value: by default, what rounding can explain."""
    if tolerance is None:
        tolerance = max(1e-3, 8 * torch.finfo(one.dtype).eps)
    one, other = one.nan_to_num(0, 0, 0), other.nan_to_num(0, 0, 0)
    return one.shape == other.shape and bool(
        (one - other).abs().max() <= tolerance * one.abs().max()
    )


def _keep(seen: dict[str, Activations], name: str, values: Activations) -> None:
    seen[name] = values.clone()  # what runs next may change it in place
