"""Names a release of PyTorch without importing it. The build runs this file as a script, on the package's folder."""

import runpy
import sys
from pathlib import Path


def release_of(version: str) -> str:
    """The CPU and CUDA builds of a release share a binding, but two builds from source do not."""
    public, _, local = version.partition("+")
    return f"{public}+{local}" if local.startswith("git") else public


def release_in(torch_folder: Path) -> str:
    return release_of(runpy.run_path(str(torch_folder / "version.py"))["__version__"])


if __name__ == "__main__":
    print(release_in(Path(sys.argv[1])))
