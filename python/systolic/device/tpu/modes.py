"""The eager modes, which say when an op's work is launched, and the precision of products."""

import contextlib
import enum
import os
from collections.abc import Iterator

from systolic import _C


class EagerMode(enum.Enum):
    DEFER_NEVER = 0
    """One asynchronous launch for each op."""
    DEFER_NEVER_AND_LAUNCH_BLOCKING = 1
    """The same, and each op waits for its launch, so that an error is raised by the op that caused it."""
    DEFER_AND_FUSE = 2
    """Ops are collected, and each run of them is launched as one program."""


def current() -> EagerMode:
    return EagerMode(_C.eager_mode())


def choose(mode: EagerMode) -> None:
    if not isinstance(mode, EagerMode):
        raise TypeError(f"the eager mode must be a member of torch.tpu.EagerMode, not {mode!r}")
    _C.set_eager_mode(mode.value)


@contextlib.contextmanager
def set_eager_mode(mode: EagerMode) -> Iterator[None]:
    """Use the mode inside a `with` block. It holds for all threads."""
    outer = current()
    try:
        choose(mode)
        yield
    finally:
        choose(outer)


def choose_from_environment() -> None:
    """Blocking wins over fusing, since it is set to find a fault."""
    for variable, mode in (
        ("TORCH_TPU_DEFER_AND_FUSE", EagerMode.DEFER_AND_FUSE),
        ("TORCH_TPU_LAUNCH_BLOCKING", EagerMode.DEFER_NEVER_AND_LAUNCH_BLOCKING),
    ):
        if os.environ.get(variable, "").lower() in {"1", "true", "yes", "on"}:
            choose(mode)


class Precision(enum.Enum):
    """A bound on the error of matrix products, convolution and attention."""

    DEFAULT = 0
    """2^-8 for f32, 2^-10 for bf16 and 2^-13 for f16."""
    HIGH = 1
    """2^-15."""
    HIGHEST = 2
    """That of plain f32 arithmetic."""


@contextlib.contextmanager
def precision(level: Precision) -> Iterator[None]:
    """Use the level for all types inside a `with` block, in this thread and the backward passes that it runs."""
    if not isinstance(level, Precision):
        raise TypeError(f"the precision must be a member of torch.tpu.Precision, not {level!r}")
    outer = _C.exchange_precision(level.value)
    try:
        yield
    finally:
        _C.exchange_precision(outer)
