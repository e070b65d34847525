"""Hugging Face models: under the usual hook names if they are causal language models."""

import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import nn

from counterlens.exceptions import InputError
from counterlens.subjects.backend import twins
from counterlens.subjects.backend.base import Backend, agree
from counterlens.subjects.backend.modules import ModuleBackend
from counterlens.subjects.backend.transformer import TransformerBackend

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.json", "tokenizer.model")


class _HuggingFace(Backend):
    """What the model's config and folder say about it."""

    original: Any

    def _read_config(self, model: Any) -> None:
        self.original, config = model, model.config
        self.name = Path(model.name_or_path).name or type(model).__name__
        self.n_tokens = getattr(config, "vocab_size", None)
        self.context = getattr(config, "max_position_embeddings", None)
        self.bos = getattr(config, "bos_token_id", None)
        fillers = (getattr(config, f"{name}_token_id", None) for name in ("pad", "eos"))
        self.padding = next((token for token in fillers if isinstance(token, int)), None)

    @cached_property
    def tokenizer(self) -> Any:
        """The one that came with the weights. A model made from a config has none."""
        from transformers import AutoTokenizer

        name = self.original.name_or_path
        # Given a folder without these files, AutoTokenizer would make an empty tokenizer.
        files = [Path(name, file) for file in _TOKENIZER_FILES]
        if not name or (Path(name).is_dir() and not any(map(Path.exists, files))):
            return None
        try:
            return AutoTokenizer.from_pretrained(name)
        except (OSError, ValueError):
            return None

    def twin_sources(self) -> list[twins.TwinSource]:
        return twins.sources(self.original, {"Hugging Face's initialisation": self._from_config})

    def _from_config(self) -> nn.Module:
        model = self.original
        try:
            twin = type(model)(copy.deepcopy(model.config)).to(model.dtype)
        except TypeError as error:
            raise twins.no_twin(f"its config alone does not build it ({error})") from error
        if _anatomy(twin) != _anatomy(model):
            raise twins.no_twin("its modules differ from those that its config describes")
        return twin


class Bridged(_HuggingFace, TransformerBackend):
    def __init__(self, model: Any, bridge: Any) -> None:
        super().__init__(bridge)
        self._read_config(model)
        if not bridge.cfg.default_prepend_bos:
            self.bos = None


class Unbridged(_HuggingFace, ModuleBackend):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._read_config(model)


def bridged(model: Any) -> Backend:
    """Through TransformerLens's bridge if that computes the same logits, or else by submodules."""
    from transformer_lens.model_bridge.sources import build_bridge_from_module
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    architecture = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(model.config.model_type)
    if architecture not in (base.__name__ for base in type(model).__mro__):
        return Unbridged(model)
    # The bridge replaces submodules in place, so it gets a copy that shares only the tensors.
    shared = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    tokens = torch.arange(1, 7, device=model.device).view(2, 3) % model.config.vocab_size
    try:
        with twins.own_random_stream(0):
            shell = copy.deepcopy(model, shared)
            shell.set_attn_implementation("eager")  # no other gives its patterns
            bridge = build_bridge_from_module(shell, architecture, hf_config=shell.config).eval()
        faithful = agree(model(tokens).logits, bridge(tokens))
    except Exception:  # an adapter that does not fit this model can fail in any way
        faithful = False
    return Bridged(model, bridge) if faithful else Unbridged(model)


def load_pretrained(name: str) -> Any:
    """A language model or a classifier from a folder, or by name from the hub or its cache."""
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification
    from transformers.utils import logging

    shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        saved_as = AutoConfig.from_pretrained(name, trust_remote_code=False).architectures or ()
        classifies = any(kind.endswith("ForSequenceClassification") for kind in saved_as)
        loader = AutoModelForSequenceClassification if classifies else AutoModelForCausalLM
        with twins.own_random_stream(0):
            model, loading = loader.from_pretrained(
                name, dtype=torch.float32, output_loading_info=True
            )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot load the Hugging Face model {name!r}: {cause}") from None
    finally:
        if shown:
            logging.enable_progress_bar()
    if missing := sorted(loading["missing_keys"]):
        raise InputError(
            f"{name!r} lacks the weight {missing[0]!r} of a {type(model).__name__}, which would be "
            "left random; load it with its own class, and pass the model in a Subject"
        )
    return model


def _anatomy(model: nn.Module) -> dict[str, Any]:
    kinds = {name: type(module) for name, module in model.named_modules()}
    return kinds | {name: weight.shape for name, weight in model.named_parameters()}
