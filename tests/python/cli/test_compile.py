"""`systolic compile`, and `generate` and `inspect` on what it writes."""

import json
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import torch
import transformers
from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker
from safetensors.torch import save_file

from engine.making import Tied, by_rows
from models.support import SLOW_ON_XLA
from systolic.cli import main
from systolic.selftest import small

DRAW = ["--prompt", small.PROMPT, "--steps", 2, "--seed", 1]


def pixels(path):
    return np.asarray(PIL.Image.open(path), dtype=int)


def assert_draws_the_same(systolic, engines, model, *options):
    assert systolic("generate", engines, *DRAW, *options, "-o", "got.png").status == 0
    assert systolic("generate", model, *DRAW, *options, "--dtype", "f32", "-o", "want.png").status == 0
    assert abs(pixels("got.png") - pixels("want.png")).max() <= 1
    assert PIL.Image.open("got.png").text["dtype"] == "f32"


@pytest.fixture(scope="module")
def compiled(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    assert main(["compile", str(models / "flux"), "-o", str(folder), "--dtype", "f32"]) == 0
    return folder


class TestFlux:
    pytestmark = SLOW_ON_XLA

    def test_the_engines_draw_what_the_model_does(self, systolic, compiled, models):
        assert not list(compiled.rglob("*.safetensors"))
        assert_draws_the_same(systolic, compiled, models / "flux", "--size", "32x16")

    def test_options_that_need_the_model_are_refused(self, systolic, compiled):
        systolic("generate", compiled, *DRAW, "--dtype", "f16").assert_refused("are f32", "compile again")
        systolic("generate", compiled, *DRAW, "--offload").assert_refused("holds engines", "--offload")
        systolic("compile", compiled, "-o", "again").assert_refused("holds engines already")

    def test_an_engine_that_is_damaged_cut_short_or_missing_is_named(self, systolic, compiled):
        folder = Path(shutil.copytree(compiled, "copy"))
        (folder / "vae.engine").write_bytes((compiled / "vae.engine").read_bytes()[:-9] + b"\xff" * 9)
        systolic("generate", folder, *DRAW).assert_refused("vae.engine", "checksum")
        (folder / "vae.engine").write_bytes((compiled / "vae.engine").read_bytes()[:-9])
        systolic("generate", folder, *DRAW).assert_refused("vae.engine")
        (folder / "vae.engine").unlink()
        systolic("generate", folder, *DRAW).assert_refused("lacks vae.engine")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sd3", "sd", "sdxl"])
def test_other_pipelines(systolic, name):
    small.build(name).save_pretrained("model")
    assert systolic("compile", "model", "-o", "engines", "--dtype", "f32").out.startswith("Wrote")
    assert_draws_the_same(systolic, "engines", "model", "--size", "32x16", "--count", 2)
    assert_draws_the_same(systolic, "engines", "model", "--guidance", 1, *["--scheduler", "dpm"] * (name != "sd3"))
    refused = systolic("generate", "engines", *DRAW, "--size", "8x4104" if name != "sd3" else 68)
    assert refused.status == 1
    assert ("does not serve this size" if name != "sd3" else "a side is at most") in refused.err


@pytest.mark.slow
def test_a_safety_checker_goes_with_the_engines(systolic):
    layers = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.CLIPConfig(text_config=layers, vision_config=layers | {"image_size": 8, "patch_size": 4})
    pipe = small.build("sd")
    pipe.register_modules(
        safety_checker=StableDiffusionSafetyChecker(config).eval(),
        feature_extractor=transformers.CLIPImageProcessor(size=8, crop_size=8),
    )
    pipe.safety_checker.concept_embeds_weights.data.fill_(-2)  # Every picture is over this threshold.
    pipe.save_pretrained("model")
    assert systolic("compile", "model", "-o", "engines", "--dtype", "f16").status == 0
    assert systolic("generate", "engines", *DRAW).status == 0
    assert pixels("out.png").max() == 0


def test_refusals_leave_nothing_behind(systolic, hollow):
    systolic("compile", hollow / "ddpm", "-o", "out").assert_refused("DDPMPipeline", "FluxPipeline")
    systolic("compile", hollow / "sd", "-o", "out", "--prompt", "fox").assert_refused("C example")
    systolic("compile", hollow / "flux", "-o", "out", "--steps", 2).assert_refused("--steps goes with --prompt")
    systolic("compile", hollow / "flux", "-o", "out").assert_refused("no weights")
    systolic("compile", hollow / "flux", "-o", hollow / "flux").assert_refused("is not empty")
    assert not list(Path().iterdir())
    Path("file").touch()
    systolic("compile", hollow / "flux", "-o", "file").assert_refused("cannot write file")


def test_inspect_describes_an_engine_file(systolic):
    file = Path("tied.engine")
    by_rows(Tied(), torch.ones(3, 8)).save(file)
    text = systolic("inspect", file).out
    assert all(words in text for words in ("format version 1", "float32 [rows, 8]", "1 to 9"))
    facts = json.loads(systolic("inspect", file, "--json", "--verify").out)
    assert facts["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["rows", 8]}]
    assert facts["dimensions"] == {"rows": {"min": 1, "max": 9}}
    assert (facts["version"], facts["file_bytes"]) == (1, file.stat().st_size)
    assert facts["weights"] == {"count": 5, "bytes": 4 * 89, "elements": {"float32": 89}, "verified": True}

    file.write_bytes(file.read_bytes()[:-1] + b"\x01")
    assert systolic("inspect", file).status == 0
    systolic("inspect", file, "--verify").assert_refused("checksum")
    file.write_text("not an engine")
    systolic("inspect", file).assert_refused("tied.engine")


@pytest.mark.slow
def test_a_lora_is_merged_and_a_folder_is_written_again(systolic, compiled, models):
    folder = Path(shutil.copytree(compiled, "engines"))
    (folder / "prompt.engine").touch()
    (folder / "mine.txt").touch()
    layers = ["transformer.transformer_blocks.0.attn.to_v", "text_encoder.encoder.layers.0.self_attn.v_proj"]
    shapes = {"A": (2, 32), "B": (32, 2)}
    weights = {f"{layer}.lora_{side}.weight": torch.randn(shapes[side]) for layer in layers for side in shapes}
    save_file(weights, "ink.safetensors")
    assert systolic("compile", models / "flux", "-o", folder, "--dtype", "f32", "--lora", "ink.safetensors").status == 0
    assert (folder / "mine.txt").exists()
    assert not (folder / "prompt.engine").exists()
    systolic("generate", folder, *DRAW, "--size", 32, "-o", "got.png")
    systolic("generate", compiled, *DRAW, "--size", 32, "-o", "plain.png")
    systolic(
        "generate",
        models / "flux",
        *DRAW,
        "--size",
        32,
        "--dtype",
        "f32",
        "--lora",
        "ink.safetensors",
        "-o",
        "want.png",
    )
    assert abs(pixels("got.png") - pixels("want.png")).max() <= 1 < abs(pixels("got.png") - pixels("plain.png")).max()
