"""`torch.tpu`. A process has one chip, so every `device` argument is either a name for that chip or an error."""

import os
import sys
import types
from dataclasses import dataclass
from typing import Any

import torch
from torch.accelerator import (
    current_stream,
    empty_cache,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_accumulated_memory_stats,
    reset_peak_memory_stats,
    set_stream,
    synchronize,
)

from systolic import _C, adapters, counters, modes
from systolic.modes import EagerMode, Precision, precision, set_eager_mode
from systolic.streams import Event, Stream, default_stream, stream

__all__ = [
    "EagerMode",
    "Event",
    "Precision",
    "Stream",
    "compiled_ops",
    "current_device",
    "current_stream",
    "default_generator",
    "default_stream",
    "device",
    "device_count",
    "empty_cache",
    "get_amp_supported_dtype",
    "get_device_name",
    "get_device_properties",
    "get_rng_state",
    "info",
    "init",
    "initial_seed",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "precision",
    "reset_accumulated_memory_stats",
    "reset_peak_memory_stats",
    "seed",
    "seed_all",
    "set_device",
    "set_eager_mode",
    "set_rng_state",
    "set_stream",
    "stats",
    "stream",
    "synchronize",
]

Device = torch.device | str | int | None


class _Module(types.ModuleType):
    """Lets `torch.tpu.eager_mode` be read and assigned."""

    eager_mode = property(lambda _: modes.current(), lambda _, mode: modes.choose(mode))


sys.modules[__name__].__class__ = _Module


def _check(name: Device) -> None:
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


# PyTorch calls this before it makes the first tensor on the device, so a process that has none is left as it was.
_lazy_init = adapters.first_use


# Unless this is true, torch.utils.checkpoint recomputes with other random numbers. The generator needs no plugin.
_initialized = True


# torch.load asks this where a storage goes. Whichever rank saved it, that is this process's chip.
_utils = types.SimpleNamespace(_get_device_index=lambda location, optional: 0)


def _is_in_bad_fork() -> bool:
    return _C.is_forked()


def device_count() -> int:
    return 1


def current_device() -> int:
    """The index that every tensor reports: `LOCAL_RANK`, or 0."""
    return _C.device_index()


def set_device(device: Device) -> None:
    _check(device)


class device:
    """The context manager that selects a device on other backends."""

    def __init__(self, device: Device) -> None:
        _check(None if isinstance(device, int) and device < 0 else device)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: Any) -> None:
        pass


def info() -> dict[str, str]:
    """Which plugin is in use and why, and what it says of its device."""
    return {name: os.fsdecode(value) for name, value in _C.info().items()}


def get_device_name(device: Device = None) -> str:
    _check(device)
    return info()["device_kind"]


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int  # 0 if the plugin does not say


def get_device_properties(device: Device = None) -> DeviceProperties:
    name = get_device_name(device)
    try:
        return DeviceProperties(name, mem_get_info(device)[1])
    except NotImplementedError:
        return DeviceProperties(name, 0)


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """Free and total bytes."""
    return torch.accelerator.get_memory_info(device)


def stats() -> dict[str, int]:
    """This process's compiles, cache_hits, disk_hits, launches, fallbacks, uploads, downloads and uncaptured_calls."""
    return _C.stats() | counters.counts


def compiled_ops() -> dict[str, int]:
    """How many programs each op has compiled or read from the disk cache. It answers why those counters grow."""
    return _C.compiled_ops()


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.bfloat16, torch.float16]


def default_generator() -> torch.Generator:
    """The generator that random ops draw from when they are given none."""
    return _C.default_generator()


def manual_seed(seed: int) -> None:
    default_generator().manual_seed(int(seed))


def seed() -> None:
    """Seed from the operating system's entropy."""
    default_generator().seed()


manual_seed_all = manual_seed
seed_all = seed


def initial_seed() -> int:
    return default_generator().initial_seed()


def get_rng_state(device: Device = None) -> torch.Tensor:
    _check(device)
    return default_generator().get_state()


def set_rng_state(new_state: torch.Tensor, device: Device = None) -> None:
    _check(device)
    default_generator().set_state(new_state)
