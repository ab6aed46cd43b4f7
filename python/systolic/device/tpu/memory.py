"""The device's memory. "Allocated" counts the bytes in buffers, and "reserved" adds what the plugin has cached."""

import os
from typing import Any

import torch
from torch.accelerator import empty_cache

from systolic import _C
from systolic.device.tpu import cuda_only
from systolic.device.tpu.chip import Device, check, current_device, get_device_name, info

__all__ = [
    "device_memory_used",
    "empty_cache",
    "get_allocator_backend",
    "get_per_process_memory_fraction",
    "ipc_collect",
    "list_gpu_processes",
    "max_memory_allocated",
    "max_memory_cached",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_cached",
    "memory_reserved",
    "memory_stats",
    "memory_stats_as_nested_dict",
    "memory_summary",
    "reset_accumulated_memory_stats",
    "reset_max_memory_allocated",
    "reset_max_memory_cached",
    "reset_peak_memory_stats",
    "set_per_process_memory_fraction",
]

_fraction = 1.0


def __getattr__(name: str) -> Any:
    raise cuda_only.missing("torch.tpu.memory", name)


def memory_stats(device: Device = None) -> dict[str, Any]:
    """With `torch.cuda`'s keys, or empty before the plugin is opened. Only current and peak bytes are counted."""
    return torch.accelerator.memory_stats(device)


def memory_stats_as_nested_dict(device: Device = None) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in memory_stats(device).items():
        *path, last = key.split(".")
        level = nested
        for name in path:
            level = level.setdefault(name, {})
        level[last] = value
    return nested


def memory_allocated(device: Device = None) -> int:
    return torch.accelerator.memory_allocated(device)


def max_memory_allocated(device: Device = None) -> int:
    return torch.accelerator.max_memory_allocated(device)


def memory_reserved(device: Device = None) -> int:
    return torch.accelerator.memory_reserved(device)


def max_memory_reserved(device: Device = None) -> int:
    return torch.accelerator.max_memory_reserved(device)


def reset_peak_memory_stats(device: Device = None) -> None:
    torch.accelerator.reset_peak_memory_stats(device)


def reset_accumulated_memory_stats(device: Device = None) -> None:
    torch.accelerator.reset_accumulated_memory_stats(device)


memory_cached = device_memory_used = memory_reserved
max_memory_cached = max_memory_reserved
reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """Free and total bytes."""
    return torch.accelerator.get_memory_info(device)


def set_per_process_memory_fraction(fraction: float, device: Device = None) -> None:
    """Work that needs more than this share of the total memory raises `OutOfMemoryError`."""
    global _fraction  # noqa: PLW0603
    if not 0 <= fraction <= 1:
        raise ValueError(f"the fraction must be from 0 to 1, not {fraction}")
    check(device)
    _C.cap_memory(0 if fraction == 1 else max(int(fraction * mem_get_info()[1]), 1))
    _fraction = float(fraction)


def get_per_process_memory_fraction(device: Device = None) -> float:
    check(device)
    return _fraction


def _readable(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 10 * 1024:
            return f"{size:.0f} {unit}"
        size /= 1024
    return f"{size:.1f} GiB"


def memory_summary(device: Device = None, abbreviated: bool = False) -> str:
    """A table to print. It has no rows for pools, so `abbreviated` changes nothing."""
    title = f"Memory of tpu:{current_device()} ({get_device_name(device)})"
    stats = memory_stats(device)
    rows = [("Metric", "Cur Usage", "Peak Usage")]
    for label, key in (("Allocated memory", "allocated_bytes"), ("Reserved memory", "reserved_bytes")):
        rows.append((label, _readable(stats[f"{key}.all.current"]), _readable(stats[f"{key}.all.peak"])))
    lines = [f"| {label:<16} | {current:>10} | {peak:>10} |" for label, current, peak in rows]
    return "\n".join([title, lines[0], f"|{'-' * (len(lines[0]) - 2)}|", *lines[1:], ""])


def list_gpu_processes(device: Device = None) -> str:
    """A line for this process. A plugin does not tell of others."""
    check(device)
    megabytes = memory_reserved(device) / 2**20
    return f"tpu:{current_device()}\nprocess {os.getpid():>10} uses {megabytes:>12.3f} MB of its memory"


def get_allocator_backend() -> str:
    """The plugin's name, since the allocator is the plugin's."""
    return info()["plugin"]


def ipc_collect() -> None:
    """There is never anything to collect: a tensor goes to another process as a copy."""
