"""Small models and pictures, and the comparison of a painter's picture with that of Diffusers on the CPU."""

import dataclasses
import inspect

import diffusers
import numpy
import PIL.Image
import safetensors.torch
import torch

from systolic.pictures.options import ModelOptions
from systolic.pictures.painter import Painter
from systolic.pictures.request import Request, Size
from systolic.selftest import small, text

SIZE = Size(16, 16)
REQUEST = Request(small.PROMPT, seeds=(1,), size=SIZE, steps=2)


def photo(width=16, height=16, seed=0):
    pixels = numpy.random.default_rng(seed).integers(256, size=(4, 4, 3), dtype=numpy.uint8)
    return PIL.Image.fromarray(pixels).resize((width, height), PIL.Image.Resampling.BICUBIC)


def left_half(width=16, height=16):
    mask = PIL.Image.new("L", (width, height))
    mask.paste(255, (0, 0, width // 2, height))
    return mask


def load(model, **options):
    painter = Painter(ModelOptions(str(model), **{"dtype": "f32", **options}))
    painter.load()
    return painter


def paint(painter, on_step=None, **changes):
    """Returns the frames of the first picture, with values from 0 to 255."""
    frames = painter.paint(dataclasses.replace(REQUEST, **changes), on_step).pictures[0].frames
    return numpy.stack([numpy.asarray(frame, dtype=int) for frame in frames])


def expect(pipe, **arguments):
    """Makes the call that REQUEST stands for."""
    given = {"prompt": small.PROMPT, "num_inference_steps": 2, "generator": torch.Generator().manual_seed(1)}
    if "height" in inspect.signature(pipe.__call__).parameters:
        given |= SIZE._asdict()
    pipe.set_progress_bar_config(disable=True)
    return pipe(**given | arguments, output_type="np")[0][0] * 255


def assert_same(got, want, unlike=None):
    """Rounding to bytes moves a pixel by half a level. `unlike` is the picture without the feature under test."""
    assert numpy.abs(got - want).max() < 1
    assert unlike is None or numpy.abs(got - unlike).max() > 2


def write_lora(path, model, layers, prefix="transformer"):
    weights = {}
    for layer in layers:
        rows, columns = model.get_submodule(layer).weight.shape
        weights[f"{prefix}.{layer}.lora_A.weight"] = torch.randn(4, columns) / 4
        weights[f"{prefix}.{layer}.lora_B.weight"] = torch.randn(rows, 4) / 2
    safetensors.torch.save_file(weights, path)
    return path


def build(name):
    """Returns one of the selftest's pipelines or a relative of theirs, the same on every call."""
    if name == "kontext":
        return diffusers.FluxKontextPipeline(**small.build("flux").components)
    if name == "wan":
        return _wan()
    pipe = small.build(name)
    if name == "sd3":  # Its inpainting pipeline insists on the real number of channels.
        transformer = type(pipe.transformer).from_config(pipe.transformer.config, in_channels=16, out_channels=16)
        vae = type(pipe.vae).from_config(pipe.vae.config, latent_channels=16)
        pipe.register_modules(transformer=transformer.eval(), vae=vae.eval())
    if name == "flux2":  # The pipeline reads layers 10, 20 and 30 of its text encoder.
        config = pipe.text_encoder.config
        config.text_config.num_hidden_layers = 31
        transformer = type(pipe.transformer).from_config(pipe.transformer.config, joint_attention_dim=3 * text.WIDTH)
        pipe.register_modules(text_encoder=type(pipe.text_encoder)(config).eval(), transformer=transformer.eval())
    return pipe


def _wan():
    torch.manual_seed(0)
    vae = diffusers.AutoencoderKLWan(base_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1)
    transformer = diffusers.WanTransformer3DModel(
        **small.HEADS, text_dim=text.WIDTH, ffn_dim=text.WIDTH, num_layers=2, rope_max_seq_len=32
    )
    scheduler = diffusers.UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3)
    return diffusers.WanPipeline(
        tokenizer=text.t5_tokenizer(),
        text_encoder=text.t5(text.WIDTH).eval(),
        vae=vae.eval(),
        scheduler=scheduler,
        transformer=transformer.eval(),
    )
