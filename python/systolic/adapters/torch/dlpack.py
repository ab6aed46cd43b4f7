"""`Tensor.__dlpack_device__` says what the capsule says. PyTorch does not know the added device once that is named."""

import functools
from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

from systolic.adapters import replace

AFTER = "first use"

_dlpack_device = torch.Tensor.__dlpack_device__


@functools.wraps(_dlpack_device)
def _device_for_dlpack(self: torch.Tensor) -> Any:
    if self.device.type == "tpu" and not torch.overrides.has_torch_function_unary(self):
        return DLDeviceType.kDLExtDev, self.device.index
    return _dlpack_device(self)


replace(torch.Tensor, "__dlpack_device__", _device_for_dlpack)
