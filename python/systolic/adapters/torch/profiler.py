"""The profiler takes the device's name where it takes CUDA's. PyTorch knows only "privateuse1" there."""

import functools
from typing import Any

import torch
from torch.autograd.profiler import profile
from torch.autograd.profiler_util import EventList

from systolic import _C
from systolic.adapters import replace

AFTER = "torch"

_init = profile.__init__
_table = EventList.table
_export_stacks = EventList.export_stacks


@functools.wraps(_init)
def _profile(self: profile, *args: Any, use_tpu: bool = False, **options: Any) -> None:
    """Only Kineto traces the device. `ProfilerActivity.CUDA` means it, if it is in use and there is no GPU."""
    wanted = options.get("use_device")
    if use_tpu or wanted == "tpu" or (wanted == "cuda" and _C.is_open() and not torch.cuda.is_available()):
        options.update(use_device="tpu", use_kineto=True)
    _init(self, *args, **options)


@functools.wraps(_table)
def _sorted_table(self: EventList, sort_by: str | None = None, *args: Any, **options: Any) -> Any:
    return _table(self, sort_by and sort_by.replace("tpu", "privateuse1"), *args, **options)  # type: ignore[no-untyped-call]


@functools.wraps(_export_stacks)
def _stacks(self: EventList, path: str, metric: str) -> Any:
    return _export_stacks(self, path, metric.replace("tpu", "privateuse1"))


replace(profile, "__init__", _profile)
replace(EventList, "table", _sorted_table)
replace(EventList, "export_stacks", _stacks)
