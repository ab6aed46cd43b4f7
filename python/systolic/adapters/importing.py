"""Runs our code at the end of another module's import, and reports trouble there without failing that import."""

import sys
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

_callbacks: dict[str, Callable[[str], None]] = {}


def _watch(spec: ModuleSpec) -> None:
    """Python clears a spec's `_initializing` when the module's code has run, and before the importer has the module.

    Unlike a wrapped loader, this also sees the end of an import that is under way, such as that of a library whose own
    `import torch` is loading Systolic.
    """
    kind = type(spec)

    def set_attribute(self: ModuleSpec, name: str, value: Any) -> None:
        try:
            if name == "_initializing" and not value:
                self.__class__ = kind
                _finish(self.name)
        finally:
            kind.__setattr__(self, name, value)

    spec.__class__ = type(kind.__name__, (kind,), {"__setattr__": set_attribute})


def _finish(name: str) -> None:
    if name not in sys.modules or name not in _callbacks:  # an import that failed may be tried again
        return
    parent, _, child = name.rpartition(".")
    if parent in sys.modules:
        vars(sys.modules[parent]).setdefault(child, sys.modules[name])  # as Python is about to
    _callbacks.pop(name)(name)


class _Finder:
    """Finds nothing itself: it watches the specs that the finders after it give."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _callbacks:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                _watch(spec)
                return spec
        return None


_finder = _Finder()


def call_after(name: str, callback: Callable[[str], None]) -> None:
    """Calls `callback(name)`, at once if the module is loaded already. A module has one callback."""
    module = sys.modules.get(name)
    spec = getattr(module, "__spec__", None)
    if spec is not None and getattr(spec, "_initializing", False):
        _watch(spec)
    elif module is not None:
        callback(name)
        return
    _callbacks[name] = callback
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def warn(message: str) -> None:
    """Gives a warning of one line. Where warnings are errors it prints the line, so that the import can go on."""
    try:
        warnings.warn_explicit(message, RuntimeWarning, "<systolic>", 1)
    except RuntimeWarning:
        print(message, file=sys.stderr)
