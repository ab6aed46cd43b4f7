"""What a script uses outside `torch.tpu` once its "cuda" is "tpu". PyTorch makes none of it for an added device."""

import functools
import sys
from typing import Any

import torch

import systolic
from systolic.adapters import replace
from systolic.device import tpu
from systolic.device.tpu import backend
from systolic.device.tpu.tensor_types import BY_NAME, TensorType

AFTER = "torch"

_set_default_tensor_type = torch.set_default_tensor_type
_chose_device = False


@functools.wraps(_set_default_tensor_type)
def _set_default_type(kind: Any, /) -> None:
    global _chose_device  # noqa: PLW0603
    if isinstance(kind, str):
        kind = BY_NAME.get(kind.removeprefix("torch.tpu."), kind)
    ours = isinstance(kind, TensorType)
    if ours:
        torch.set_default_dtype(kind.dtype)
    else:
        _set_default_tensor_type(kind)
    if ours or _chose_device:
        torch.set_default_device("tpu" if ours else None)
    _chose_device = ours


def _version(name: str) -> str:
    """`torch.version.tpu` is Systolic's version, which takes a while to look up."""
    if name != "tpu":
        raise AttributeError(f"module 'torch.version' has no attribute {name!r}")
    return str(systolic.__version__)


replace(torch, "set_default_tensor_type", _set_default_type)
vars(torch.version).setdefault("__getattr__", _version)
sys.modules["torch.backends.tpu"] = vars(torch.backends)["tpu"] = backend

# Without these, `import torch.tpu.amp` would load a second copy of the module.
for _name in ("amp", "memory", "nvtx", "random", "streams"):
    sys.modules[f"torch.tpu.{_name}"] = getattr(tpu, _name)
for _name in ("autocast_mode", "common", "grad_scaler"):
    sys.modules[f"torch.tpu.amp.{_name}"] = vars(tpu.amp)[_name] = tpu.amp
