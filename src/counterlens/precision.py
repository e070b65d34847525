"""Full float32 arithmetic, whatever the user's process has asked torch for.

A counter can sit in the fourth digit of an activation. TF32 and autocast keep three.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch


@contextmanager
def full_precision() -> Iterator[None]:
    """Multiply in float32 and make new tensors in it; afterwards, the settings are as found."""
    backends: Any = torch.backends
    kernels = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    kernels += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    with ExitStack() as undo:
        for kernel in kernels:
            undo.callback(_restore, kernel, kernel.fp32_precision)
        # torch keeps this older setting too, and refuses to read it once the two disagree.
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        for kernel in kernels:
            kernel.fp32_precision = "ieee"
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        for device in ("cpu", "cuda", "mps"):
            if torch.is_autocast_enabled(device):
                undo.enter_context(torch.autocast(device, enabled=False))
        yield


def _restore(kernel: Any, precision: str) -> None:
    """A kernel that followed torch's general setting goes on following it."""
    kernel.fp32_precision = "none"
    if kernel.fp32_precision != precision:
        kernel.fp32_precision = precision
