"""`systolic generate`, when it has all that it needs."""

import errno
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy
import PIL.Image
import pytest
import safetensors.torch
import torch

from cli.commands import COMMAND
from systolic.selftest import small


@pytest.fixture
def generate(systolic, models):
    def run(name, *options):
        result = systolic("generate", models / name, "--steps", 2, "-o", "out.png", *options)
        assert result.status == 0, result.err
        with PIL.Image.open("out.png") as image:
            return numpy.asarray(image, dtype=int), image.text, result

    return run


def files():
    return sorted(path.name for path in Path().iterdir())


@pytest.mark.parametrize("offload", [[], ["--offload"]])
def test_the_picture_is_the_pipelines(generate, offload):
    options = ["--size", "48x32", "--guidance", 2, "--seed", 1, "--dtype", "f32", "--negative-prompt", "fog"]
    launches = torch.tpu.stats()["launches"]
    pixels, _, _ = generate("sd", "--prompt", small.PROMPT, *options, *offload)
    expected = small.paint("sd", small.build("sd"), width=48, guidance_scale=2, negative_prompt="fog")
    assert numpy.abs(pixels - expected.numpy() * 255).max() < 1
    assert torch.tpu.stats()["launches"] > launches
    assert files() == ["out.png"]


@pytest.mark.parametrize("offload", [[], ["--offload"]])
def test_compile_gives_the_same_picture_in_fewer_launches(generate, offload):
    def paint(*options):
        before = torch.tpu.stats()["launches"]
        pixels, text, _ = generate(
            "flux", "--prompt", "a", "--size", 32, "--seed", 1, "--dtype", "f32", *offload, *options
        )
        return pixels, text["compile"], torch.tpu.stats()["launches"] - before

    eager, compiled = paint(), paint("--compile")
    assert numpy.abs(eager[0] - compiled[0]).max() <= 1
    assert (eager[1], compiled[1]) == ("no", "yes") and compiled[2] < eager[2] - 200


def test_it_shows_progress_and_closes_with_time_and_memory(generate):
    _, _, result = generate("sd", "--prompt", "a", "--seed", 5)
    assert re.search(r"denoising.*0/2", result.err)
    assert re.fullmatch(r"Wrote out.png \(32x32, seed 5\) in [\d.]+ s.*peak memory [\d.]+ [MG]iB.*\n", result.out)


def test_the_settings_in_the_file_make_the_picture_again(generate, models):
    pixels, text, _ = generate("flux", "--prompt", "a fox", "--size", 32)
    expected = {"model": str(models / "flux"), "size": "32x32", "steps": "2", "guidance": "3.5", "dtype": "bf16"}
    assert expected.items() <= text.items()
    options = [f"--{key}={text[key]}" for key in ("prompt", "size", "steps", "guidance", "seed", "dtype")]
    assert (generate("flux", *options)[0] == pixels).all()


@pytest.mark.parametrize("prompt", ["", "café", "赤い狐 🦊 שועל", 'two\nlines\r\n\t"$(x)" %s {0} \\', "-a "])
def test_any_prompt_is_kept_intact(generate, prompt):
    assert generate("sd", f"--prompt={prompt}")[1]["prompt"] == prompt


def test_options_that_the_pipeline_lacks_are_named_and_left_out(generate):
    pixels, text, result = generate("ddpm", "--prompt", "a fox", "--guidance", 3, "--size", 16)
    assert pixels.shape == (16, 16, 3)
    assert "takes no --prompt" in result.err
    assert "takes no --guidance" in result.err
    assert not {"prompt", "guidance"} & text.keys()


@pytest.mark.parametrize("scheduler", ["ddim", "dpm"])
def test_a_grid_holds_the_image_of_each_seed(generate, scheduler):
    options = ["--dtype", "f32", "--scheduler", scheduler]
    grid, text, _ = generate("ddpm", *options, "--seed", 4, "--count", 3)
    assert text["seed"] == "4,5,6"
    assert text["scheduler"].lower().startswith(scheduler)
    assert grid.shape == (32, 32, 3)
    assert numpy.abs(grid[16:, :16] - generate("ddpm", *options, "--seed", 6)[0]).max() <= 1
    assert numpy.abs(grid[:16] - generate("ddpm", *options, "--seed", "4,5")[0]).max() <= 1
    assert (grid[:16, :16] != grid[:16, 16:]).any()


def test_enlarge(generate):
    assert generate("ddpm", "--enlarge", 3)[0].shape == (48, 48, 3)


def test_a_variant_of_the_weights(systolic):
    small.build("ddpm", torch.float16).save_pretrained("half", variant="fp16")
    assert systolic("generate", "half", "--steps", 1, "--variant", "fp16", "--dtype", "float16").status == 0


def test_a_link_is_followed_and_permissions_are_kept(generate):
    target = Path("kept.png")
    target.touch(mode=0o600)
    Path("out.png").symlink_to(target)
    generate("ddpm")
    assert Path("out.png").is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert target.read_bytes().startswith(b"\x89PNG")


class TestFailingLate:
    """The file that was there stays, and nothing else is left."""

    @pytest.fixture(autouse=True)
    def earlier_picture(self, in_an_empty_folder):
        Path("out.png").write_text("earlier")
        yield
        assert Path("out.png").read_text() == "earlier"
        assert set(files()) <= {"out.png", "model"}

    @pytest.fixture
    def weights(self, models):
        return next(Path(shutil.copytree(models / "ddpm", "model")).glob("unet/*.safetensors"))

    def test_a_full_disk(self, systolic, models, monkeypatch):
        def write_bytes(path, data):
            path.write_text("PNG")
            raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(Path, "write_bytes", write_bytes)
        result = systolic("generate", models / "ddpm", "--steps", 1, "-o", "out.png")
        assert result.status == 1
        assert result.err.endswith("systolic: cannot write out.png: No space left on device\n")

    def test_damaged_weights(self, systolic, weights):
        weights.write_bytes(weights.read_bytes()[:1000])
        result = systolic("generate", "model")
        assert result.status == 1
        assert result.err.splitlines()[-1].startswith("systolic: cannot load model")

    def test_pixels_that_are_not_numbers(self, systolic, weights):
        tensors = safetensors.torch.load(weights.read_bytes())
        tensors["conv_out.bias"].fill_(torch.nan)
        safetensors.torch.save_file(tensors, weights)
        result = systolic("generate", "model", "--steps", 1)
        assert result.status == 1
        assert result.err.endswith("pixels that are not numbers\n")

    def test_ctrl_c(self, models):
        with subprocess.Popen(
            [*COMMAND, "generate", models / "ddpm", "--steps", "1000", "--count", "16"],
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509 (background jobs ignore it)
        ) as process:
            seen = b""
            while not re.search(rb" [1-9]\d*/1000", seen) and (more := process.stderr.read1()):
                seen += more
            process.send_signal(signal.SIGINT)
            rest = process.communicate(timeout=60)[1]
        assert process.returncode == 130
        assert rest.endswith(b"systolic: interrupted\n")
        assert b"Traceback" not in rest
