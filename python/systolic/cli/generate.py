"""Make a picture with a Diffusers pipeline."""

import argparse
import os
import re
import secrets
import time
from pathlib import Path
from typing import Any

import systolic
from systolic.cli import engines, parts, picture, prompts, sharding, values
from systolic.cli.device import DEVICE, open_device
from systolic.cli.messages import CommandError, in_units, say
from systolic.cli.model import SCHEDULERS, Model

_NOT_FOR_ENGINES = ("offload", "variant", "transformer", "lora")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, number = parser.add_argument, values.whole_number
    add("model", metavar="MODEL", help="a name on the Hugging Face Hub, or a folder of weights or of engines")
    add("-p", "--prompt", type=values.unicode_text, metavar="TEXT", help="what to draw, if the model takes a prompt")
    add("--negative-prompt", type=values.unicode_text, metavar="TEXT", help="what to leave out")
    add("-o", "--output", type=Path, default=Path("out.png"), metavar="FILE", help="default: out.png")
    add("--size", type=values.size, metavar="WxH", help="such as 512 or 768x512; default: the model's")
    add("--steps", type=number(1, 10_000), metavar="N", help="denoising steps; default: the pipeline's")
    add("--guidance", type=values.weight, metavar="X", help="guidance scale; default: the pipeline's")
    add("--seed", type=values.seeds, metavar="N[,N...]", help="several make a grid; default: a random one")
    add("--dtype", type=values.dtype, choices=values.DTYPES, help="default: bf16, or that of the engines")
    add("--offload", action="store_true", help="keep each model on the device only while it runs")
    add("--compile", action="store_true", help="run the denoiser and the image decoder as whole programs")
    add("--chips", type=values.chips, default=1, metavar="N", help="shard the model over N chips, one process each")
    add(sharding.AS_RANK, action="store_true", help=argparse.SUPPRESS)
    add("--scheduler", choices=SCHEDULERS, help="DDIM or DPM-Solver++ in place of the model's own")
    add("--variant", metavar="NAME", help="which of the model's weight files to read, such as fp16")
    add("--transformer", type=Path, metavar="FILE", help="a quantised GGUF file in place of the model's transformer")
    add("--lora", type=Path, metavar="FILE", help="a LoRA to apply, as a safetensors file")
    add("--count", type=number(1, 256), metavar="N", help="make a grid of N images, from consecutive seeds")
    add("--enlarge", type=number(1, 16), default=1, metavar="N", help="resample each image to N times its size")


def _seeds(args: argparse.Namespace) -> list[int]:
    """One for each image."""
    given = args.seed or [secrets.randbelow(values.SEEDS)]
    if len(given) == 1:
        return [(given[0] + i) % values.SEEDS for i in range(args.count or 1)]
    if args.count not in (None, len(given)):
        raise CommandError(f"--seed lists {len(given)} seeds, but --count is {args.count}")
    return given


def _arguments(args: argparse.Namespace, model: Model, seeds: list[int]) -> dict[str, Any]:
    """What the pipeline is called with, beside its settings."""
    import torch

    if args.seed and "generator" not in model.parameters:
        raise CommandError(f"{model.name} takes no --seed")
    # Noise is drawn on the CPU, so a seed means the same picture on every plugin and at every place in a grid.
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    offered = {
        **(args.size._asdict() if args.size else {}),
        **model.count_argument(len(seeds)),
        "generator": generators if len(seeds) > 1 else generators[0],
        # Unconditional pipelines cannot make an array of bf16, and some of the others leave their tensors unscaled.
        "output_type": "np" if "prompt" in model.parameters else "pt",
    }
    return {name: value for name, value in offered.items() if name in model.parameters}


def _suit_engines(args: argparse.Namespace, model: Model) -> None:
    """Takes their dtype, and refuses the options that need the model itself."""
    options = {"--chips": args.chips > 1} | {f"--{name}": getattr(args, name) for name in _NOT_FOR_ENGINES}
    if refused := [option for option, is_given in options.items() if is_given]:
        raise CommandError(f"{model.name} holds engines, which cannot be combined with {refused[0]}")
    own = values.dtype(engines.dtype_name(model.engines))
    if args.dtype not in (None, own):
        raise CommandError(f"the engines in {model.name} are {own}; for {args.dtype}, run systolic compile again")
    args.dtype = own
    if args.compile:
        say(f"{model.name} holds engines, which are compiled already, so --compile is ignored")


def _compile(pipe: Any, offloaded: bool) -> bool:
    """Gives whether anything could be compiled. Offloading hooks cannot be traced, so only what they leave alone is."""
    options = {"backend": DEVICE, "dynamic": False}
    compiled = False
    for denoiser in filter(None, (getattr(pipe, name, None) for name in ("transformer", "unet"))):
        if not offloaded:
            denoiser.compile(**options)
        elif getattr(denoiser, "_repeated_blocks", None):
            denoiser.compile_repeated_blocks(**options)
        else:
            continue
        compiled = True
    if decoder := getattr(getattr(pipe, "vae", None), "decoder", None):
        decoder.compile(**options)
    return compiled or bool(decoder)


