"""Each way of installing leaves the user's PyTorch in place and gives a working device, away from the checkout."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy
import PIL.Image
import pytest
import torch

from systolic.binding.release import release_of
from systolic.selftest import small

ROOT = Path(__file__).resolve().parents[3]
THIS = release_of(torch.__version__)
OTHER = os.environ.get("OTHER_TORCH")
USE = "import torch; print(torch.__version__.partition('+')[0], torch.ones(3, device='tpu').sum().item())"

pytestmark = [pytest.mark.install, pytest.mark.skipif(not OTHER, reason="`make test-install` names a second release")]


class Environment:
    """A new virtual environment that has a release of PyTorch."""

    def __init__(self, folder, release):
        self.folder, self.scripts = folder, folder / "venv/bin"
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(("PYTHON", "SYSTOLIC_"))}
        self.variables = inherited | {"SYSTOLIC_PLUGIN": "host", "SYSTOLIC_FALLBACK": "error"}
        self.variables["XDG_CACHE_HOME"] = str(folder / "cache")
        self.run(sys.executable, "-m", "venv", self.scripts.parent)
        self.install(f"torch=={release}", "numpy")

    def run(self, program, *arguments, **variables):
        command, variables = [self.scripts / program, *arguments], self.variables | variables
        done = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done

    def install(self, *requirements):
        self.run("pip", "install", "--no-compile", "--no-cache-dir", *requirements)

    def works_on(self, release):
        assert self.run("python", "-c", USE).stdout == f"{release} 3.0\n"
        library = json.loads(self.run("systolic", "info", "--json").stdout)["library"]
        assert Path(library).resolve().is_relative_to(self.scripts.parent)


def test_wheel(tmp_path):
    """It is the one that `make wheel` built last."""
    wheel = max((ROOT / "dist").glob("systolic-*-manylinux_*.whl"), key=lambda path: path.stat().st_mtime)
    user = Environment(tmp_path, OTHER)
    user.variables["PATH"] = str(user.scripts)  # which has no compiler
    user.install(f"systolic[diffusers,jax] @ {wheel.as_uri()}")
    user.works_on(OTHER)
    checks = json.loads(user.run("systolic", "selftest", "--json").stdout)["checks"]
    assert {check["group"] for check in checks if check["outcome"] == "passed"} == {"ops", "pipelines", "speed"}

    addition = "import jax; x = jax.numpy.add(1, 1); print(x, x.device.platform)"
    assert user.run("python", "-c", addition, JAX_PLATFORMS="systolic").stdout == "2 systolic\n"

    user.install(f"torch=={THIS}")
    user.works_on(THIS)
    pipe = small.build("sd")
    pipe.save_pretrained(tmp_path / "model")
    user.run("systolic", "generate", "model", "--prompt", small.PROMPT, "--steps", "2", "--seed", "1", "--dtype", "f32")
    with PIL.Image.open(tmp_path / "out.png") as image:
        assert numpy.abs(numpy.asarray(image) - small.paint("sd", pipe).numpy() * 255).max() < 1


def test_sdist(tmp_path):
    """Then PyTorch is changed, and the one line that says what to do is followed."""
    user = Environment(tmp_path, THIS)
    user.run(sys.executable, "-m", "build", "--no-isolation", "--sdist", "--outdir", tmp_path, ROOT)
    user.install(*tmp_path.glob("*.tar.gz"))
    user.works_on(THIS)

    user.install(f"torch=={OTHER}")
    [line] = user.run("python", "-c", "import torch").stderr.splitlines()
    user.run(*shlex.split(line.partition("run: ")[2]))
    user.works_on(OTHER)
    user.run("pip", "uninstall", "--yes", "systolic")
    assert not list(tmp_path.glob("venv/lib/*/site-packages/systolic/**/*.so"))


def test_git(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("the source is not a git checkout")
    user = Environment(tmp_path, OTHER)
    # Older releases of pip refuse a named requirement whose URL has no host.
    user.install("systolic @ " + ROOT.as_uri().replace("file://", "git+file://localhost", 1))
    user.works_on(OTHER)
