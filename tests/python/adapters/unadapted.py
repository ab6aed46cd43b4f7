"""Takes an adapter off for a while, to see whether its library still needs it."""

import contextlib
import importlib
from pathlib import Path
from unittest import mock

from systolic import adapters


def _module_of(adapter):
    """Both a library's name and a subject may have underscores, so the name is looked up among the files."""
    paths = Path(adapters.__file__).parent.glob("*/*.py")
    modules = (f"{adapters.__name__}.{path.parent.name}.{path.stem}" for path in paths)
    return {adapters.name_of(module): module for module in modules}[adapter]


@contextlib.contextmanager
def without(adapter):
    """Puts back what the adapter changed through `adapters.replace`, or takes away its hook into Dynamo."""
    module = importlib.import_module(_module_of(adapter))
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
