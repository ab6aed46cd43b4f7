"""`torch.tpu`: the names of `torch.cuda` that have a meaning here, with its signatures, and a few of our own."""

import sys
import types
from typing import Any

from torch import AcceleratorError, OutOfMemoryError

from systolic import _C, adapters
from systolic.device import counters
from systolic.device.tpu import (
    amp,
    chip,
    compiler,
    cuda_only,
    memory,
    modes,
    nvtx,
    ops,
    pallas,
    random,
    streams,
    tensor_types,
)
from systolic.device.tpu.chip import *  # noqa: F403
from systolic.device.tpu.memory import *  # noqa: F403
from systolic.device.tpu.modes import EagerMode, Precision, precision, set_eager_mode
from systolic.device.tpu.random import *  # noqa: F403
from systolic.device.tpu.streams import *  # noqa: F403
from systolic.pallas import exporter_command

__all__ = [
    "AcceleratorError",
    "EagerMode",
    "OutOfMemoryError",
    "Precision",
    "amp",
    "compiled_ops",
    "compiler",
    "default_generators",  # noqa: F405
    "memory",
    "nvtx",
    "ops",
    "pallas",
    "precision",
    "random",
    "set_eager_mode",
    "stats",
    "streams",
]
__all__ += chip.__all__
__all__ += memory.__all__
__all__ += random.__all__
__all__ += streams.__all__
__all__ += list(tensor_types.BY_NAME)
globals().update(tensor_types.BY_NAME)


class _Module(types.ModuleType):
    eager_mode = property(lambda _: modes.current(), lambda _, mode: modes.choose(mode))

    @property
    def default_generators(self) -> tuple[Any, ...]:
        """The generators by device index. Every index up to this process's own gives the same one."""
        return (random.default_generator(),) * (chip.current_device() + 1)

    def __getattr__(self, name: str) -> Any:
        raise cuda_only.missing("torch.tpu", name)


sys.modules[__name__].__class__ = _Module


def _lazy_init() -> None:
    """PyTorch calls this before it makes the first tensor on the device, so a process with none is left as it was."""
    if exporter := exporter_command():
        _C.configure_exporter(*exporter)
    adapters.first_use()


# Unless this is true, torch.utils.checkpoint recomputes with other random numbers. The generator needs no plugin.
_initialized = True

# torch.load asks this where a storage goes. Whichever rank saved it, that is this process's chip.
_utils = types.SimpleNamespace(_get_device_index=lambda location, optional: 0)


def _is_in_bad_fork() -> bool:
    return _C.is_forked()


def stats() -> dict[str, int]:
    """This process's counters.

    They are compiles, cache_hits, disk_hits, launches, fallbacks, uploads, downloads, uncaptured_calls,
    attention_kernels and attention_fallbacks.
    """
    return _C.stats() | counters.counts


def compiled_ops() -> dict[str, int]:
    """How many programs each op has compiled or read from the disk cache. It answers why those counters grow."""
    return _C.compiled_ops()
