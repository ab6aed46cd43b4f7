"""`torch.tpu.compiler`: options for the plugin's compiler."""

import contextlib
import threading
from collections.abc import Iterator, Mapping

from systolic import _C

__all__ = ["custom_compiler_options"]

_thread = threading.local()


def _spell(name: str, value: object) -> str:
    if not isinstance(name, str) or not isinstance(value, str | int | float):
        raise TypeError(f"a compiler option is a name with a string, bool or number, not {name!r}: {value!r}")
    return str(value)


@contextlib.contextmanager
def custom_compiler_options(options: Mapping[str, str | bool | int | float]) -> Iterator[None]:
    """Compile the ops and graphs of a `with` block with these flags of XLA's, in this thread and its backward passes.

    An inner block adds to the options of an outer one. Flags that start with `xla_tpu_` are sent only to a TPU, and the
    host plugin ignores all flags. The option `systolic_attention` overrides the variable `SYSTOLIC_ATTENTION`.
    """
    outer: dict[str, str] = getattr(_thread, "options", {})
    inner = outer | {name: _spell(name, value) for name, value in options.items()}
    _C.set_compiler_options(inner)
    _thread.options = inner
    try:
        yield
    finally:
        _thread.options = outer
        _C.set_compiler_options(outer)
