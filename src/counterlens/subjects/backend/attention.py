"""Where a layer's attention can be watched, and how its heads enter the residual stream."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.exceptions import InputError

if TYPE_CHECKING:
    from counterlens.subjects.backend.transformer import TransformerBackend

Mixed = Float[Tensor, "row head d_head"]
_TOLERANCE = 0.05  # of what attention adds, that the heads' parts may leave unexplained


@dataclass(frozen=True, eq=False)
class AttentionLayer:
    """Head h adds `scaled(z)[:, h] @ weights[h]` to the stream at `input_hook`."""

    input_hook: str
    z_hook: str
    pattern_hook: str
    output_weights: Float[Tensor, "head d_head feature"]
    output_bias: Float[Tensor, " feature"]
    gain: Float[Tensor, " feature"] | None = None
    """That of the RMS norm which Gemma 2 and OLMo 2 put between attention and the stream."""
    epsilon: float = 0.0

    @property
    def weights(self) -> Float[Tensor, "head d_head feature"]:
        return self.output_weights if self.gain is None else self.output_weights * self.gain

    def scaled(self, z: Mixed) -> Mixed:
        return z if self.gain is None else z / self.size(self.output(z))[..., None]

    def output(self, z: Mixed) -> Float[Tensor, "row feature"]:
        return z.flatten(1) @ self.output_weights.flatten(0, 1) + self.output_bias

    def size(self, output: Float[Tensor, "row feature"]) -> Float[Tensor, "row 1"]:
        return (output.square().mean(1, keepdim=True) + self.epsilon).sqrt()


def describe(backend: "TransformerBackend", index: int) -> AttentionLayer:
    """The layer, once a run has shown that its heads add up to what enters the stream."""
    block = f"blocks.{index}."
    before, z, pattern = (
        block + part for part in ("hook_resid_pre", "attn.hook_z", "attn.hook_pattern")
    )
    added = block + "hook_attn_out"
    if not {before, z, added} <= backend.shapes.keys() or pattern not in backend.points:
        raise InputError(f"layer {index} shows no attention heads")
    heads = backend.module.blocks[index].attn
    weights = heads.W_O.detach().float().cpu()
    bias = getattr(heads, "b_O", None)
    bias = torch.zeros(weights.shape[2]) if bias is None else bias.detach().float().cpu()
    plain = AttentionLayer(before, z, pattern, weights, bias)
    normed = replace(plain, epsilon=float(getattr(backend.module.cfg, "eps", 0.0)))

    names = [
        name for name in (before, z, added, block + "hook_resid_mid") if name in backend.shapes
    ]
    names = backend.resolve_hooks(names)
    captured = backend.capture(backend.trial, names)
    seen = {
        name: values.flatten(0, 1).float().cpu()
        for name, values in zip(names, captured, strict=True)
    }
    output = plain.output(seen[z])
    unit = output / normed.size(output).clamp(min=1e-30)
    # Some models normalise after hook_attn_out, which only the stream itself then shows.
    middle = seen.get(block + "hook_resid_mid")
    for entering in ([] if middle is None else [middle - seen[before]]) + [seen[added]]:
        gain = (entering * unit).sum(0) / unit.square().sum(0).clamp(min=1e-30)
        for layer, explained in ((plain, output), (replace(normed, gain=gain), unit * gain)):
            if (entering - explained).norm() <= _TOLERANCE * entering.norm():
                return layer
    raise InputError(f"what the heads of layer {index} write does not add up to what it writes")
