"""The tensor `comfy_quant` of a checkpoint, whose bytes are JSON that says how its layer is quantised."""

import json
from typing import Any

import torch
from torch import Tensor

from systolic.quantization.op import GROUP_SIZES

NAME = "comfy_quant"
_FORMAT = "int8_tensorwise"
_DEFAULT_GROUP_SIZE = 256
_BYTES = 80  # Ours are padded with spaces, since loaders expect a tensor to have the shape that the model has for it.


def encode(group_size: int, device: torch.device) -> Tensor:
    rotation = {"convrot": True, "convrot_groupsize": group_size} if group_size > 1 else {}
    text = json.dumps({"format": _FORMAT, **rotation}).ljust(_BYTES)
    return torch.tensor(list(text.encode()), dtype=torch.uint8, device=device)


def group_size_in(settings: Any) -> int:
    """Returns the size of the rotated groups, which is 1 without rotation. Raises ValueError for another format."""
    found = settings.get("format") if isinstance(settings, dict) else None
    if found != _FORMAT:
        raise ValueError(f"its format is {found}, and only {_FORMAT} can be read")
    nested = settings.get("params")
    settings = (nested if isinstance(nested, dict) else {}) | settings
    size = settings.get("convrot_groupsize", _DEFAULT_GROUP_SIZE) if settings.get("convrot") else 1
    if size not in GROUP_SIZES:
        raise ValueError(f"its group size is {size}, which is not a power of four up to {GROUP_SIZES[-1]}")
    return int(size)


def decode(descriptor: Tensor) -> int:
    """As `group_size_in`, for the tensor."""
    if descriptor.dtype != torch.uint8:
        raise ValueError(f"its {NAME} is not a tensor of bytes")
    return group_size_in(json.loads(bytes(descriptor.flatten().tolist()).rstrip(b"\0")))
