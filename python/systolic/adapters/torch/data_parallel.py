"""`DataParallel` does not see the device. It would move a model here from the CPU, and then fail.

With no GPU it only calls the model. If that is on the device, its inputs are moved there, as with one GPU.
"""

import functools
import sys
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from systolic.adapters import replace

AFTER = "torch"

_forward = torch.nn.DataParallel.forward


def _device_type() -> str | None:
    found: str | None = torch._utils._get_available_device_type()
    return None if found == "tpu" else found


@functools.wraps(_forward)
def _forward_on_device(self: Any, *inputs: Any, **named: Any) -> Any:
    weight = next(self.module.parameters(), None)
    if weight is not None and weight.device.type == "tpu":
        inputs, named = tree_map_only(torch.Tensor, lambda x: x.to(weight.device), (inputs, named))
    return _forward(self, *inputs, **named)


replace(torch.nn.DataParallel, "forward", _forward_on_device)
replace(sys.modules[torch.nn.DataParallel.__module__], "_get_available_device_type", _device_type)
