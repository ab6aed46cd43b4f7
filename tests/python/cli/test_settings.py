"""Whatever the user gives takes effect, is refused, or is named as ignored. The PNG has only what was used."""

import json
import os
import shutil
from pathlib import Path

import diffusers
import numpy
import PIL.Image
import pytest
import torch

from systolic.selftest import small

QUICK = ["--steps", 1, "--size", 16, "--seed", 1]


def picture():
    with PIL.Image.open("out.png") as image:
        return numpy.asarray(image, dtype=int), image.text


def with_config(model, part, **changes):
    folder = Path(shutil.copytree(model, "model"))
    config = folder / part / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    return folder


@pytest.mark.parametrize(
    "line",
    [
        "generate m --vae a --vae=b",
        "generate m --seed 1 --see 2",
        "generate m --enlarge 1 --enlarge 2",
        "generate m -o a.png -o b.png",
        "compile m -o out --dtype bf16 --dtype f32",
        "compile m -o out -p a -p b",
        "inspect m --chip v4 --chip v5e",
        "run --chips 1 --chips 2 script.py",
        "selftest --timeout 1 --timeout 2",
    ],
)
def test_a_second_value_is_refused(systolic, line):
    result = systolic(*line.split())
    result.assert_refused("repeated")
    assert result.status == 2


@pytest.mark.parametrize("before", [[], ["--"]])
def test_run_passes_on_every_argument(systolic, monkeypatch, before):
    def execv(_, command):
        assert command[2:] == ["script.py", "--", "--chips", "2", "--"]
        raise SystemExit(7)

    monkeypatch.setattr(os, "execv", execv)
    Path("script.py").touch()
    assert systolic("run", *before, "script.py", "--", "--chips", 2, "--").status == 7


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("flux", ["--true-cfg", 1], "with a --true-cfg of 1"),
        ("sd", ["--guidance", 1], "with a --guidance of 1"),
        ("sd3", ["--guidance", 0], "with a --guidance of 0"),
    ],
)
def test_a_negative_prompt_that_would_not_be_read_is_refused(systolic, hollow, name, options, words):
    result = systolic("generate", hollow / name, "-p", "a", "--negative-prompt", "fog", *options)
    result.assert_refused("--negative-prompt", words)


def test_a_unet_that_embeds_its_guidance_reads_no_negative_prompt(systolic, hollow):
    model = with_config(hollow / "sd", "unet", time_cond_proj_dim=8)
    systolic("generate", model, "-p", "a", "--negative-prompt", "fog").assert_refused("at any --guidance")


def test_guidance_that_is_not_used_is_named_and_not_recorded(systolic, models):
    schnell = with_config(models / "flux", "transformer", guidance_embeds=False)
    result = systolic("generate", schnell, "-p", "a", *QUICK, "--guidance", 4, "--negative-prompt=")
    assert "takes no --guidance" in result.err
    assert not {"guidance", "negative_prompt"} & picture()[1].keys()
    assert (
        "between 0 and 1"
        in systolic("generate", models / "sd", "-p", "a", *QUICK, "--guidance", 0.5, "-o", "out.png").err
    )
    assert picture()[1]["guidance"] == "1.0"


@pytest.mark.parametrize("name", ["sd", "sdxl"])
def test_a_long_prompt_is_read_window_by_window(systolic, name):
    pipe = small.build(name)
    pipe.save_pretrained("model")
    texts = ["-p", "a red fox in snow under a tree", "--negative-prompt", "fog"]  # A letter is a token, and 14 fit.
    assert systolic("generate", "model", *texts, *QUICK, "--dtype", "f32", "--guidance", 50).status == 0
    first, second = (
        pipe.encode_prompt(
            prompt, device="cpu", num_images_per_prompt=1, do_classifier_free_guidance=True, negative_prompt=negative
        )
        for prompt, negative in [("a red fox in snow", "fog"), ("under a tree", "")]
    )
    embeddings = {
        "prompt_embeds": torch.cat([first[0], second[0]], 1),
        "negative_prompt_embeds": torch.cat([first[1], second[1]], 1),
        **dict(zip(["pooled_prompt_embeds", "negative_pooled_prompt_embeds"], first[2:], strict=False)),
    }
    options = {"steps": 1, "height": 16, "width": 16, "guidance_scale": 50}
    want = small.paint(name, pipe, None, **options, **embeddings).numpy() * 255
    cut = small.paint(name, pipe, texts[1], **options, negative_prompt="fog").numpy() * 255
    assert abs(picture()[0] - want).max() < 1 < abs(cut - want).max()


@pytest.mark.parametrize(
    ("command", "name", "options"),
    [
        ("generate", "flux", ["-p", "a " * 256]),
        ("generate", "flux2", ["-p", "a" * 513]),
        ("generate", "sd3", ["-p", "a", "--negative-prompt", "a " * 128]),
        ("compile", "flux", ["-o", "out", "-p", "a " * 256]),
    ],
)
def test_a_prompt_that_no_encoder_would_read_whole_is_refused(systolic, models, command, name, options):
    result = systolic(command, models / name, *options)
    assert result.status == 1
    assert "would be truncated" in result.err
    assert not list(Path().iterdir())


def test_a_size_that_the_pipeline_changes_is_refused(systolic, models, monkeypatch):
    prepare = diffusers.StableDiffusionPipeline.prepare_latents
    monkeypatch.setattr(
        diffusers.StableDiffusionPipeline, "prepare_latents", lambda *given: prepare(*given)[..., :8, :8]
    )
    assert "it made 16x16" in systolic("generate", models / "sd", "-p", "a", "--steps", 1, "--size", 24).err
    assert not list(Path().iterdir())


def test_compile_is_not_recorded_where_nothing_is_compiled(systolic, models):
    result = systolic("generate", models / "ddpm", "--steps", 1, "--offload", "--compile")
    assert "--compile is ignored" in result.err
    assert picture()[1]["compile"] == "no"


def test_a_variant_that_no_part_has_is_refused(systolic, models):
    systolic("generate", models / "ddpm", "--variant", "fp16").assert_refused("variant 'fp16'")
