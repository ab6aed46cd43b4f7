"""Transformers' offloaded KV caches ask `torch.cuda` for the default stream of whatever device the model is on."""

import functools
from typing import Any

import torch

from systolic.adapters import replace
from systolic.device import tpu

AFTER = "transformers.cache_utils"

_default_stream = torch.cuda.default_stream


@functools.wraps(_default_stream)
def _default_stream_of(device: Any = None) -> Any:
    is_ours = isinstance(device, torch.device) and device.type == "tpu"
    return tpu.default_stream(device) if is_ours else _default_stream(device)


replace(torch.cuda, "default_stream", _default_stream_of)
