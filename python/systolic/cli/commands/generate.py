"""Make pictures or videos with a Diffusers pipeline."""

import argparse
import dataclasses
import functools
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from systolic.cli.arguments import model_options, values
from systolic.cli.generation import chips, recorded, requests
from systolic.cli.generation.output import Output, arrange
from systolic.cli.messages import UsageError, in_units, printable, say
from systolic.errors import UserError
from systolic.pictures.painter import Painter
from systolic.pictures.request import Picture, Request, Result, Size, Step
from systolic.requirements import require_diffusers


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


def _process_peak() -> int:
    """Returns bytes. Unlike getrusage, this leaves out what the parent process held when it started this one."""
    return 1024 * int(re.findall(rb"VmHWM:\s*(\d+)", Path("/proc/self/status").read_bytes())[0])


def _advance(bar: Any, step: Step) -> None:
    bar.total = step.total
    bar.update(step.number - bar.n)


def _paint(painter: Painter, jobs: list[Request], silent: bool) -> Iterator[tuple[int, Result]]:
    """Yields each request's index and result, and shows a progress bar meanwhile."""
    from tqdm import tqdm

    for index, job in enumerate(jobs):
        title = "denoising" if len(jobs) == 1 else f"denoising {index + 1} of {len(jobs)}"
        total = job.steps or painter.defaults.get("steps")
        with tqdm(desc=title, total=total, unit="step", leave=False, disable=silent) as bar:
            result = painter.paint(job, functools.partial(_advance, bar))
        yield index, result


class _Report:
    """Writes the pictures, and says what was done. Each note is said once."""

    def __init__(self, args: argparse.Namespace, output: Output, silent: bool) -> None:
        self._start = time.perf_counter()
        self._args, self._output, self._silent = args, output, silent
        self._said: set[str] = set()

    def note(self, notes: Iterable[str]) -> None:
        for note in notes:
            if note not in self._said and not self._silent:
                self._said.add(note)
                say(note)

    def _write(self, pictures: list[Picture], seeds: int, number: int = 1) -> str:
        args = self._args
        picture = arrange(pictures, seeds, args.enlarge or 1)
        sources = {name: getattr(args, name) for name in ("mask", "control_image", "ip_image")}
        sources["image"] = "\n".join(map(str, args.image or ()))
        picture.settings.update({name: str(path) for name, path in sources.items() if path})
        path = self._output.write(picture, number)
        drawn = f"seed {picture.settings.get('seed')}" if len(pictures) == 1 else f"{len(pictures)} images"
        return f"Wrote {printable(path)} ({Size(*picture.image.size)}, {drawn})"

    def collect(self, results: Iterable[tuple[int, Result]], seeds: int) -> None:
        """The results may come in any order."""
        loaded, peak, count = time.perf_counter(), 0, 0
        waiting: dict[int, list[Picture]] = {}
        for index, result in results:
            self.note(result.notes)
            peak, count = max(peak, result.peak_memory), count + len(result.pictures)
            if not self._output.is_numbered:
                waiting[index] = result.pictures
            elif not self._silent:
                print(self._write(result.pictures, 1, index + 1), flush=True)
        painted = time.perf_counter()
        if self._silent:
            return
        grid = [picture for index in sorted(waiting) for picture in waiting[index]]
        done = self._write(grid, seeds) if grid else f"Made {count} {'picture' if count == 1 else 'pictures'}"
        print(
            f"{done} in {time.perf_counter() - self._start:.1f} s, {painted - loaded:.1f} s of it generating; "
            f"peak memory {in_units(_process_peak())} in the process, {in_units(peak)} on the device"
        )


def _one_by_one(asked: list[Request]) -> list[Request]:
    return [dataclasses.replace(each, seeds=(seed,)) for each in asked for seed in each.seeds]


def run(args: argparse.Namespace) -> int:
    require_diffusers()
    if args.from_png:
        recorded.fill_in(args, args.parser)
    if args.model is None:
        raise UsageError("name a MODEL, or a picture to make again with --from-png (see systolic generate --help)")
    asked = requests.read(args)
    seeds = asked[0].seeds
    output = Output(args.output, len(asked) * len(seeds))
    is_follower = args.as_rank and os.environ["RANK"] != "0"
    report = _Report(args, output, is_follower)

    painter = Painter(dataclasses.replace(model_options.read(args), shards=args.chips))
    model = painter.model
    if args.seed and "generator" not in model.parameters:
        raise UserError(f"{model.name} takes no --seed")
    notes = painter.check(asked[0])  # The others differ only in their prompts.
    size = Size(*(side * (args.enlarge or 1) for side in painter.size_of(asked[0])))
    output.expect(size, model.makes_video and args.frames != 1)
    if args.chips > 1 and not args.as_rank:
        return chips.start_ranks(args, seeds[0])

    report.note(notes)
    painter.load()
    report.note(painter.notes)
    for request in asked:
        painter.check_prompts(request)
    report.collect(_paint(painter, _one_by_one(asked) if output.is_numbered else asked, is_follower), len(seeds))
    return 0
