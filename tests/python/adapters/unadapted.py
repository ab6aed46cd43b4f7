"""Takes an adapter off for a while, to see whether its library still needs it."""

import contextlib
import importlib
from unittest import mock

from systolic import adapters


@contextlib.contextmanager
def without(adapter):
    """Puts back what the adapter changed through `adapters.replace`."""
    importlib.import_module(f"systolic.adapters.{adapter}")
    assert adapters.replaced[adapter], f"{adapter} has replaced nothing"
    with contextlib.ExitStack() as stack:
        for owner, name, original in reversed(adapters.replaced[adapter]):
            stack.enter_context(mock.patch.object(owner, name, original))
        yield
