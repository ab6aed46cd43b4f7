"""Estimate whether a pipeline fits on a chip, or describe an engine file."""

import argparse
import json
import os
from pathlib import Path
from typing import Any

from systolic.cli.arguments import model_options, values
from systolic.cli.engines import report as engine_report
from systolic.cli.messages import printable
from systolic.errors import UserError
from systolic.pictures.calling.plan import batch_argument
from systolic.pictures.loading.model import Model
from systolic.pictures.options import DTYPES
from systolic.pictures.request import MAX_SIDE, Size

_FOR_MODELS = ("chip", "chips", "height", "width", "frames", "count", "dtype", "quantize")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, side = parser.add_argument, values.whole_number(1, MAX_SIDE)
    add(
        "model", metavar="MODEL|FILE", help="a pipeline's name on the Hugging Face Hub or its folder, or an engine file"
    )
    add("--chip", metavar="NAME", help="such as v5e; default: SYSTOLIC_CHIP, or else v6e")
    add("--chips", type=values.chips, metavar="N", help="how many there are; default: 1")
    add("--height", type=side, metavar="H", help="of the image; default: the width, or else the model's")
    add("--width", type=side, metavar="W", help="of the image; default: the height, or else the model's")
    add("--frames", type=values.whole_number(1, 10_000), metavar="N", help="of a video; default: the pipeline's")
    add("--count", type=values.whole_number(1, 256), metavar="N", help="images made at once; default: 1")
    add("--dtype", type=values.dtype, choices=DTYPES, help="default: bf16")
    model_options.add_quantize(add)
    add("--verify", action="store_true", help="check an engine file's weights against their checksums")
    add("--json", action="store_true", help="print one JSON object")


def _arguments(args: argparse.Namespace, model: Model) -> dict[str, Any]:
    """Returns the arguments with which the pipeline is called."""
    offered = {}
    if args.height or args.width:
        size = Size(args.width or args.height, args.height or args.width)
        model.check_size(size)
        offered = size._asdict()
    if args.frames:
        if not model.makes_video:
            raise UserError(f"{model.name} makes still pictures, so leave out --frames")
        offered["num_frames"] = args.frames
    if args.count:
        if args.count > 1 and not batch_argument(model.pipeline, args.count):
            raise UserError(f"{model.name} makes one image at a time")
        offered |= batch_argument(model.pipeline, args.count)
    return {name: value for name, value in offered.items() if name in model.parameters}


def _estimate(args: argparse.Namespace) -> None:
    import torch

    from systolic import _C

    chips = {chip.name: chip for chip in _C.chips()}
    name = args.chip or os.environ.get("SYSTOLIC_CHIP") or "v6e"
    if name not in chips:
        raise UserError(f"there is no chip {name!r}: choose among {', '.join(chips)}")
    model = Model(args.model)
    arguments = _arguments(args, model)

    from systolic.cli.estimate import report

    dtype = getattr(torch, DTYPES[args.dtype or "bf16"])
    facts = report.gather(model, chips[name], args.chips or 1, dtype, args.quantize, arguments)
    print(json.dumps(facts, indent=2) if args.json else printable(report.render(facts)))


def run(args: argparse.Namespace) -> None:
    path = Path(args.model)
    if not path.is_file():
        if args.verify:
            raise UserError(f"--verify is for engine files, and there is no file {args.model}")
        _estimate(args)
        return
    if given := [name for name in _FOR_MODELS if getattr(args, name)]:
        raise UserError(f"--{given[0]} is for a pipeline's folder or name, and {args.model} is a file")
    engine_report.run(path, as_json=args.json, verify=args.verify)
