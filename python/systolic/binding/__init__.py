"""Finds and loads `systolic._C`, of which there is one for each release of PyTorch."""

import ctypes
import importlib.machinery
import importlib.util
import os
import shlex
import sys
import zlib
from pathlib import Path
from types import ModuleType

import systolic
from systolic.binding.release import release_of

CORE = "libsystolic_core.so"
SOURCES = "binding/sources.tar.gz"
_MODULE = "systolic._C"
_FILE = "_C" + importlib.machinery.EXTENSION_SUFFIXES[0]


def native_folder() -> Path:
    """Where the compiled parts are. In an editable install that is not beside the Python files."""
    for folder in map(Path, systolic.__path__):
        if (folder / CORE).exists():
            return folder
    raise ImportError("Systolic's compiled parts are missing; install it with pip")


def installed_path(release: str) -> Path:
    return native_folder() / "binding" / f"torch-{release}" / _FILE


def rebuilt_paths(release: str) -> list[Path]:
    """Where `systolic rebuild` may put a binding: in the package, or else in the user's cache.

    The folder is named after the sources too, so that another build of Systolic never loads it.
    """
    name = f"torch-{release}-{zlib.crc32((native_folder() / SOURCES).read_bytes()):08x}"
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111 (it never raises)
    roots = [native_folder() / "binding", cache / "systolic-bindings"]
    return [root / name / _FILE for root in roots if root.is_absolute()]


def find(release: str) -> Path | None:
    if (path := installed_path(release)).exists():
        return path
    return next(filter(os.path.exists, rebuilt_paths(release)), None)


def load() -> ModuleType:
    import torch  # first, because importing it may load the binding

    if _MODULE in sys.modules:
        return sys.modules[_MODULE]
    release = release_of(torch.__version__)
    path = find(release)
    if path is None:
        command = f"{shlex.quote(sys.executable)} -m systolic rebuild"
        raise ImportError(f"Systolic has no binding for PyTorch {release}. To build one, run: {command}")
    ctypes.CDLL(str(native_folder() / CORE))  # A binding in the cache finds the core only among what is loaded.
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules[_MODULE] = vars(systolic)["_C"] = module
    return module
