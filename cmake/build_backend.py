"""scikit-build-core, building the binding against the PyTorch that the user already has.

Installers build in an isolated environment, which hides that PyTorch. Were torch a fixed build requirement, they would
download another release, and the binding would not suit the one that runs.
"""

import functools
import importlib.util
import itertools
import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version
from scikit_build_core import build as skbuild
from scikit_build_core.build import (  # noqa: F401 (these hooks need no change)
    build_sdist,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

Settings = dict[str, Any] | None

_OPTION = "cmake.define.SYSTOLIC_TORCH"
_ISOLATING = ("PATH", "PYTHONPATH", "PYTHONNOUSERSITE", "VIRTUAL_ENV")  # what installers change for a build
_PROBE = """
import importlib.util, json, os, runpy, sys
spec = importlib.util.find_spec("torch")
folder = spec and spec.origin and os.path.dirname(spec.origin)
version = folder and runpy.run_path(os.path.join(folder, "version.py"))["__version__"]
print(json.dumps([sys.implementation.cache_tag, folder, version]))
"""


def _installer(entry: str) -> list[str]:
    """The words of the command line or of the environment with which the installer was started."""
    try:
        return os.fsdecode(Path(f"/proc/{os.getppid()}/{entry}").read_bytes()).split("\0")
    except OSError:
        return [""]


def _unisolated(*command: str) -> str:
    """The last line that a command prints where the installer runs, or nothing if it fails."""
    original = dict(word.split("=", 1) for word in _installer("environ") if word.partition("=")[0] in _ISOLATING)
    environment = {name: value for name, value in os.environ.items() if name not in _ISOLATING} | original
    folder = Path(f"/proc/{os.getppid()}/cwd")
    try:
        printed = subprocess.check_output(
            command, env=environment, cwd=folder if os.access(folder, os.X_OK) else None, stderr=subprocess.DEVNULL
        )
    except (OSError, subprocess.CalledProcessError):
        return ""
    return os.fsdecode(printed).rstrip("\n").rpartition("\n")[2]


def _target_python() -> str:
    """The interpreter that the package is being built for."""
    # pip runs that one, with the build's requirements on PYTHONPATH. The others make a virtual environment for them.
    if not Path(skbuild.__file__).is_relative_to(sys.prefix):
        return sys.executable
    program, *words = _installer("cmdline")
    if Path(program).name != "uv":
        return program if Path(program).name.startswith("python") else sys.executable
    words = [part for word in words for part in word.split("=", 1)]
    requested = [value for option, value in itertools.pairwise(words) if option in ("--python", "-p")]
    system = ["--system"] if "--system" in words else []
    return _unisolated(program, "python", "find", *system, *requested[-1:]) or sys.executable


@functools.cache
def _installed_torch() -> tuple[str, str] | None:
    """The folder and version of the user's PyTorch."""
    tag, folder, version = json.loads(_unisolated(_target_python(), "-P", "-c", _PROBE) or "[null, null, null]")
    return (folder, version) if folder and tag == sys.implementation.cache_tag else None


def _torch_requirements(settings: Settings) -> list[str]:
    """PyTorch, where the user has none: the installer then picks the same release to build against and to install."""
    if _OPTION in (settings or {}):
        return []
    dependencies = tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]
    [wanted] = (requirement for requirement in map(Requirement, dependencies) if requirement.name == "torch")
    if (installed := _installed_torch()) is None:
        named = [word for word in _installer("cmdline") if re.match(r"torch\s*[<>=!~]=?\s*\d", word)]
        return [str(wanted), *named]  # as in `pip install . torch==2.13.0`
    if not wanted.specifier.contains(Version(installed[1]), prereleases=True):
        raise SystemExit(
            f"Systolic needs {wanted}, and installing it would replace your PyTorch {installed[1]}. "
            "Install a release in that range first."
        )
    return []


def _with_torch(settings: Settings) -> Settings:
    """CMake itself finds a PyTorch that the build can import."""
    if _OPTION in (settings or {}) or importlib.util.find_spec("torch") or not (installed := _installed_torch()):
        return settings
    return {**(settings or {}), _OPTION: installed[0]}


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return [*skbuild.get_requires_for_build_wheel(config_settings), *_torch_requirements(config_settings)]


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:
    return [*skbuild.get_requires_for_build_editable(config_settings), *_torch_requirements(config_settings)]


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    return skbuild.build_wheel(wheel_directory, _with_torch(config_settings), metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    return skbuild.build_editable(wheel_directory, _with_torch(config_settings), metadata_directory)
