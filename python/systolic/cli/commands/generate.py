"""Make pictures or videos with a Diffusers pipeline."""

import argparse
import contextlib
import dataclasses
import functools
import gc
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from systolic.cli.arguments import model_options, values
from systolic.cli.generation import chips, recorded, requests
from systolic.cli.generation.output import Output
from systolic.cli.generation.report import Report
from systolic.cli.messages import UsageError
from systolic.errors import UserError
from systolic.pictures.options import ModelOptions
from systolic.pictures.painter import Painter
from systolic.pictures.replicas import Replicas
from systolic.pictures.request import Request, Result, Size, Step
from systolic.requirements import open_device, require_diffusers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="a PNG, JPEG, WebP or MP4; {n} in it numbers each picture; default: out.png, or the next free name",
    )
    add("--enlarge", type=values.whole_number(1, 16), metavar="N", help="resample each picture to N times its size")
    add("--from-png", type=Path, metavar="FILE", help="take the model and every option not given from this picture")
    add(chips.AS_RANK, action="store_true", help=argparse.SUPPRESS)
    requests.add_arguments(parser)
    model_options.add_arguments(parser, model_is_optional=True)
    parser.set_defaults(parser=parser)


def _advance(bar: Any, is_last_job: bool, step: Step) -> None:
    bar.total = step.total
    bar.update(step.number - bar.n)
    if is_last_job and step.number == step.total:
        # The denoiser will not run again, so what was cached for it makes room for decoding, which needs the most.
        open_device().empty_cache()


def _paint(painter: Painter, jobs: list[Request], silent: bool) -> Iterator[tuple[int, Result]]:
    """Yields each request's index and result, and shows a progress bar meanwhile."""
    from tqdm import tqdm

    for index, job in enumerate(jobs):
        title = "denoising" if len(jobs) == 1 else f"denoising {index + 1} of {len(jobs)}"
        total = job.steps or painter.defaults.get("steps")
        with tqdm(desc=title, total=total, unit="step", leave=False, disable=silent) as bar:
            result = painter.paint(job, functools.partial(_advance, bar, index == len(jobs) - 1))
        yield index, result


def _one_by_one(asked: list[Request]) -> list[Request]:
    return [dataclasses.replace(each, seeds=(seed,)) for each in asked for seed in each.seeds]


def _run_here(painter: Painter, asked: list[Request], report: Report) -> None:
    painter.load()
    report.note(painter.notes)
    for request in asked:
        painter.check_prompts(request)
    report.collect(
        _paint(painter, _one_by_one(asked) if report.lists_files else asked, report.silent), len(asked[0].seeds)
    )


def _run_on_replicas(options: ModelOptions, count: int, asked: list[Request], report: Report) -> None:
    from tqdm import tqdm

    jobs = _one_by_one(asked)
    with Replicas(options, count) as replicas:
        report.note(replicas.notes)
        # The bar would run into the line of each numbered file, so it is shown only for a grid.
        shown = {"desc": "denoising", "unit": "picture", "leave": False, "disable": report.lists_files}
        with tqdm(chips.share_out(replicas, jobs), total=len(jobs), **shown) as results:
            report.collect(results, len(asked[0].seeds))


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    """Hides what the block imports from the garbage collector.

    PyTorch and Diffusers make a million objects that live as long as the process. The collector would search them
    again and again, during the imports, while pictures are made, and at exit.
    """
    if "torch" in sys.modules:  # Another program has called this command, and the collector is its own affair.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def run(args: argparse.Namespace) -> int:
    start = time.perf_counter()
    require_diffusers()
    if args.from_png:
        recorded.fill_in(args, args.parser)
    if args.model is None:
        raise UsageError("name a MODEL, or a picture to make again with --from-png (see systolic generate --help)")
    asked = requests.read(args)
    pictures = len(asked) * len(asked[0].seeds)
    output = Output(args.output, pictures)

    options = chips.options_of_process(args, model_options.read(args))
    with _importing():
        painter = Painter(options)
        # The other requests differ from the first only in their prompts and seeds.
        notes = painter.check(_one_by_one(asked[:1])[0] if output.is_numbered else asked[0])
    if args.seed and "generator" not in painter.model.parameters:
        raise UserError(f"{args.model} takes no --seed")
    size = Size(*(side * (args.enlarge or 1) for side in painter.size_of(asked[0])))
    output.expect(size, painter.model.makes_video and args.frames != 1)
    if args.chips > 1 and not args.as_rank:
        args.parallel = chips.choose(args, painter, pictures)
        if args.parallel != "replicas":
            return chips.start_ranks(args, asked[0].seeds[0])
        args.chips = min(args.chips, pictures)

    report = Report(args, output, start, silent=args.as_rank and os.environ["RANK"] != "0")
    report.note(notes)
    if args.chips > 1 and args.parallel == "replicas":
        _run_on_replicas(options, args.chips, asked, report)
    else:
        _run_here(painter, asked, report)
    return 0
