"""Write a Diffusers pipeline as engine files, for `systolic generate` or a C program to run."""

import argparse
import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import systolic
from systolic.cli.arguments import model_options, values
from systolic.cli.drafts import draft_in
from systolic.cli.messages import in_units, printable, say
from systolic.errors import UserError, describe
from systolic.pictures.calling import plan, prompts
from systolic.pictures.loading import engines, int8
from systolic.pictures.loading.loader import Loader
from systolic.pictures.loading.model import Model
from systolic.pictures.loading.source import INDEX
from systolic.pictures.options import DTYPES, ModelOptions
from systolic.pictures.request import MAX_STEPS, SEEDS, Request
from systolic.requirements import DEVICE, open_device

_PROMPT = f"prompt{engines.SUFFIX}"
_FOR_PROMPT = ("size", "steps", "guidance", "seed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name on the Hugging Face Hub, a folder, or a single-file checkpoint")
    add("--config", metavar="MODEL", help="the pipeline that a single-file checkpoint was made from; default: a guess")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write")
    add("--dtype", type=values.dtype, choices=DTYPES, default="bf16", help="default: bf16")
    model_options.add_quantize(add)
    add("--variant", metavar="NAME", help="which of the model's weight files to read, such as fp16")
    add("--lora", type=values.lora, action="append", metavar="FILE[:STRENGTH]", help="a LoRA to merge into the weights")
    add = parser.add_argument_group(f"for FLUX's C example, which reads {_PROMPT}").add_argument
    add("-p", "--prompt", type=values.unicode_text, metavar="TEXT", help="write it, with this prompt's embeddings")
    add("--size", type=values.size, metavar="WxH", help="such as 512 or 768x512; default: the model's")
    add("--steps", type=values.whole_number(1, MAX_STEPS), metavar="N", help="denoising steps; default: the pipeline's")
    add("--guidance", type=values.weight, metavar="X", help="guidance scale; default: the pipeline's")
    add("--seed", type=values.whole_number(0, SEEDS - 1), metavar="N", help="of the noise; default: 0")


@contextlib.contextmanager
def _draft_of(output: Path) -> Iterator[Path]:
    """Yields a folder whose contents replace those of the same names in `output`, if the block succeeds."""
    try:
        with draft_in(output, create=True, index=INDEX, obsolete=[_PROMPT]) as draft:
            held = [path.name for path in output.iterdir() if not path.name.startswith(".")]
            if held and not (INDEX in held and f"vae{engines.SUFFIX}" in held):
                raise UserError(f"{output} is not empty, and systolic compile did not write it")
            yield draft
    except OSError as error:
        raise UserError(f"cannot write {output}: {error.strerror or error}") from error


def _check(args: argparse.Namespace, model: Model) -> None:
    from systolic.cli.engines.exports import EXPORTS

    kind = model.pipeline.__name__
    if model.engines:
        raise UserError(f"{model.name} holds engines already; give the model that they were made from")
    if kind not in EXPORTS:
        raise UserError(f"{model.name} is a {kind}, and only these can be compiled: {', '.join(EXPORTS)}")
    if args.prompt is not None and kind != "FluxPipeline":
        raise UserError(f"--prompt is for the C example, which runs FLUX, and {model.name} is a {kind}")


def _prompt_arguments(args: argparse.Namespace, options: ModelOptions, loader: Loader) -> dict[str, Any]:
    """Returns the arguments of the call that the C example repeats."""
    import torch

    request = Request(args.prompt, size=args.size, steps=args.steps, guidance=args.guidance)
    planned = plan.make(loader.model, options, loader.loras, request)
    for note in planned.notes:
        say(note)
    size = args.size._asdict() if args.size else {}
    return {**planned.arguments, **size, "generator": torch.Generator().manual_seed(args.seed or 0)}


def _write_parts(pipe: Any, folder: Path) -> None:
    import torch

    from systolic.cli.engines.exports import EXPORTS

    exports = EXPORTS[type(pipe).__name__]
    if (
        type(pipe).__name__ == "StableDiffusionXLPipeline"
        and pipe.vae.config.force_upcast
        and pipe.vae.dtype == torch.half
    ):
        torch.nn.Module.to(pipe.vae, torch.float32)  # That pipeline does the same before it decodes.
    for part, component in pipe.components.items():
        if component is None:
            continue
        if part not in exports:
            component.save_pretrained(folder / part)
            continue
        try:
            # Within the declared ranges, these models branch on sizes only to choose a tensor's layout.
            engine = systolic.compile(exports[part](pipe), config=component.config, check_guards=False)
        except Exception as error:
            raise UserError(f"cannot compile the {part}: {describe(error)}") from error
        file = folder / f"{part}{engines.SUFFIX}"
        engine.save(file)
        del engine  # The engine holds a copy of the weights that are mapped from their files.
        (component.save_config if hasattr(component, "save_config") else component.config.save_pretrained)(
            folder / part
        )
        say(f"compiled the {part} ({in_units(file.stat().st_size)})")
    pipe.save_config(folder)


def _write_prompt(arguments: dict[str, Any], folder: Path) -> None:
    from systolic.cli.engines.exports import flux_prompt

    exported = flux_prompt(Loader(ModelOptions(str(folder))).load(DEVICE)[0], arguments)
    systolic.compile(exported).save(folder / _PROMPT)


def run(args: argparse.Namespace) -> None:
    start = time.perf_counter()
    if args.prompt is None and (given := [name for name in _FOR_PROMPT if getattr(args, name) is not None]):
        raise UserError(f"--{given[0]} goes with --prompt; the other engines serve any {given[0]}")
    with _draft_of(args.output) as draft:
        _check(args, Model(args.model, args.config))
        loras = tuple(each for each in model_options.named_loras(args.lora) if each.strength)
        options = ModelOptions(args.model, args.config, args.dtype, args.quantize, args.variant, loras=loras)
        loader = Loader(options)
        arguments = {} if args.prompt is None else _prompt_arguments(args, options, loader)
        open_device()
        pipe, _ = loader.load("cpu")
        prompts.check(pipe, args.model, arguments)
        # Rounding to 8 bits would erase much of a merged LoRA, so beside such layers it stays a product of its own.
        if loras and not int8.has_8_bit_layers(pipe.components.values()):
            pipe.fuse_lora(components=list(pipe.get_list_adapters()))  # By default FLUX leaves out its text encoder.
            pipe.unload_lora_weights()
        _write_parts(pipe, draft)
        del pipe
        if arguments:
            _write_prompt(arguments, draft)
        sizes = [file.stat().st_size for file in draft.glob(f"*{engines.SUFFIX}")]
    print(
        f"Wrote {len(sizes)} engines ({in_units(sum(sizes))}) to {printable(args.output)} "
        f"in {time.perf_counter() - start:.1f} s"
    )
