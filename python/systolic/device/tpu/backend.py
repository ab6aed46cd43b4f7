"""`torch.backends.tpu`. PyTorch keeps the switches for attention for all devices at once, so those are CUDA's."""

from typing import Any

import torch

from systolic.device.tpu import cuda_only

_PRECISIONS = {"ieee": "highest", "none": "highest", "tf32": "high"}


class _Matmul:
    """TF32 stands for `torch.set_float32_matmul_precision("high")`. Other switches permit what is never done here."""

    @property
    def allow_tf32(self) -> bool:
        return self.fp32_precision == "tf32"

    @property
    def fp32_precision(self) -> str:
        return "tf32" if torch.backends.mkldnn.matmul.fp32_precision in ("tf32", "bf16") else "ieee"  # type: ignore[attr-defined]

    def __getattr__(self, name: str) -> Any:
        return getattr(torch.backends.cuda.matmul, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "allow_tf32":
            name, value = "fp32_precision", "tf32" if value else "ieee"
        if name != "fp32_precision":
            setattr(torch.backends.cuda.matmul, name, value)
        elif value not in _PRECISIONS:
            raise ValueError(f'fp32_precision must be "ieee", "tf32" or "none", not {value!r}')
        elif _PRECISIONS[value] == "highest" or not self.allow_tf32:  # "medium" allows it already, and more
            torch.set_float32_matmul_precision(_PRECISIONS[value])


matmul = _Matmul()


def is_built() -> bool:
    return True


def is_flash_attention_available() -> bool:
    """Attention is fused, and keeps no matrix of scores."""
    return True


def __getattr__(name: str) -> Any:
    if "sdp" in name.lower():
        return getattr(torch.backends.cuda, name)
    raise cuda_only.missing("torch.backends.tpu", name)