def _side_step(pipe: Any) -> int:
    """What the pipeline rounds each side to, which its configuration does not always show."""
    processor = getattr(pipe, "image_processor", None)
    return int(getattr(processor, "config", {}).get("vae_scale_factor", 1))


def _paint(pipe: Any, arguments: dict[str, Any], dtype: str, silent: bool) -> Any:
    import numpy
    import torch

    pipe.set_progress_bar_config(desc="denoising", unit="step", leave=False, disable=silent)
    pixels = pipe(**arguments).images
    if torch.is_tensor(pixels):
        pixels = pixels.cpu().float().permute(0, 2, 3, 1).numpy()
    if not numpy.isfinite(pixels).all():
        advice = ": f16 overflows in some models, so try --dtype bf16" if dtype == "f16" else ""
        raise CommandError(f"the model gave pixels that are not numbers{advice}")
    return pipe.numpy_to_pil(pixels)


def _process_peak() -> int:
    """In bytes. Unlike getrusage, this leaves out what the parent process held when it started us."""
    return 1024 * int(re.findall(rb"VmHWM:\s*(\d+)", Path("/proc/self/status").read_bytes())[0])


def run(args: argparse.Namespace) -> int:
    start = time.perf_counter()
    seeds = _seeds(args)
    if args.chips > 1 and (args.offload or args.transformer or args.lora):
        raise CommandError("--chips cannot be combined with --offload, --transformer or --lora")
    picture.check_writable(args.output)
    model = Model(args.model)

    import torch

    if model.engines:
        _suit_engines(args, model)
    args.dtype = args.dtype or "bf16"
    dtype = getattr(torch, values.DTYPES[args.dtype])
    if args.size:
        model.check_size(args.size)
        model.check_decoding(args.size, len(seeds), dtype.itemsize)
    model.check_schedule(args.scheduler, args.steps)
    if args.offload and not model.pipeline.model_cpu_offload_seq:
        raise CommandError(f"a {model.pipeline.__name__} cannot be offloaded, so leave out --offload")
    if args.transformer:
        model.replace_transformer(args.transformer)
    if args.lora:
        model.add_lora(args.lora)
    settings = prompts.settings(args, model)
    arguments = _arguments(args, model, seeds)
    if args.chips > 1:
        model.shard(args.chips)
        if not args.as_rank:
            return sharding.start_ranks(args.chips, args.argv, None if args.seed else seeds[0])
    follows = args.as_rank and os.environ["RANK"] != "0"
    device = open_device()

    pipe = model.load(dtype, args.variant, args.scheduler, "cpu" if args.offload else DEVICE)
    if args.offload:
        parts.copy_mapped_weights(pipe)
        pipe.enable_model_cpu_offload(device=DEVICE)
    else:
        pipe.to(DEVICE)
    if args.compile and not model.engines and not _compile(pipe, args.offload):
        say(f"no part of {model.name} can be compiled{' with --offload' * args.offload}, so --compile is ignored")
        args.compile = False
    if args.size and "height" in arguments:
        model.check_multiple(args.size, _side_step(pipe))
    loaded = time.perf_counter()
    images = _paint(pipe, arguments | prompts.arguments(pipe, model, settings), args.dtype, follows)
    painted = time.perf_counter()
    if args.size not in (None, images[0].size):
        raise CommandError(f"{args.size} is impossible for {model.name}: it made {values.Size(*images[0].size)}")
    if follows:
        return 0

    image = picture.arrange(images, args.enlarge)
    settings |= {
        "model": args.model,
        **{name: getattr(args, name) for name in ("variant", "transformer", "lora") if getattr(args, name)},
        "size": values.Size(*images[0].size),
        **({"seed": ",".join(map(str, seeds))} if "generator" in arguments else {}),
        "dtype": args.dtype,
        "scheduler": type(pipe.scheduler).__name__,
        "offload": "yes" if args.offload else "no",
        "compile": "engines" if model.engines else "yes" if args.compile else "no",
        **({"chips": args.chips} if args.chips > 1 else {}),
        "enlarge": args.enlarge,
        "plugin": device.info()["plugin"],
        "Software": f"Systolic {systolic.__version__}",
    }
    picture.write(args.output, image, settings)
    drawn = f"seed {seeds[0]}" if len(seeds) == 1 else f"{len(seeds)} images"
    print(
        f"Wrote {str(args.output).encode(errors='replace').decode()} ({values.Size(*image.size)}, {drawn}) "
        f"in {time.perf_counter() - start:.1f} s, {painted - loaded:.1f} s of it generating; "
        f"peak memory {in_units(_process_peak())} in the process, "
        f"{in_units(device.max_memory_allocated())} on the device"
    )
    return 0
