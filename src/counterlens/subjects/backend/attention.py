"""Where a layer's attention can be watched, and how its heads enter the residual stream."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from jaxtyping import Float
from torch import Tensor

from counterlens.exceptions import InputError
from counterlens.subjects.backend.base import Hooks

if TYPE_CHECKING:
    from counterlens.subjects.backend.transformer import TransformerBackend

Mixed = Float[Tensor, "row head d_head"]
_TOLERANCE = 0.05  # of what attention adds, that the heads' parts may leave unexplained
_TINY = 1e-30
_HOOKS = ("hook_resid_pre", "attn.hook_z", "attn.hook_pattern", "hook_attn_out", "hook_resid_mid")


@dataclass(frozen=True, eq=False)
class AttentionLayer:
    """Head h adds `scaled(z)[:, h] @ weights[h]` to the stream at `input_hook`."""

    input_hook: str
    z_hook: str
    pattern_hook: str
    maskable: bool
    """Whether an edit to the pattern takes effect. Some bridges show it only after its use."""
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
    before, z, pattern, added, middle = (f"blocks.{index}.{part}" for part in _HOOKS)
    if not {before, z, added} <= backend.shapes.keys() or pattern not in backend.points:
        raise InputError(f"layer {index} shows no attention heads")
    maskable = _is_maskable(backend, pattern, z)
    heads = backend.module.blocks[index].attn
    weights = heads.W_O.detach().float().cpu()
    bias = getattr(heads, "b_O", None)
    bias = torch.zeros(weights.shape[2]) if bias is None else bias.detach().float().cpu()
    plain = AttentionLayer(before, z, pattern, maskable, weights, bias)
    normed = replace(plain, epsilon=float(getattr(backend.module.cfg, "eps", 0.0)))

    names = [name for name in backend.shapes if name in (before, z, added, middle)]
    captured = (rows.flatten(0, 1).float().cpu() for rows in backend.capture(backend.trial, names))
    seen = dict(zip(names, captured, strict=True))
    output = plain.output(seen[z])
    unit = output / normed.size(output).clamp(min=_TINY)
    # Some models normalise after hook_attn_out, which only the stream itself then shows.
    candidates = [seen[middle] - seen[before], seen[added]] if middle in seen else [seen[added]]
    for entering in candidates:
        if _explains(output, entering):
            return plain
        # Each family keeps its norm's gain in another place and form, so it is read off the run.
        gain = (entering * unit).sum(0) / unit.square().sum(0).clamp(min=_TINY)
        if _explains(unit * gain, entering):
            return replace(normed, gain=gain)
    raise InputError(f"what the heads of layer {index} write does not add up to what it writes")


def _is_maskable(backend: "TransformerBackend", pattern: str, z: str) -> bool:
    patterns: list[Tensor] = []
    mixed: list[Tensor] = []
    hooks: Hooks = [(pattern, patterns.append), (pattern, torch.zeros_like), (z, mixed.append)]
    backend.run(backend.trial, hooks)
    if not patterns:
        raise InputError(f"it never reaches {pattern}; load it with attn_implementation='eager'")
    return not mixed[0].any()


def _explains(written: Tensor, entering: Tensor) -> bool:
    return bool((entering - written).norm() <= _TOLERANCE * entering.norm())
