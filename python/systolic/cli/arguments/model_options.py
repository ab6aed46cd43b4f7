"""The options that say which model to load and how, shared by `generate` and `serve`."""

import argparse
import itertools
from collections.abc import Callable, Iterable
from pathlib import Path

from systolic.cli.arguments import values
from systolic.cli.messages import flag
from systolic.pictures.calling import caches
from systolic.pictures.options import DTYPES, QUANTIZATIONS, SCHEDULERS, TEXT_ENCODERS, LoraOption, ModelOptions

_AS_GIVEN = (
    *("model", "config", "dtype", "quantize", "variant", "offload", "compile", "transformer", "vae"),
    *("controlnet", "ip_adapter", "image_encoder", "scheduler", "karras", "step_cache"),
)


def add_quantize(add: Callable[..., object]) -> None:
    add(
        "--quantize",
        type=str.lower,
        choices=QUANTIZATIONS,
        help="give the denoiser and the text encoders 8-bit linear layers",
    )


def add_arguments(parser: argparse.ArgumentParser, model_is_optional: bool = False) -> None:
    parser.add_argument(
        "model",
        nargs="?" if model_is_optional else None,
        metavar="MODEL",
        help="a name on the Hugging Face Hub, a folder of weights or of engines, or a single-file checkpoint",
    )
    add = parser.add_argument_group("the model's parts").add_argument
    add("--config", metavar="MODEL", help="the pipeline that a single-file checkpoint was made from; default: a guess")
    add("--variant", metavar="NAME", help="which of the model's weight files to read, such as fp16")
    add("--transformer", type=Path, metavar="FILE", help="a GGUF or safetensors file in place of the transformer")
    for part in TEXT_ENCODERS:
        add(flag(part), type=Path, metavar="FILE", help=f"a GGUF or safetensors file in place of the {part}")
    add("--vae", metavar="MODEL", help="another VAE, such as madebyollin/taesd")
    add("--lora", type=values.lora, action="append", metavar="FILE[:STRENGTH]", help="a LoRA; may be given again")
    add("--controlnet", metavar="MODEL", help="a ControlNet, which follows a control image")
    add("--ip-adapter", metavar="FILE", help="an IP-Adapter, which takes an image as a prompt")
    add("--image-encoder", metavar="MODEL", help="the IP-Adapter's; default: the folder image_encoder beside it")

    add = parser.add_argument_group("how it runs").add_argument
    add("--dtype", type=values.dtype, choices=DTYPES, help="default: bf16, or that of the engines")
    add_quantize(add)
    add("--offload", action="store_true", help="keep each model on the device only while it runs")
    add("--compile", action="store_true", help="run the denoiser and the image decoder as whole programs")
    add("--chips", type=values.chips, default=1, metavar="N", help="use N chips, with one process for each")
    add(
        "--parallel",
        choices=("replicas", "shards", "context"),
        help="what the chips divide: the pictures, the model's weights, or the tokens of each picture",
    )
    add("--scheduler", choices=SCHEDULERS, help="the sampler; default: the model's own")
    add("--karras", action="store_true", help="space the steps by Karras sigmas")
    add(
        "--step-cache",
        type=values.step_cache,
        nargs="?",
        const=caches.AUTOMATIC,
        metavar="KIND",
        help="skip work in similar steps, at some cost in quality: auto, first-block[:THRESHOLD] or taylor[:INTERVAL]",
    )


def named_loras(given: Iterable[tuple[Path, float]] | None) -> tuple[LoraOption, ...]:
    """Names each LoRA by its file's stem, with a number after it if that name is taken."""
    loras: dict[str, LoraOption] = {}
    for path, strength in given or ():
        names = itertools.chain([path.stem], (f"{path.stem}-{number}" for number in itertools.count(2)))
        name = next(each for each in names if each not in loras)
        loras[name] = LoraOption(name, path, strength)
    return tuple(loras.values())


def read(args: argparse.Namespace) -> ModelOptions:
    """Returns the options for a whole model on one chip. What --chips and --parallel mean is left to the command."""
    return ModelOptions(
        **{name: getattr(args, name) for name in _AS_GIVEN},
        text_encoders={part: getattr(args, part) for part in TEXT_ENCODERS if getattr(args, part)},
        loras=named_loras(args.lora),
    )
