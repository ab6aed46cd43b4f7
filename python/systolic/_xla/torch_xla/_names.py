"""Lets a script say "xla" where it names a device."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from systolic.adapters.torch_private import parse_to

_TAKE_A_DEVICE = (torch.Tensor.to, parse_to, torch.device)


def _renamed(value: Any) -> Any:
    return "tpu" + value[3:] if isinstance(value, str) and value.partition(":")[0] == "xla" else value


class _Renaming(TorchFunctionMode):
    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "device" in kwargs:
            kwargs = {**kwargs, "device": _renamed(kwargs["device"])}
        if func in _TAKE_A_DEVICE:
            args = [_renamed(each) for each in args]
        return func(*args, **kwargs)


def take_xla_for_tpu() -> None:
    """Makes "xla" name our device for the rest of this thread's life."""
    _Renaming().__enter__()  # type: ignore[no-untyped-call]
