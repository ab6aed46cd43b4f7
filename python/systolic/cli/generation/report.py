"""Writes the pictures of `systolic generate` as they arrive, and tells the user what was done."""

import argparse
import re
import time
from collections.abc import Iterable
from pathlib import Path

from systolic.cli.generation.output import Output, arrange
from systolic.cli.messages import in_units, printable, say
from systolic.pictures.request import Picture, Result, Size


def _process_peak() -> int:
    """Returns bytes. Unlike getrusage, this leaves out what the parent process held when it started this one."""
    return 1024 * int(re.findall(rb"VmHWM:\s*(\d+)", Path("/proc/self/status").read_bytes())[0])


class Report:
    """A silent one only takes the results, as every rank but the first must."""

    def __init__(self, args: argparse.Namespace, output: Output, start: float, silent: bool) -> None:
        self._args, self._output, self._start = args, output, start
        self.silent, self.lists_files = silent, output.is_numbered
        self._said: set[str] = set()

    def note(self, notes: Iterable[str]) -> None:
        """Says each note once, however many pictures it concerns."""
        for note in notes:
            if note not in self._said and not self.silent:
                self._said.add(note)
                say(note)

    def _write(self, pictures: list[Picture], seeds: int, number: int = 1) -> str:
        """Adds the settings that only the command line knows, and returns a line that names the file."""
        args = self._args
        picture = arrange(pictures, seeds, args.enlarge or 1)
        added = {name: getattr(args, name) for name in ("mask", "control_image", "ip_image")}
        added["image"] = "\n".join(map(str, args.image or ()))
        if args.chips > 1:
            added |= {"chips": args.chips, "parallel": args.parallel}
        picture.settings.update({name: str(value) for name, value in added.items() if value})
        path = self._output.write(picture, number)
        drawn = f"seed {picture.settings.get('seed')}" if len(pictures) == 1 else f"{len(pictures)} images"
        return f"Wrote {printable(path)} ({Size(*picture.image.size)}, {drawn})"

    def collect(self, results: Iterable[tuple[int, Result]], seeds: int) -> None:
        """Takes each request's index and result, in any order."""
        loaded, peak, count = time.perf_counter(), 0, 0
        waiting: dict[int, list[Picture]] = {}
        for index, result in results:
            self.note(result.notes)
            peak, count = max(peak, result.peak_memory), count + len(result.pictures)
            if not self.lists_files:
                waiting[index] = result.pictures
            elif not self.silent:
                print(self._write(result.pictures, 1, index + 1), flush=True)
        painted = time.perf_counter()
        if self.silent:
            return
        grid = [picture for index in sorted(waiting) for picture in waiting[index]]
        done = self._write(grid, seeds) if grid else f"Made {count} {'picture' if count == 1 else 'pictures'}"
        is_here = self._args.chips == 1 or self._args.as_rank  # Otherwise this process holds no model.
        process = f"{in_units(_process_peak())} in the process, " if is_here else ""
        print(
            f"{done} in {time.perf_counter() - self._start:.1f} s, {painted - loaded:.1f} s of it generating; "
            f"peak memory {process}{in_units(peak)} on the device"
        )
