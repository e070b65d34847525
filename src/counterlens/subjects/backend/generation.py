"""Whether the run that has called a hook continues a key-value cache."""

import inspect

from torch import Tensor


def tokens_before(tokens_now: int) -> int | None:
    """How many tokens came before those that a hook is given; None for a whole run.

    A hook sees only the new tokens, and neither library tells it where they start. The model's
    own `forward`, further up the call stack, does know.
    """
    frame = inspect.currentframe()
    while frame is not None:
        names = frame.f_locals if frame.f_code.co_name == "forward" else {}
        # TransformerLens has added the new tokens to this mask by the time that any hook runs.
        mask = getattr(names.get("past_kv_cache"), "previous_attention_mask", None)
        if mask is not None:
            return max(mask.shape[-1] - tokens_now, 0)
        for name in ("cache_position", "position_ids"):  # Hugging Face's
            if isinstance(positions := names.get(name), Tensor):
                return int(positions[..., 0].min())
        frame = frame.f_back
    return None
