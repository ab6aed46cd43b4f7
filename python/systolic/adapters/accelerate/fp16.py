"""`Accelerator(mixed_precision="fp16")`, and so `Trainer` with `fp16=True`, works on the device.

Accelerate refuses it for any "tpu", because TorchTPU lacks the ops of `GradScaler`. This device has them.
"""

import functools
from typing import Any

import torch
from accelerate import accelerator

from systolic.adapters import replace

AFTER = "accelerate.accelerator"

_Accelerator = accelerator.Accelerator
_init = _Accelerator.__init__
_device = _Accelerator.device
# From PyTorch's 65536, a run skips its first steps while the scale comes down. On the CPU the same script skips none.
_FIRST_SCALE = 1024.0
_STARTING = "_systolic_is_starting"


def _has_fp16_on_the_device(self: Any) -> bool:
    return bool(self.state.mixed_precision == "fp16" and self.state.device.type == "tpu")


def _device_or_cpu(self: Any) -> Any:
    """The constructor sets `native_amp` just before its check, and neither refuses nor sets up fp16 for the CPU."""
    if _STARTING in vars(self) and "native_amp" in vars(self) and _has_fp16_on_the_device(self):
        return torch.device("cpu")
    return _device.fget(self)


@functools.wraps(_init)
def _init_with_fp16(self: Any, *args: Any, **kwargs: Any) -> None:
    setattr(self, _STARTING, True)
    try:
        _init(self, *args, **kwargs)
    finally:
        delattr(self, _STARTING)
    if _has_fp16_on_the_device(self):
        self.native_amp = True
        options = self.scaler_handler.to_kwargs() if self.scaler_handler else {"init_scale": _FIRST_SCALE}
        self.scaler = torch.amp.GradScaler("tpu", **options)


replace(_Accelerator, "device", property(_device_or_cpu, doc=_device.__doc__))
replace(_Accelerator, "__init__", _init_with_fp16)
