"""examples/flux.c draws what the Python pipeline does, from what `systolic compile` writes."""

import subprocess
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from systolic.binding import native_folder
from systolic.selftest import small

ROOT = Path(__file__).resolve().parents[3]
DRAW = ["--prompt", small.PROMPT, "--steps", 3, "--seed", 5, "--size", "32x16"]


@pytest.mark.parametrize("dtype", ["f32", pytest.param("bf16", marks=pytest.mark.slow)])
def test_the_c_example_draws_the_same(systolic, models, dtype):
    libraries = (native_folder() / "libsystolic_host.so").resolve().parent
    link = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lsystolic"]
    subprocess.run(["cc", f"-I{ROOT / 'include'}", ROOT / "examples/flux.c", *link, "-o", "flux"], check=True)
    needed = subprocess.run(["ldd", "flux"], capture_output=True, text=True, check=True).stdout.split()
    assert not [name for name in needed if name.startswith(("libpython", "libtorch", "libc10"))]

    assert systolic("compile", models / "flux", "-o", "engines", "--dtype", dtype, *DRAW).status == 0
    # A fused program skips roundings to bf16 that eager ops make, so there the pipeline runs the same engines.
    model = models / "flux" if dtype == "f32" else "engines"
    assert systolic("generate", model, "-o", "want.png", "--dtype", dtype, *DRAW).status == 0
    subprocess.run(["./flux", "engines", "got.ppm"], check=True)
    got, want = (np.asarray(PIL.Image.open(name), dtype=int) for name in ("got.ppm", "want.png"))
    assert got.shape == want.shape
    assert abs(got - want).max() <= 1 < want.std()
