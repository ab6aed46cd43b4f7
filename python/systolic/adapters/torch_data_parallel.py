"""`DataParallel` does not see the device. It would move a model here from the CPU, and then fail.

With no GPU it only calls the model.
"""

import sys

import torch

from systolic.adapters import replace

AFTER = "torch"


def _device_type() -> str | None:
    found: str | None = torch._utils._get_available_device_type()
    return None if found == "tpu" else found


replace(sys.modules[torch.nn.DataParallel.__module__], "_get_available_device_type", _device_type)
