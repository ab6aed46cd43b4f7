"""`torch.tpu.FloatTensor` and its kin, for making a tensor, for `isinstance` and for `Tensor.type`."""

from typing import Any

import torch


class TensorType(type):
    dtype: torch.dtype

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        """Takes sizes, a sequence, or a tensor or storage of the same type."""
        return torch.empty(0, dtype=cls.dtype, device="tpu").new(*args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.device.type == "tpu" and value.dtype == cls.dtype

    def __repr__(cls) -> str:
        return f"<class '{cls.__name__}'>"


def _make(name: str) -> TensorType:
    fields = {"dtype": getattr(torch, name).dtype, "layout": torch.strided, "is_tpu": True, "is_cuda": False}
    # Tensor.type reads the class's name, and wants all of it there.
    return TensorType(
        f"torch.tpu.{name}", (), {**fields, "is_sparse": False, "__module__": "torch.tpu", "__qualname__": name}
    )


_KINDS = "BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short"
BY_NAME = {f"{kind}Tensor": _make(f"{kind}Tensor") for kind in _KINDS}
