"""Every change that Systolic makes to another library, one file for each, in a folder for each library.

An adapter is named after both, so `torch_dlpack` is torch/dlpack.py. Adapters may import any part of Systolic. The
files beside this one import none: torch_private.py and torch_tracing.py only pass on private names of PyTorch.

Importing an adapter applies it. A line `AFTER = "some.module"` in its file has that done as soon as the module has been
imported, and `AFTER = "first use"` when the first tensor is made on the device. The line is read from the text, so
neither the adapter nor its library is loaded before then. Without the line, the code that needs it imports it.
"""

import importlib
import re
import sys
from collections import defaultdict
from pathlib import Path
from types import ModuleType
from typing import Any

from systolic.adapters import importing

_FIRST_USE = "first use"
_waiting: dict[str, list[str]] = defaultdict(list)  # modules of adapters, by what they come after
_failures: list[str] = []  # those not yet reported

in_use = False  # whether the program has made a tensor on the device, or selected it

# By adapter, each (owner, name, original) that it has replaced.
replaced: dict[str, list[tuple[Any, str, Any]]] = defaultdict(list)


def name_of(module: str) -> str:
    """The name of the adapter that is this module."""
    return module.removeprefix(f"{__name__}.").replace(".", "_")


def _set(adapter: dict[str, Any], owner: Any, name: str, new: Any) -> None:
    original = vars(owner).get(name, getattr(owner, name))
    replaced[name_of(adapter["__name__"])].append((owner, name, original))
    setattr(owner, name, new)


def replace(owner: Any, name: str, new: Any) -> None:
    """Sets an attribute that a module or class already has. It is put back if the calling adapter goes on to fail."""
    _set(sys._getframe(1).f_globals, owner, name, new)


def replace_everywhere(original: Any, new: Any) -> None:
    """As `replace`, for a function or class that other modules may have imported by name already."""
    adapter = sys._getframe(1).f_globals
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # `vars` would load a lazy module
            for name in [name for name, value in names.copy().items() if value is original and names is not adapter]:
                _set(adapter, module, name, new)


def _report() -> None:
    """Adapters that failed are of no concern to a process until it uses the device."""
    while in_use and _failures:
        importing.warn(_failures.pop(0))


def _apply(event: str) -> None:
    for module in _waiting.pop(event, []):
        try:
            importlib.import_module(module)
        except Exception as error:  # whatever a release has changed, the library must still import
            adapter = name_of(module)
            for owner, name, original in reversed(replaced.pop(adapter, [])):
                setattr(owner, name, original)
            _failures.append(f"Systolic's adapter {adapter} does not fit the installed library and is off: {error!r}")
    _report()


def install() -> None:
    """Applies the adapters of the modules that are loaded, and has the others wait."""
    for path in sorted(Path(__file__).parent.glob("*/[!_]*.py")):
        if line := re.search(rb'^AFTER = "(.+?)"', path.read_bytes(), re.MULTILINE):
            _waiting[line[1].decode()].append(f"{__name__}.{path.parent.name}.{path.stem}")
    if "torch" in _waiting:
        _apply("torch")  # which may be importing Systolic, as its last step
    for module in [event for event in _waiting if event != _FIRST_USE]:
        importing.call_after(module, _apply)


def first_use() -> None:
    """PyTorch calls this before it makes the first tensor on the device."""
    global in_use  # noqa: PLW0603
    in_use = True
    _apply(_FIRST_USE)
