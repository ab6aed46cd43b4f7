"""Compiles a binding from the sources that the package carries. It needs a C++ compiler, and no network or CMake."""

import csv
import os
import shlex
import shutil
import subprocess
import sysconfig
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path

from systolic import binding

# These follow src/torch/CMakeLists.txt.
_OPTIONS = ["-std=gnu++20", "-O2", "-fPIC", "-shared", "-fvisibility=hidden", "-s"]
_DEFINITIONS = ["-DNDEBUG", "-D_GNU_SOURCE", "-DAT_PER_OPERATOR_HEADERS", "-DUSE_KINETO"]
_LIBRARIES = ["-lsystolic_core", "-lc10", "-ltorch_cpu", "-ltorch_python"]


class BuildError(Exception):
    """Says what a build lacks."""


def _compiler() -> list[str]:
    for command in [os.environ["CXX"]] if os.environ.get("CXX") else ["c++", "g++", "clang++"]:
        if (words := shlex.split(command)) and shutil.which(words[0]):
            return words
    raise BuildError("found no C++ compiler; install g++, or name one in CXX")


def _python_headers() -> Path:
    folder = Path(sysconfig.get_path("include"))
    if not (folder / "Python.h").exists():
        raise BuildError(f"Python's headers are not in {folder}; install python{sysconfig.get_python_version()}-dev")
    return folder


def _destination(release: str) -> Path:
    paths = binding.rebuilt_paths(release)
    for path in paths:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError:
            continue
        if os.access(path.parent, os.W_OK):
            return path
    raise BuildError(f"cannot write to {' or '.join(str(path.parent) for path in paths)}; set XDG_CACHE_HOME")


def _unpack(folder: Path) -> Path:
    """Gives one file that includes all the sources, so that PyTorch's headers are read once."""
    with tarfile.open(binding.native_folder() / binding.SOURCES) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Python has it from 3.11.4
        archive.extractall(folder)
    unit = folder / "binding.cpp"
    sources = sorted(source.relative_to(folder) for source in folder.glob("torch/**/*.cpp"))
    unit.write_text("".join(f'#include "{source}"\n' for source in sources))
    return unit


def _record(path: Path) -> None:
    """Lists a new file of the package among those that pip removes with it."""
    site = binding.native_folder().parent
    if not path.is_relative_to(binding.native_folder()):
        return
    for distribution in metadata.distributions(name="systolic", path=[str(site)]):
        for file in distribution.files or []:
            if file.name == "RECORD" and os.access(file.locate(), os.W_OK):
                with Path(file.locate()).open("a", newline="") as record:
                    csv.writer(record).writerow([path.relative_to(site), "", ""])


def build(torch_folder: Path, release: str) -> Path:
    """Gives the path of the new binding, which appears whole or not at all. The compiler prints its own messages."""
    compiler, python, native = _compiler(), _python_headers(), binding.native_folder()
    path = _destination(release)
    headers = [python, torch_folder / "include", torch_folder / "include/kineto", native / "binding"]
    with tempfile.TemporaryDirectory(dir=path.parent) as temporary:
        folder = Path(temporary)
        command = [*compiler, *_OPTIONS, *_DEFINITIONS, *shlex.split(os.environ.get("CXXFLAGS", "")), f"-I{folder}"]
        command += [f"-isystem{each}" for each in headers]
        command += [str(_unpack(folder)), "-o", str(folder / path.name), f"-L{native}", f"-L{torch_folder / 'lib'}"]
        if subprocess.run([*command, *_LIBRARIES], check=False).returncode:
            raise BuildError(f"{compiler[0]} could not compile the binding for PyTorch {release}")
        (folder / path.name).replace(path)
    _record(path)
    return path
