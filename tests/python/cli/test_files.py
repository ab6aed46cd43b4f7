"""`systolic generate` with --transformer and --lora."""

import shutil
from pathlib import Path

import gguf
import numpy
import PIL.Image
import pytest
import safetensors.torch
import torch

from pipelines import quantised
from systolic.selftest import small

LAYERS = ["transformer_blocks.0.attn.to_v", "single_transformer_blocks.0.proj_mlp"]


def write_lora(path, shapes, prefix="transformer"):
    """Gives what it adds to each layer's weight."""
    pairs = {name: (torch.randn(4, columns) / 4, torch.randn(rows, 4) / 2) for name, (rows, columns) in shapes.items()}
    start = f"{prefix}." if prefix else ""
    named = {
        f"{start}{name}.lora_{side}.weight": pair[i] for name, pair in pairs.items() for i, side in enumerate("AB")
    }
    safetensors.torch.save_file(named, path)
    return {name: up @ down for name, (down, up) in pairs.items()}


@pytest.mark.parametrize("options", [[], ["--compile"], ["--offload"]])
def test_a_lora_on_a_quantised_transformer(systolic, models, options):
    shutil.copytree(models / "flux", "model")
    Path("model/transformer/diffusion_pytorch_model.safetensors").unlink()
    pipe = small.build("flux")
    quantised.write("flux.gguf", pipe.transformer)
    plain = small.paint("flux", pipe, max_sequence_length=512).numpy() * 255
    weights = {name: pipe.transformer.get_submodule(name).weight for name in LAYERS}
    for name, change in write_lora("ink.safetensors", {name: each.shape for name, each in weights.items()}).items():
        weights[name] += change
    expected = small.paint("flux", pipe, max_sequence_length=512).numpy() * 255

    files = ["--transformer", "flux.gguf", "--lora", "ink.safetensors"]
    settings = ["--prompt", small.PROMPT, "--steps", 2, "--seed", 1, "--size", small.SIDE, "--dtype", "f32"]
    result = systolic("generate", "model", *files, *settings, *options)
    assert result.status == 0, result.err
    with PIL.Image.open("out.png") as image:
        assert numpy.abs(numpy.asarray(image) - expected).max() < 1 < numpy.abs(plain - expected).max() / 4
        assert (image.text["transformer"], image.text["lora"]) == ("flux.gguf", "ink.safetensors")


def test_extensions_may_be_in_any_case(systolic, models):
    quantised.write("FLUX.GGUF", small.build("flux").transformer)
    write_lora("INK.SafeTensors", {LAYERS[0]: (32, 32)})
    files = ["--transformer", "FLUX.GGUF", "--lora", "INK.SafeTensors", "-o", "FOX.PNG"]
    assert systolic("generate", models / "flux", "-p", "a", "--steps", 1, "--size", small.SIDE, *files).status == 0
    assert PIL.Image.open("FOX.PNG").text["lora"] == "INK.SafeTensors"


def test_a_lora_in_kohyas_form_for_the_unet_and_the_text_encoder(systolic, models):
    layers = [f"lora_te_text_model_encoder_layers_0_self_attn_{name}_proj" for name in ("q", "out")]
    layers.append("lora_unet_down_blocks_1_attentions_0_transformer_blocks_0_attn1_to_q")
    shapes = {"lora_down.weight": (2, 32), "lora_up.weight": (32, 2), "alpha": ()}
    weights = {f"{layer}.{name}": torch.rand(shape) for layer in layers for name, shape in shapes.items()}
    safetensors.torch.save_file(weights, "ink.safetensors")
    result = systolic("generate", models / "sd", "-p", "a", "--steps", 1, "--size", 16, "--lora", "ink.safetensors")
    assert result.status == 0, result.err


@pytest.fixture(scope="module")
def bad(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad")
    (folder / "text").write_text("version https://git-lfs.github.com/spec/v1\n")
    (folder / "empty").touch()
    quantised.write(folder / "other.gguf", torch.nn.Linear(32, 32))
    (folder / "short.gguf").write_bytes((folder / "other.gguf").read_bytes()[:-600])
    quantised.save(
        folder / "ternary.gguf", {"weight": (numpy.zeros((1, 54), numpy.uint8), gguf.GGMLQuantizationType.TQ1_0)}
    )
    model = small.build("flux").transformer
    del model.proj_out
    quantised.write(folder / "partial.gguf", model)
    safetensors.torch.save_file({"weight": torch.ones(1)}, folder / "plain.safetensors")
    write_lora(folder / "wide.safetensors", {LAYERS[0]: (7, 32)})
    write_lora(folder / "unet.safetensors", {"mid_block.proj": (8, 8)}, "unet")
    write_lora(folder / "deep.safetensors", {LAYERS[0]: (32, 32), "transformer_blocks.7.attn.to_q": (32, 32)})
    layers = {f"transformer.{LAYERS[0]}": (32, 32), "unet.mid_block.proj": (8, 8)}
    write_lora(folder / "mixed.safetensors", layers, None)
    return folder


@pytest.mark.parametrize(
    ("name", "option", "file", "words"),
    [
        ("flux", "--transformer", "missing.gguf", "No such file"),
        ("flux", "--transformer", ".", "Is a directory"),
        ("flux", "--transformer", "text", "not a GGUF file"),
        ("flux", "--transformer", "empty", "not a GGUF file"),
        ("flux", "--transformer", "short.gguf", "cut short"),
        ("flux", "--transformer", "ternary.gguf", "holds TQ1_0 weights"),
        ("sd", "--transformer", "other.gguf", "has no transformer"),
        ("flux", "--lora", "missing.safetensors", "No such file"),
        ("flux", "--lora", "text", "not a safetensors file"),
        ("flux", "--lora", "plain.safetensors", "holds no LoRA weights"),
        ("ddpm", "--lora", "wide.safetensors", "takes no LoRA"),
    ],
)
def test_a_bad_file_is_refused_before_any_weight_is_read(systolic, hollow, bad, name, option, file, words):
    systolic("generate", hollow / name, "--prompt", "a fox", option, bad / file).assert_refused(words)


@pytest.mark.parametrize(
    "file", ["other.gguf", "partial.gguf", *(f"{name}.safetensors" for name in ("wide", "unet", "deep", "mixed"))]
)
def test_a_file_for_another_model_is_refused(systolic, models, bad, file):
    option = "--transformer" if file.endswith(".gguf") else "--lora"
    result = systolic("generate", models / "flux", "--prompt", "a fox", option, bad / file)
    assert (result.status, result.out) == (1, "")
    assert f"{file} does not fit this model" in result.err.splitlines()[-1]
