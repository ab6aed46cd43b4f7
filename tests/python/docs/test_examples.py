"""Runs the Python and C blocks of the README and the guide.

A folder wins over a name on the Hub, so the examples run unchanged in a folder that has small pipelines under the
names of the large ones. tests/python/jax_plugin runs the page on JAX.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import diffusers
import pytest
import safetensors.torch
import torch

from docs.manual import GUIDE, ROOT, blocks, run_python
from pipelines import quantised
from systolic.binding import native_folder
from systolic.selftest import small

STAND_INS = {
    "google/ddpm-cifar10-32": "ddpm",
    "black-forest-labs/FLUX.1-dev": "flux",
    "black-forest-labs/FLUX.1-schnell": "flux",
    "black-forest-labs/FLUX.2-dev": "flux2",
}
TESTED_APART = {"chips.md", "engines.md", "jax.md", "server.md"}


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    for name, kind in STAND_INS.items():
        small.build(kind).save_pretrained(folder / name)
    quantised.write(folder / "flux1-dev-Q8_0.gguf", small.build("flux").transformer)
    layer = "transformer.transformer_blocks.0.attn.to_q"
    lora = {
        f"{layer}.lora_A.weight": torch.randn(2, small.WIDTH),
        f"{layer}.lora_B.weight": torch.randn(small.WIDTH, 2),
    }
    for name in ("ink", "frost"):
        safetensors.torch.save_file(lora, folder / f"{name}.safetensors")
    return folder


@pytest.fixture(autouse=True)
def among_the_stand_ins(stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path, dirs_exist_ok=True))
    # FLUX's default size is not part of its saved configuration, so the stand-in would paint 4,096 patches.
    small_side = property(lambda pipe: small.SIDE // 2, lambda pipe, value: None)
    monkeypatch.setattr(diffusers.FluxPipeline, "default_sample_size", small_side, raising=False)
    precision = torch.get_float32_matmul_precision()
    yield
    torch.set_float32_matmul_precision(precision)
    torch.compiler.reset()


@pytest.mark.parametrize(
    "page",
    [page for page in GUIDE if blocks(page, "python") and page.name not in TESTED_APART],
    ids=lambda page: page.name,
)
def test_a_page_runs_on_the_device(page):
    before = torch.tpu.stats()["launches"]
    run_python(page)
    assert torch.tpu.stats()["launches"] > before


def test_the_c_program_runs_the_engine_that_python_saved():
    page = ROOT / "docs/guide/engines.md"
    run_python(page)
    (program,) = blocks(page, "c")
    Path("main.c").write_text(program)
    libraries = (native_folder() / "libsystolic_host.so").resolve().parent
    link = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lsystolic"]
    subprocess.run(["cc", "-Wall", "-Werror", f"-I{ROOT / 'include'}", "main.c", *link, "-o", "main"], check=True)
    subprocess.run(["./main"], check=True, env=os.environ | {"SYSTOLIC_PLUGIN": "host"})


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_page_on_several_chips(ranks):
    """The number of chips is fixed when a process opens the device, so this page needs processes of its own."""
    Path("script.py").write_text("".join(blocks(ROOT / "docs/guide/chips.md", "python")))
    command = [sys.executable, "-m", "systolic", "run", "--chips", str(ranks), "script.py"]
    subprocess.run(command, check=True, env=os.environ | {"SYSTOLIC_PLUGIN": "host", "SYSTOLIC_CHIPS": "8"})
