"""Lets torchao give fp8 activations to a layer on this device, which has the `_scaled_mm` that they need.

torchao checks for a recent GPU, wherever the weight is.
"""

import contextvars
import functools
from typing import Any

from torch import Tensor
from torchao.quantization import quant_api  # type: ignore[import-not-found, import-untyped, unused-ignore]

from systolic.adapters import replace

AFTER = "torchao.quantization.quant_api"

_check = quant_api._check_hardware_support
_quantize = quant_api._float8_dynamic_activation_float8_weight_quantize_tensor
_on_device = contextvars.ContextVar("on_device", default=False)  # whether the weight being quantised is


@functools.wraps(_check)
def _check_other_devices(*args: Any, **kwargs: Any) -> None:
    if not _on_device.get():
        _check(*args, **kwargs)


@functools.wraps(_quantize)
def _quantize_anywhere(weight: Tensor, *args: Any, **kwargs: Any) -> Any:
    token = _on_device.set(weight.device.type == "tpu")
    try:
        return _quantize(weight, *args, **kwargs)
    finally:
        _on_device.reset(token)


replace(quant_api, _check.__name__, _check_other_devices)
replace(quant_api, _quantize.__name__, _quantize_anywhere)
