"""The C example builds against the installed libsystolic.so, by its pkg-config file and by its CMake package."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from systolic.binding import native_folder

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"


def check_program(program):
    assert "[libsystolic.so.0]" in subprocess.check_output(["readelf", "--dynamic", program], text=True)
    done = subprocess.run([program, program.parent, "out.ppm"], capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "prompt.engine" in done.stderr  # it has opened the device, and looked for its files


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
def test_pkg_config(tmp_path):
    variables = os.environ | {"PKG_CONFIG_PATH": str(native_folder() / "pkgconfig")}
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "systolic"], env=variables, text=True)
    rpath = f"-Wl,-rpath,{native_folder()}"
    subprocess.run(["cc", EXAMPLES / "flux.c", *shlex.split(flags), rpath, "-o", tmp_path / "flux"], check=True)
    check_program(tmp_path / "flux")


def test_cmake(tmp_path):
    cmake = [sys.executable, "-m", "cmake"]
    subprocess.run(
        [*cmake, "-S", EXAMPLES, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={native_folder().parent}"], check=True
    )
    subprocess.run([*cmake, "--build", tmp_path], check=True)
    check_program(tmp_path / "flux")
