"""Takes an adapter off for a while, to see whether its library still needs it."""

import contextlib
import importlib
from unittest import mock

from systolic import adapters


@contextlib.contextmanager
def without(adapter):
    """Puts back what the adapter changed through `adapters.replace`, or takes away its hook into Dynamo."""
    module = importlib.import_module(f"systolic.adapters.{adapter.replace('_', '.', 1)}")
    if frames := vars(module).get("_frames"):
        others = [hook for hook in frames.hooks if hook.__module__ != module.__name__]
        assert others != frames.hooks, f"{adapter} has no hook"
        with mock.patch.object(frames, "hooks", others):
            yield
        return
    assert adapters.replaced[adapter], f"{adapter} has replaced nothing"
    with contextlib.ExitStack() as stack:
        for owner, name, original in reversed(adapters.replaced[adapter]):
            stack.enter_context(mock.patch.object(owner, name, original))
        yield
