"""The build backend finds the PyTorch of the environment that an isolated build hides."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
HOOKS = "import build_backend as b, json; print(json.dumps([b._torch_requirements(None), b._with_torch(None)]))"
# Like pip, it runs the hooks in its own interpreter, with only the build's requirements in sight.
INSTALLER = """
import os, subprocess, sys
hidden = {"PYTHONPATH": os.environ["BUILD_PATH"], "PYTHONNOUSERSITE": "1"}
sys.exit(subprocess.call([sys.executable, "-S", "-c", sys.argv[1]], env=os.environ | hidden))
"""


@pytest.fixture
def site(tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    return Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "venv"}))


@pytest.fixture
def hooks(tmp_path, site):
    requirements = tmp_path / "requirements"
    requirements.mkdir()
    for name in ("scikit_build_core", "packaging", "pathspec"):
        (requirements / name).symlink_to(Path(__import__(name).__file__).parent)

    def run(*arguments, **variables):
        variables["BUILD_PATH"] = os.pathsep.join([str(ROOT / "cmake"), str(requirements)])
        command = [tmp_path / "venv/bin/python", "-c", INSTALLER, HOOKS, *arguments]
        done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, check=False)
        return done.stderr if done.returncode else json.loads(done.stdout)

    return run


def put_torch(folder, version):
    (folder / "torch").mkdir(parents=True)
    (folder / "torch/__init__.py").write_text("raise SystemExit('a build has no need to import it')")
    (folder / "torch/version.py").write_text(f"__version__ = {version!r}")
    return [[], {"cmake.define.SYSTOLIC_TORCH": str(folder / "torch")}]


def test_pytorch_is_required_only_where_there_is_none(hooks, site):
    [[requirement], settings] = hooks()
    assert requirement.startswith("torch") and ">=2.11" in requirement and settings is None
    assert hooks(".", "torch==2.13.0", "torchvision==1") == [[requirement, "torch==2.13.0"], None]
    want = put_torch(site, "2.12.1+cu130")
    assert hooks() == want


def test_pytorch_is_found_wherever_python_finds_it(hooks, site, tmp_path):
    want = put_torch(tmp_path / "elsewhere", "2.15.0.dev20261001+cpu")
    assert hooks(PYTHONPATH=str(tmp_path / "elsewhere")) == want
    (site / "borrowed.pth").write_text(str(tmp_path / "elsewhere"))
    assert hooks() == want


def test_pytorch_is_found_among_the_users_packages(hooks, tmp_path):
    settings = tmp_path / "venv/pyvenv.cfg"
    settings.write_text(settings.read_text().replace("site-packages = false", "site-packages = true"))
    want = put_torch(tmp_path / "user/lib/python{}.{}/site-packages".format(*sys.version_info), "2.11.0")
    assert hooks(PYTHONUSERBASE=str(tmp_path / "user")) == want


def test_a_release_out_of_range_is_not_replaced(hooks, site):
    put_torch(site, "2.9.1")
    assert "would replace your PyTorch 2.9.1" in hooks()
