"""Hugging Face causal language models, under the usual hook names."""

import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from counterlens.exceptions import InputError
from counterlens.subjects.backend.base import Backend, agree
from counterlens.subjects.backend.modules import ModuleBackend, hugging_face_twins
from counterlens.subjects.backend.transformer import TransformerBackend
from counterlens.subjects.backend.twins import TwinSource, own_random_stream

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

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        name = self.original.name_or_path
        # Given a folder without these files, AutoTokenizer would make an empty tokenizer.
        folder_has_none = Path(name).is_dir() and not any(
            (Path(name) / file).exists() for file in _TOKENIZER_FILES
        )
        try:
            return None if folder_has_none else AutoTokenizer.from_pretrained(name)
        except (OSError, ValueError):
            return None

    def twin_sources(self) -> list[TwinSource]:
        return hugging_face_twins(self.original)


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
        with own_random_stream(0):
            shell = copy.deepcopy(model, shared)
            bridge = build_bridge_from_module(shell, architecture, hf_config=shell.config).eval()
        faithful = agree(model(tokens).logits, bridge(tokens))
    except (ValueError, RuntimeError, AttributeError):  # it has no adapter that fits this model
        faithful = False
    return Bridged(model, bridge) if faithful else Unbridged(model)


def load_pretrained(name: str) -> Any:
    """A causal language model from a folder, or by name from the hub or its local cache."""
    from transformers import AutoModelForCausalLM
    from transformers.utils import logging

    shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        with own_random_stream(0):
            model, loading = AutoModelForCausalLM.from_pretrained(
                name, dtype=torch.float32, output_loading_info=True
            )
    except (OSError, ValueError) as error:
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
