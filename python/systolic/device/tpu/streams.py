"""Streams and events. Every stream is a name for the device's one queue."""

import contextlib
from typing import Any, Self

import torch

from systolic import _C
from systolic.device.tpu import cuda_only
from systolic.device.tpu.chip import Device, check

__all__ = [
    "Event",
    "Stream",
    "StreamContext",
    "current_stream",
    "default_stream",
    "get_sync_debug_mode",
    "is_current_stream_capturing",
    "set_stream",
    "set_sync_debug_mode",
    "stream",
    "synchronize",
]

_DEBUG_MODES = {"default": 0, "warn": 1, "error": 2, 0: 0, 1: 1, 2: 2}
_debug_mode = 0


def __getattr__(name: str) -> Any:
    raise cuda_only.missing("torch.tpu.streams", name)


class _OfThisDevice(type):
    """PyTorch makes streams and events of its own classes. Those of this device count as instances of ours."""

    def __instancecheck__(cls, value: Any) -> bool:
        if cls not in (Stream, Event):
            return super().__instancecheck__(value)
        return isinstance(value, torch.Stream if cls is Stream else torch.Event) and value.device.type == "tpu"


class Stream(torch.Stream, metaclass=_OfThisDevice):
    def __new__(cls, device: Device = None, priority: int = 0, **kwargs: int) -> Self:
        if kwargs:
            return super().__new__(cls, **kwargs)
        return super().__new__(cls, "tpu" if device is None else device, priority=priority)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        """The least and the greatest priority. One queue has only one."""
        return 0, 0


class Event(metaclass=_OfThisDevice):
    """Makes a `torch.Event`, whose methods refuse a subclass."""

    def __new__(  # type: ignore[misc]
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False, external: bool = False
    ) -> torch.Event:
        if interprocess:
            raise NotImplementedError("an event of the tpu cannot be shared between processes")
        return torch.Event("tpu", enable_timing=enable_timing, blocking=blocking)


def synchronize(device: Device = None) -> None:
    check(device)
    torch.accelerator.synchronize()


def set_sync_debug_mode(debug_mode: int | str) -> None:
    """With "warn" or 1, each op that reads from the device, and so waits for it, warns. With "error" or 2 it raises."""
    global _debug_mode  # noqa: PLW0603
    if debug_mode not in _DEBUG_MODES:
        raise ValueError(f'debug_mode must be "default", "warn", "error", 0, 1 or 2, not {debug_mode!r}')
    _debug_mode = _DEBUG_MODES[debug_mode]
    _C.set_sync_debug_mode(_debug_mode)


def get_sync_debug_mode() -> int:
    return _debug_mode


def current_stream(device: Device = None) -> torch.Stream:
    check(device)
    return torch.accelerator.current_stream("tpu")


def default_stream(device: Device = None) -> torch.Stream:
    current = current_stream(device)
    return Stream(stream_id=0, device_index=current.device_index, device_type=current.device_type)


def set_stream(stream: torch.Stream | None) -> None:
    if stream is not None:
        torch.accelerator.set_stream(stream)


def stream(stream: torch.Stream | None) -> contextlib.AbstractContextManager[object]:
    """Makes the stream the current one inside a `with` block. None changes nothing."""
    return contextlib.nullcontext() if stream is None else stream


class StreamContext:
    """Returns the same object as `stream`, because Dynamo can trace a `with` of a stream but not of our own class."""

    def __new__(cls, stream: torch.Stream | None) -> Any:
        return contextlib.nullcontext() if stream is None else stream


def is_current_stream_capturing() -> bool:
    """False: there are no CUDA graphs."""
    return False
