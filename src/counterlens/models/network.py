"""The transformer as bare tensors: the hooked model's function, without the cost of its hooks."""

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from counterlens.models.architecture import sinusoids
from counterlens.subjects.card import Architecture, Weights

# How each attention parameter's axes are merged for a single matrix product.
_MERGED = {
    **dict.fromkeys(["W_Q", "W_K", "W_V"], ("head width d", "width (head d)")),
    **dict.fromkeys(["b_Q", "b_K", "b_V"], ("head d", "(head d)")),
    "W_O": ("head d width", "(head d) width"),
}


def leaf(name: str) -> str:
    """`W_Q`, of `blocks.0.attn.W_Q`."""
    return name.rpartition(".")[2]


class Network:
    """Parameters go by HookedTransformer's names, with every matrix as [input, output]."""

    def __init__(self, architecture: Architecture, weights: Weights, device: torch.device) -> None:
        self.architecture = architecture
        self.device = device
        self.tensors: dict[str, Tensor] = {}
        for name, tensor in weights.items():
            if axes := _MERGED.get(leaf(name)):
                tensor = rearrange(tensor, f"{axes[0]} -> {axes[1]}")
            self.tensors[name] = tensor.to(device, copy=True).contiguous()
        frozen = set() if architecture.positions == "learned" else {"pos_embed.W_pos"}
        self.parameters = {
            name: tensor.requires_grad_()
            for name, tensor in self.tensors.items()
            if name not in frozen
        }
        if architecture.positions == "rotary":
            waves = sinusoids(architecture.context, architecture.head_width).to(device)
            self._turns = torch.complex(waves[:, 1::2], waves[:, 0::2])

    def weights(self) -> Weights:
        """A copy on the CPU, in HookedTransformer's shapes."""
        weights = {}
        for name, tensor in self.tensors.items():
            if axes := _MERGED.get(leaf(name)):
                tensor = rearrange(tensor, f"{axes[1]} -> {axes[0]}", head=self.architecture.heads)
            weights[name] = tensor.detach().to("cpu", copy=True).contiguous()
        return weights

    def __call__(self, tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch pos output"]:
        batch, length = tokens.shape
        norm = self.architecture.norm
        stream = functional.embedding(tokens, self.tensors["embed.W_E"])
        if self.architecture.positions in ("sinusoidal", "learned"):
            stream = stream + self.tensors["pos_embed.W_pos"][:length]
        stream = stream.flatten(0, 1)
        for layer in range(self.architecture.layers):
            block = f"blocks.{layer}"
            for sublayer, ln in ((self._attend, f"{block}.ln1"), (self._mlp, f"{block}.ln2")):
                inputs = self._norm(stream, ln) if norm == "pre" else stream
                stream = stream + sublayer(inputs, block, batch)
                if norm == "post":
                    stream = self._norm(stream, ln)
        if norm == "pre":
            stream = self._norm(stream, "ln_final")
        return self._linear(stream, "unembed", "U").view(batch, length, -1)

    def _linear(self, inputs: Tensor, module: str, part: str) -> Tensor:
        matrix, bias = self.tensors[f"{module}.W_{part}"], self.tensors[f"{module}.b_{part}"]
        return torch.addmm(bias, inputs, matrix)

    def _norm(self, stream: Tensor, module: str) -> Tensor:
        scale, shift = self.tensors[f"{module}.w"], self.tensors[f"{module}.b"]
        return functional.layer_norm(stream, scale.shape, scale, shift)

    def _attend(self, inputs: Tensor, block: str, batch: int) -> Tensor:
        split = (batch, -1, self.architecture.heads, self.architecture.head_width)
        queries, keys, values = (
            self._linear(inputs, f"{block}.attn", part).view(split).transpose(1, 2)
            for part in "QKV"
        )
        if self.architecture.positions == "rotary":
            queries, keys = self._rotate(queries), self._rotate(keys)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        return self._linear(mixed.transpose(1, 2).reshape(len(inputs), -1), f"{block}.attn", "O")

    def _rotate(self, vectors: Float[Tensor, "batch head pos d"]) -> Tensor:
        pairs = torch.view_as_complex(vectors.unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * self._turns[: vectors.shape[2]]).flatten(-2)

    def _mlp(self, inputs: Tensor, block: str, _batch: int) -> Tensor:
        hidden = self._linear(inputs, f"{block}.mlp", "in").relu_()
        return self._linear(hidden, f"{block}.mlp", "out")
