"""PEFT works on the CPU until the program has used the device.

Where it is told no device it takes the accelerator, wherever the model is. Loading an adapter for a model on the CPU
would open the plugin, and some tuners would mix tensors of both.
"""

import functools

from peft.utils import other

from systolic import _C
from systolic.adapters import replace_everywhere

AFTER = "peft.utils.other"

_infer_device = other.infer_device


@functools.wraps(_infer_device)
def _device() -> str:
    found: str = _infer_device()
    return "cpu" if found == "tpu" and not _C.is_open() else found


replace_everywhere(_infer_device, _device)
