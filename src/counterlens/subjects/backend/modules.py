"""Any torch module, watched at the outputs of its submodules."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from counterlens.exceptions import InputError
from counterlens.subjects.backend import twins
from counterlens.subjects.backend.base import Backend, Hooks, Tokens, agree

_LOGITS = ""  # the name of the whole module among its submodules
_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)
_CANNOT_RUN = (RuntimeError, AssertionError, IndexError, ValueError)
_TRIAL_LENGTHS = (128, 513)


class ModuleBackend(Backend):
    """torch's own layers put the sequence first by default, so the order of the axes is found out
    by trial, for the ids and for each output. Hooks and callers always see the batch first."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        self._submodules = dict(module.named_modules())
        self._takes_sequence_first = False
        self._gives_sequence_first: set[str] = set()
        self._lacks_logit_axis = False
        self._default_hooks: list[str] = []

    def hook_names(self) -> list[str]:
        return [name for name in self._submodules if name != _LOGITS]

    def default_hooks(self) -> list[str]:
        return self._default_hooks

    def longest_run(self) -> int | None:
        """A plain module does not say how many positions it has, so it is tried on more."""
        if self.context is not None:
            return self.context
        fits = self.trial.shape[1]
        for length in _TRIAL_LENGTHS:
            if self._fails_on(length):
                return fits + bisect_left(range(fits + 1, length), True, key=self._fails_on)
            fits = length
        return None

    def edit_is_partial(self, hook: str) -> str:
        recurrent = (nn.RNNBase, nn.RNNCellBase)
        if any(isinstance(module, recurrent) for module in self.module.modules()):
            return (
                "a recurrent layer carries its state on inside itself, where no edit reaches; "
                "an LSTM can count in its cell state while its output shows only the answer"
            )
        return ""

    def twin_sources(self) -> list[twins.TwinSource]:
        build = partial(twins.reinitialised, self.module, lambda _: None)
        return twins.sources(self.module, {"torch's initialisation": build})

    @contextmanager
    def attached(self, hooks: Hooks) -> Iterator[None]:
        with ExitStack() as handles:
            for name, function in hooks:
                hook = partial(self._call_hook, name, function)
                handles.enter_context(self._submodules[name].register_forward_hook(hook))
            yield

    def forward(self, tokens: Tokens) -> Tensor:
        with self._own_default_dtype():
            returned = self.module(tokens.T.contiguous() if self._takes_sequence_first else tokens)
        logits = _logits_in(returned)
        logits = logits.transpose(0, 1) if _LOGITS in self._gives_sequence_first else logits
        return logits[..., None] if self._lacks_logit_axis else logits

    def survey(self, short: Tokens, long: Tokens) -> None:
        with self._checked_embeddings():
            self._find_axes(short, long)
        super().survey(short, long)
        self._default_hooks = self._usual_hooks()

    def _find_axes(self, short: Tokens, long: Tokens) -> None:
        failure: Exception = InputError(
            "its output for one string is random, or depends on the other strings of the batch, "
            "whether it is given ids as [batch, pos] or as [pos, batch]; wrap it in a module that "
            "takes [batch, pos] and treats each string alone"
        )
        for sequence_first in (False, True):
            self._takes_sequence_first = sequence_first
            try:
                self._find_output_axes(short, long)
                if self._keeps_strings_apart(long):
                    return
            except InputError:
                raise
            except _CANNOT_RUN as error:
                failure = failure if sequence_first else error
        raise failure

    def _find_output_axes(self, short: Tokens, long: Tokens) -> None:
        self._gives_sequence_first, self._lacks_logit_axis = set(), False
        few, many = self._outputs(short), self._outputs(long)
        self._gives_sequence_first = {
            name
            for name in many.keys() & few.keys()
            if (few[name].shape[:2], many[name].shape[:2]) == (short.T.shape, long.T.shape)
        }
        # A single logit is often squeezed. The last axis then changes with the strings.
        one, other = few[_LOGITS], many[_LOGITS]
        self._lacks_logit_axis = one.ndim <= 2 and one.shape[-1] != other.shape[-1]

    def _keeps_strings_apart(self, tokens: Tokens) -> bool:
        """Whether the middle string gives the same between two copies of itself."""
        seen, changed = self._outputs(tokens), self._outputs(tokens[[1, 1, 1]])
        return all(
            agree(values[1], changed[name][1], 1e-5)
            for name, values in seen.items()
            if name in changed
            and (values.shape[:2] == tokens.shape or (name == _LOGITS and len(values) == 3))
        )

    def _usual_hooks(self) -> list[str]:
        """The model's hook points if it has any, or else its parts and layers; less those that
        only hand on the output of one inside them, or are the answer already."""
        seen = self._outputs(self.trial)
        usable = [name for name in self.shapes if not _is_answer(seen[name], seen[_LOGITS])]
        points = [name for name in usable if type(self._submodules[name]).__name__ == "HookPoint"]
        distinct: list[str] = []
        for name in points or list(filter(self._is_part, usable)) or usable or self.shapes:
            inner = (seen[other] for other in distinct if other.startswith(f"{name}."))
            if not any(values.to(seen[name].device).equal(seen[name]) for values in inner):
                distinct.append(name)
        if not distinct:
            raise InputError(
                "none of its submodules gives a tensor [batch, pos, ...] once a run; pass the "
                "activations to be probed through an nn.Identity that is a submodule"
            )
        return distinct

    def _is_part(self, name: str) -> bool:
        """Whether it is a layer in a list, or has only containers between it and the model."""
        parent = name.rpartition(".")[0]
        if parent == _LOGITS or isinstance(self._submodules[parent], nn.ModuleList):
            return True
        return isinstance(self._submodules[parent], _CONTAINERS) and self._is_part(parent)

    def _fails_on(self, length: int) -> bool:
        repeats = -(-length // self.trial.shape[1])
        try:
            with self._checked_embeddings():
                logits = self.run(self.trial[:1].repeat(1, repeats)[:, :length])
        except _CANNOT_RUN:
            return True
        return self.logits_by_token and logits.shape[1] != length  # it cuts long input short

    @contextmanager
    def _checked_embeddings(self) -> Iterator[None]:
        """On a GPU, an index beyond a table would leave the whole process unusable."""

        def check(table: Any, inputs: tuple[Tensor, ...]) -> None:
            if inputs and (largest := int(inputs[0].max())) >= table.num_embeddings:
                raise IndexError(f"an embedding has {table.num_embeddings} rows, and no {largest}")

        with ExitStack() as handles:
            for module in self._submodules.values():
                if type(module) is nn.Embedding:
                    handles.enter_context(module.register_forward_pre_hook(check))
            yield

    @contextmanager
    def _own_default_dtype(self) -> Iterator[None]:
        """A model built under a float64 default expects its masks and states to be made in it."""
        with ExitStack() as undo:
            if next(self.module.parameters(), torch.empty(0)).dtype == torch.float64:
                undo.callback(torch.set_default_dtype, torch.get_default_dtype())
                torch.set_default_dtype(torch.float64)
            yield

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
        if values is output:
            return edited
        items = (edited, *output[1:])
        return type(output)(*items) if hasattr(output, "_fields") else type(output)(items)


def _first(output: Any) -> Any:
    return output[0] if isinstance(output, tuple | list) and output else output


def _logits_in(returned: Any) -> Tensor:
    if isinstance(returned, Mapping):
        logits = returned.get("logits")
    else:
        logits = getattr(returned, "logits", _first(returned))
    if not (isinstance(logits, Tensor) and logits.is_floating_point() and logits.ndim):
        raise InputError(
            f"it returns a {type(returned).__name__} in which there are no logits; wrap it in a "
            "module that returns them alone, first in a tuple, or under the name 'logits'"
        )
    return logits


def _is_answer(values: Tensor, logits: Tensor) -> bool:
    """Whether the model returns these values, as they are or as probabilities."""
    if values.shape != logits.shape:
        return False
    values = values.to(logits)
    forms = (values, values.log_softmax(-1), values.softmax(-1), values.sigmoid())
    return any(form.allclose(logits) for form in forms)
