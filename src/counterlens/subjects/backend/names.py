"""What the name of a TransformerLens hook says."""

import re


def layer_of(hook: str) -> int | None:
    match = re.match(r"blocks\.(\d+)\.", hook)
    return int(match[1]) if match else None


def short_name(hook: str) -> str:
    """blocks.0.hook_resid_mid is "0 mid"; other hooks lose only their boilerplate."""
    return re.sub(r"^blocks\.(\d+)\.(hook_resid_)?", r"\1 ", hook).replace("hook_", "")
