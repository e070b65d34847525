"""Any torch module, watched at the outputs of its submodules."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from counterlens.exceptions import InputError
from counterlens.subjects.backend import twins
from counterlens.subjects.backend.base import Backend, Hooks, Tokens, agree

_LOGITS = ""  # the name of the whole module among its submodules


class ModuleBackend(Backend):
    """torch's own layers put the sequence first by default, so the order of the axes is found out
    by trial, for the ids and for each output. Hooks and callers always see the batch first."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        self._submodules = dict(module.named_modules())
        self._takes_sequence_first = False
        self._gives_sequence_first: set[str] = set()
        self._at_logits: set[str] = set()

    def hook_names(self) -> list[str]:
        return [name for name in self._submodules if name != _LOGITS]

    def default_hooks(self) -> list[str]:
        """The model's hook points if it has any; or else its parts, and the layers in its lists."""
        usable = [name for name in self.shapes if name not in self._at_logits]
        points = [name for name in usable if type(self._submodules[name]).__name__ == "HookPoint"]
        parts = [
            name
            for name in usable
            if "." not in name or isinstance(self._parent(name), nn.ModuleList)
        ]
        if found := points or parts or list(self.shapes):
            return found
        raise InputError(
            "none of its submodules gives a tensor [batch, pos, ...] once a run; pass the "
            "activations to be probed through an nn.Identity that is a submodule"
        )

    def edit_is_partial(self, hook: str) -> str:
        if any(isinstance(module, nn.RNNBase) for module in self.module.modules()):
            return (
                "a recurrent layer carries its state on inside itself, where no edit reaches; "
                "an LSTM can count in its cell state while its output shows only the answer"
            )
        return ""

    def twin_sources(self) -> list[twins.TwinSource]:
        if hasattr(self.module, "from_pretrained"):
            return hugging_face_twins(self.module)
        build = partial(twins.reinitialised, self.module, lambda _: None)
        source = twins.fresh_source("torch's initialisation", self.module, build)
        source.make(0)  # a weight that nothing initialises is refused now, before any long work
        return [source, twins.at_own_scale(self.module, source)]

    @contextmanager
    def attached(self, hooks: Hooks) -> Iterator[None]:
        with ExitStack() as handles:
            for name, function in hooks:
                hook = partial(self._call_hook, name, function)
                handles.enter_context(self._submodules[name].register_forward_hook(hook))
            yield

    def forward(self, tokens: Tokens) -> Tensor:
        returned = self.module(tokens.T.contiguous() if self._takes_sequence_first else tokens)
        logits = returned["logits"] if isinstance(returned, Mapping) else _first(returned)
        if not isinstance(logits, Tensor):
            raise InputError(f"it returns a {type(logits).__name__}, and not a tensor of logits")
        return logits.transpose(0, 1) if _LOGITS in self._gives_sequence_first else logits

    def survey(self, short: Tokens, long: Tokens) -> None:
        failure: Exception = InputError(
            "its output for one string depends on the other strings of the batch, whether it is "
            "given ids as [batch, pos] or as [pos, batch]; wrap it in a module that takes "
            "[batch, pos] and treats each string alone"
        )
        for self._takes_sequence_first in (False, True):
            try:
                if self._keeps_strings_apart(short, long):
                    return super().survey(short, long)
            except (RuntimeError, AssertionError, IndexError) as error:
                failure = error if not self._takes_sequence_first else failure
        raise failure

    def _keeps_strings_apart(self, short: Tokens, long: Tokens) -> bool:
        self._gives_sequence_first = set()
        few, many = self._outputs(short), self._outputs(long)
        self._gives_sequence_first = {
            name
            for name, values in many.items()
            if values.shape[:2] == long.T.shape and few.get(name, long).shape[:2] == short.T.shape
        }
        seen = self._outputs(long)
        self._at_logits = {
            name
            for name, values in seen.items()
            if values.shape == seen[_LOGITS].shape and values.equal(seen[_LOGITS])
        }
        # The middle string stays, between two others.
        changed = self._outputs(long.flip(0))
        return all(
            agree(values[1], changed[name][1], 1e-5)
            for name, values in seen.items()
            if values.shape[:2] == long.shape or (name == _LOGITS and len(values) == len(long))
        )

    def _outputs(self, tokens: Tokens) -> dict[str, Tensor]:
        seen, logits = self._everything(tokens)
        return seen | {_LOGITS: logits}

    def _call_hook(
        self, name: str, function: Callable[..., Any], _module: Any, _inputs: Any, output: Any
    ) -> Any:
        turned = name in self._gives_sequence_first
        values = _first(output)
        edited = function(values.transpose(0, 1) if turned else values)
        if edited is None:
            return None
        edited = edited.transpose(0, 1).contiguous() if turned else edited
        return (edited, *output[1:]) if isinstance(output, tuple) else edited

    def _parent(self, name: str) -> nn.Module:
        return self._submodules[name.rpartition(".")[0]]


def hugging_face_twins(model: Any) -> list[twins.TwinSource]:
    def build() -> nn.Module:
        return type(model)(copy.deepcopy(model.config)).to(model.dtype)

    source = twins.fresh_source("Hugging Face's initialisation", model, build)
    return [source, twins.at_own_scale(model, source)]


def _first(output: Any) -> Any:
    return output[0] if isinstance(output, tuple) and output else output
