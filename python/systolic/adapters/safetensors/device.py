"""safetensors loads onto "tpu". It has a fixed list of devices' names, but hands a bare index on to PyTorch."""

from typing import Any

import safetensors
import torch

from systolic.adapters import replace_everywhere

AFTER = "safetensors"

_safe_open = safetensors.safe_open


def _as_index(device: Any) -> Any:
    if isinstance(device, str | torch.device) and str(device).partition(":")[0] == "tpu":
        return torch.device(device).index or 0
    return device


class _StandIn(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, _safe_open)


class safe_open(metaclass=_StandIn):
    __doc__ = _safe_open.__doc__

    def __new__(cls, filename: Any, framework: str, device: Any = "cpu", **options: Any) -> Any:
        return _safe_open(filename, framework, _as_index(device), **options)


replace_everywhere(_safe_open, safe_open)
