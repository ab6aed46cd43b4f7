"""Named ranges, as in `torch.cuda.nvtx`. They show in `torch.profiler`."""

import contextlib
import itertools
import threading
from collections.abc import Iterator
from typing import Any

from torch.profiler import record_function

__all__ = ["mark", "range", "range_end", "range_pop", "range_push", "range_start"]


class _Nesting(threading.local):
    def __init__(self) -> None:
        self.ids: list[int] = []


_nesting = _Nesting()
_ids = itertools.count(1)
_open: dict[int, contextlib.ExitStack] = {}


def range_start(msg: str) -> int:
    """Gives an id for `range_end`, which any thread may call."""
    range_id, scope = next(_ids), contextlib.ExitStack()
    scope.enter_context(record_function(msg))
    _open[range_id] = scope
    return range_id


def range_end(range_id: int) -> None:
    if scope := _open.pop(range_id, None):
        scope.close()


def range_push(msg: str) -> int:
    """Gives the range's depth in this thread, from 0."""
    _nesting.ids.append(range_start(msg))
    return len(_nesting.ids) - 1


def range_pop() -> int:
    """Gives the depth of the range that ends, or -1 if there is none."""
    if not _nesting.ids:
        return -1
    range_end(_nesting.ids.pop())
    return len(_nesting.ids)


def mark(msg: str) -> None:
    with record_function(msg):
        pass


@contextlib.contextmanager
def range(msg: str, *args: Any, **kwargs: Any) -> Iterator[None]:
    """For a `with` block or as a decorator. The arguments format `msg`."""
    range_push(msg.format(*args, **kwargs))
    try:
        yield
    finally:
        range_pop()
