"""Choosing and describing the device. A process has one chip, so a `device` argument is a name for it or an error."""

import os
from dataclasses import dataclass
from typing import Any

import torch

from systolic import _C
from systolic.adapters import torch_private

__all__ = [
    "can_device_access_peer",
    "current_device",
    "device",
    "device_count",
    "device_of",
    "get_amp_supported_dtype",
    "get_arch_list",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "has_half",
    "has_magma",
    "info",
    "init",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "is_tf32_supported",
    "set_device",
]

Device = torch.device | str | int | None

has_half = True
has_magma = False

# Scripts read the capability to learn what is fast. 8.0 promises bf16, TF32 and fused attention, but not fp8 products.
_CAPABILITY = 8, 0


def check(name: Device) -> None:
    if name is None:
        return
    chosen = torch.device("tpu", name) if isinstance(name, int) else torch.device(name)
    if chosen.type != "tpu" or chosen.index not in {None, 0, current_device()}:
        raise ValueError(f"{chosen} is not a device of this process, which has one chip: tpu:{current_device()}")


def is_available() -> bool:
    """Always true: without a TPU or GPU the host plugin serves. It opens nothing; `info()` says what is in use."""
    return True


def is_initialized() -> bool:
    """Whether the plugin has been opened."""
    return _C.is_open()


def init() -> None:
    """Open the plugin now instead of on first use."""
    _C.info()


def device_count() -> int:
    return 1


@torch_private.constant_for_dynamo
def current_device() -> int:
    """The index that every tensor reports: `LOCAL_RANK`, or 0."""
    return _C.device_index()


def _names_none(device: Device) -> bool:
    return isinstance(device, int) and device < 0


def set_device(device: Device) -> None:
    """A negative index does nothing."""
    if not _names_none(device):
        check(device)
        torch.accelerator.set_device_index(current_device())


class device:
    """The context manager that selects a device on other backends."""

    def __init__(self, device: Device) -> None:
        check(None if _names_none(device) else device)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: Any) -> None:
        pass


class device_of(device):
    """The same for the device of a tensor or storage, if it is on this one."""

    def __init__(self, obj: Any) -> None:
        super().__init__(obj.device if obj.device.type == "tpu" else None)


def can_device_access_peer(device: Device, peer_device: Device) -> bool:
    """False: both must name the one chip, and a device is not its own peer."""
    check(device)
    check(peer_device)
    return False


def info() -> dict[str, str]:
    """Which plugin is in use and why, and what it says of its device."""
    return {name: os.fsdecode(value) for name, value in _C.info().items()}


def get_device_name(device: Device = None) -> str:
    check(device)
    return info()["device_kind"]


def get_device_capability(device: Device = None) -> tuple[int, int]:
    """The CUDA compute capability whose features match the device's. It is the same on every plugin."""
    check(device)
    return _CAPABILITY


def get_arch_list() -> list[str]:
    """Empty: no kernel is compiled ahead of time for an architecture, since the plugin compiles for its own."""
    return []


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int  # 0 if the plugin does not say
    major: int
    minor: int
    multi_processor_count: int  # the host plugin's threads, or the cores that another plugin reports, or 1


def get_device_properties(device: Device = None) -> DeviceProperties:
    check(device)
    facts = info()
    try:
        total = torch.accelerator.get_memory_info()[1]
    except NotImplementedError:
        total = 0
    cores = int(facts.get("threads") or facts.get("core_count") or 1)
    return DeviceProperties(facts["device_kind"], total, *_CAPABILITY, cores)


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


def is_tf32_supported() -> bool:
    """`torch.backends.tpu.matmul.allow_tf32` trades the accuracy of f32 products for speed, as TF32 does."""
    return True


def get_amp_supported_dtype() -> list[torch.dtype]:
    """As on CUDA, an autocast to f32 widens the operands of products."""
    return [torch.bfloat16, torch.float16, torch.float32]
