"""Models that counterlens did not make, and a plain loop to train them in."""

import warnings

import torch
from torch import nn

CONTEXT = 64


def transformer_lens(tokens, width, layers):
    import transformer_lens

    config = {"n_layers": layers, "d_model": width, "n_heads": 2, "d_head": width // 2}
    config |= {"d_mlp": 2 * width, "n_ctx": CONTEXT, "d_vocab": tokens, "act_fn": "gelu"}
    config |= {"normalization_type": "LN", "device": "cpu"}
    if "HookedTransformer" not in transformer_lens.__all__:
        return transformer_lens.model_bridge.TransformerBridge.boot_native(config)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return transformer_lens.HookedTransformer(config)


def gpt2(tokens, width, layers):
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"n_embd": width, "n_layer": layers, "n_head": 2, "n_positions": CONTEXT}
    plain = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    ids = {"vocab_size": tokens, "bos_token_id": tokens - 1, "eos_token_id": tokens - 2}
    return GPT2LMHeadModel(GPT2Config(**sizes, **plain, **ids))


def llama(tokens, width, layers):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": layers}
    ids = {"vocab_size": tokens, "bos_token_id": tokens - 1, "eos_token_id": tokens - 2}
    return LlamaForCausalLM(LlamaConfig(**sizes, **ids, num_attention_heads=2))


class Lstm(nn.Module):
    def __init__(self, tokens, width, layers):
        super().__init__()
        self.embed = nn.Embedding(tokens, width)
        self.lstm = nn.LSTM(width, width, layers, batch_first=True)
        self.head = nn.Linear(width, tokens)

    def forward(self, ids):
        return self.head(self.lstm(self.embed(ids))[0])


class OwnBlock(nn.Module):
    """With a norm that torch does not know how to initialise."""

    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))
        self.attention = nn.MultiheadAttention(width, 2, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, stream):
        normed = self.gain * stream / stream.square().mean(-1, keepdim=True).sqrt()
        later = torch.ones(stream.shape[1], stream.shape[1], dtype=torch.bool).triu(1)
        stream = stream + self.attention(normed, normed, normed, attn_mask=later)[0]
        return stream + self.mlp(stream)


class OwnTransformer(nn.Module):
    def __init__(self, tokens, width, layers):
        super().__init__()
        self.embed, self.place = nn.Embedding(tokens, width), nn.Embedding(CONTEXT, width)
        self.blocks = nn.ModuleList(OwnBlock(width) for _ in range(layers))
        self.head = nn.Linear(width, tokens)

    def forward(self, ids):
        stream = self.embed(ids) + self.place(torch.arange(ids.shape[1]))
        for block in self.blocks:
            stream = block(stream)
        return self.head(stream)


def rescaled(build, spread):
    """With every matrix drawn anew, as no library would by default."""

    def make(tokens, width, layers):
        model = build(tokens, width, layers)
        for weight in model.parameters():
            if weight.ndim > 1:
                nn.init.normal_(weight, std=spread)
        return model

    return make


def train_in_a_loop(model, language, strings, wanted, steps):
    """Cross-entropy on `wanted(ids)`. Ids are the alphabet, then the end token, then the BOS."""
    end, bos = len(language.alphabet), len(language.alphabet) + 1
    rows = [torch.tensor([bos, *map(language.alphabet.index, text), end]) for text in strings]
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps)
    for _ in range(steps):
        batch = [rows[index] for index in torch.randint(len(rows), (32,))]
        ids = nn.utils.rnn.pad_sequence(batch, batch_first=True, padding_value=end)
        labels = nn.utils.rnn.pad_sequence(
            list(map(wanted, batch)), batch_first=True, padding_value=-100
        )
        logits = model(ids)
        loss = nn.functional.cross_entropy(getattr(logits, "logits", logits).mT, labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return model


def next_token(ids):
    return torch.cat([ids[1:], torch.tensor([-100])])


def token_before(ids):
    """A task that needs attention, and no counter."""
    return torch.cat([torch.tensor([-100]), ids[:-1]])
