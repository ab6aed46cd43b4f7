"""Describes the device to Dynamo, whose own idea of a "tpu" denies it float64, float16 and complex numbers."""

from typing import Any

import torch
from torch._dynamo import device_interface

AFTER = "systolic.compiler"

_Base: Any = getattr(device_interface, "TpuInterface", None)  # PyTorch 2.11 has none


class Interface(_Base or object):  # type: ignore[misc]
    @classmethod
    def is_dtype_supported(cls, dtype: torch.dtype, including_emulation: bool = False) -> bool:
        return dtype != torch.complex32

    @staticmethod
    def current_device() -> int:
        return torch.accelerator.current_device_index()


if _Base:
    device_interface.get_interface_for_device("tpu")  # fills Dynamo's table, which would otherwise overwrite ours
    device_interface.register_interface_for_device("tpu", Interface)
