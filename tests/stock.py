"""Models that counterlens did not make, under either major version of TransformerLens."""

import socket
import warnings
from contextlib import contextmanager

import pytest
import tokenizers
import torch
import transformer_lens
import transformers
from torch import nn

VOCAB = {"(": 7, ")": 3}
PAD, BOS, END = 0, 1, 2
HAS_HOOKED_TRANSFORMER = "HookedTransformer" in transformer_lens.__all__
# Keywords that leave `examine` little to do but probe and edit.
BRIEFLY = {"rivals": (), "skip": ("heads", "geometry", "harder")}


@contextmanager
def seeded(seed=0):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def stock_model(seed=0, dtype=torch.float32, **config):
    config = {
        "n_layers": 2, "d_model": 16, "n_heads": 2, "d_head": 8, "d_mlp": 32, "n_ctx": 64,
        "d_vocab": 10, "act_fn": "relu", "normalization_type": "LN", "device": "cpu", **config,
    }  # fmt: skip
    with seeded(seed), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if HAS_HOOKED_TRANSFORMER:
            return transformer_lens.HookedTransformer({**config, "dtype": dtype})
        from transformer_lens.model_bridge import TransformerBridge

        return TransformerBridge.boot_native(config, dtype=dtype)


def plant_counter(model, hook_name, scale=1.0):
    """Overwrite coordinate 0 at a hook with the Dyck-1 depth, worked out from the embeddings."""
    opening = model.W_E[VOCAB["("]].detach()
    closing = model.W_E[VOCAB[")"]].detach()
    depth = {}

    def count(embedded, hook):
        steps = (embedded == opening).all(-1).float() - (embedded == closing).all(-1).float()
        depth["now"] = steps.cumsum(1)

    def plant(activations, hook):
        planted = activations.clone()
        planted[..., 0] = scale * depth["now"]
        return planted

    model.add_hook("hook_embed", count)
    model.add_hook(hook_name, plant)


def hook_count(model):
    return sum(len(point._forward_hooks) for point in set(model.hook_dict.values()))


def torch_hook_count(model):
    return sum(len(part._forward_hooks) + len(part._forward_pre_hooks) for part in model.modules())


_TOKENS = {"vocab_size": 10, "pad_token_id": PAD, "bos_token_id": BOS, "eos_token_id": END}
_SIZES = {"hidden_size": 16, "num_hidden_layers": 2}
_ATTENTION = {"num_attention_heads": 2, "max_position_embeddings": 64}
_LLAMA = {**_ATTENTION, "intermediate_size": 32, "num_key_value_heads": 1}
_FAMILIES = {
    "gpt2": _ATTENTION,
    "gpt_neox": {**_ATTENTION, "intermediate_size": 32},
    "gptj": {**_ATTENTION, "rotary_dim": 4},
    "llama": _LLAMA,
    "gemma2": {**_LLAMA, "head_dim": 8},
    "olmo2": _LLAMA,
    "opt": {**_ATTENTION, "ffn_dim": 32, "word_embed_proj_dim": 8, "do_layer_norm_before": False},
    "mamba": {"state_size": 4},
    "bert": {**_ATTENTION, "intermediate_size": 32},
}


def hugging_face_model(family="gpt2", kind="CausalLM", noise=0.1, **changes):
    """With some noise on every weight, so that no norm or bias is a special case."""
    settings = _TOKENS | _SIZES | _FAMILIES[family] | changes
    config = transformers.AutoConfig.for_model(family, **settings)
    with seeded(), torch.no_grad():
        model = getattr(transformers, f"AutoModelFor{kind}").from_config(config)
        for weight in model.parameters():
            weight += noise * torch.randn_like(weight)
    return model.eval()


def byte_tokenizer(documents, size=300):
    """As GPT-2's: it merges brackets with each other, and cuts rare characters into bytes."""
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(documents, size, show_progress=False, special_tokens=["<s>"])
    trained = tokenizers.Tokenizer.from_str(tokenizer.to_str())
    return transformers.PreTrainedTokenizerFast(tokenizer_object=trained, bos_token="<s>")


def forbid_network(monkeypatch):
    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("the network was used"))


def ids_of(string, prefix=(), suffix=()):
    return torch.tensor([[*prefix, *map(VOCAB.get, string), *suffix]])


class Counting(nn.Module):
    """Exact on Dyck-1, without training. `stream` holds the depth and the lowest depth so far,
    beside features of the token. `answer` makes the logits from those two."""

    def __init__(self, answer):
        super().__init__()
        with seeded():
            self.embed = nn.Embedding(10, 4)
        self.stream, self.answer = nn.Identity(), answer

    def forward(self, ids):
        depth = ((ids == VOCAB["("]).float() - (ids == VOCAB[")"]).float()).cumsum(1)
        counts = torch.stack([depth, depth.cummin(1).values], dim=-1)
        stream = self.stream(torch.cat([counts, self.embed(ids)], dim=-1))
        return self.answer(stream[..., 0], stream[..., 1])


def next_token_logits(depth, _lowest):
    """Those of a language model. Every logit is below 0, which the softmax does not mind."""
    logits = torch.full((*depth.shape, 10), -30.0, device=depth.device)
    logits[..., VOCAB["("]] = -10
    logits[..., VOCAB[")"]] = torch.where(depth > 0.5, -10, -30)
    logits[..., END] = torch.where(depth > 0.5, -30, -9)
    return logits


def membership_logit(depth, lowest):
    return torch.where((depth.abs() < 0.5) & (lowest > -0.5), 5.0, -5.0)


def train_in_a_plain_loop(model, strings, steps, rate=3e-3):
    """Next-token cross-entropy, with BOS, end and padding tokens."""
    rows = [ids_of(string, [BOS], [END])[0] for string in strings]
    ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD)
    optimiser = torch.optim.AdamW(model.parameters(), rate)
    with seeded():
        for _ in range(steps):
            batch = ids[torch.randint(len(ids), (32,))]
            logits = model(batch[:, :-1])
            logits = getattr(logits, "logits", logits)
            optimiser.zero_grad()
            nn.functional.cross_entropy(logits.mT, batch[:, 1:], ignore_index=PAD).backward()
            optimiser.step()
    return model
