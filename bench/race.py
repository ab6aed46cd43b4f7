"""Race device "tpu" against its peers on one workload.

    python -m bench.race flux
    python -m bench.race vae --only cpu-f32-nhwc inductor-f32 tpu-eager --need 1.0

Each contender lives in a process of its own, with cold caches. After two warm-up calls they take turns, round
by round, on inputs that change every round. The verdict is the median over rounds of the fastest peer's time
divided by that of the fastest "tpu" contender. Error is the largest relative L2 distance from cpu-f32's output
in any round. The exit status is 0 only if every contender finished, every "tpu" error is within the workload's
tolerance, and the verdict reaches --need.
"""

import argparse
import contextlib
import itertools
import statistics
import sys
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from bench.contender import SETUPS, Contender, start, usable_cpus

REFERENCE = "cpu-f32"
WARM_UP_CALLS = 2
# 1.25 times the error of PyTorch's own bfloat16 arithmetic on the CPU.
TOLERANCE = {
    "flux": 0.0085,
    "sd3": 0.0092,
    "unet": 0.0175,
    "vae": 0.0172,
    "t5": 0.0183,
    "narrow": 0.025,
    "chain": 0.005,
}
F32_TOLERANCE = 1e-4
# 1.4 times the error of rotated 8-bit linear layers that are simulated in f32.
INT8_TOLERANCE = TOLERANCE | {"flux": 0.026, "sd3": 0.025, "unet": 0.036, "t5": 0.07}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=int, default=7, choices=range(1, 100), metavar="N")
    parser.add_argument("--threads", type=int, default=usable_cpus())
    parser.add_argument("--timeout", type=float, default=900, help="seconds allowed for one call")


class Race:
    """Contenders take turns on one workload. Since memory would not hold all at once, peers can come in heats."""

    def __init__(self, workload: str, options: argparse.Namespace) -> None:
        self._workload, self._options = workload, options
        self._references: dict[int, NDArray[np.float32]] = {}  # by shift
        self._numbers = itertools.count()
        self.contenders: dict[str, Contender] = {}

    def run(self, throughout: Sequence[str], heats: Sequence[Sequence[str]]) -> list[Contender]:
        """The reference joins the first heat, and comes first in the result."""
        with contextlib.ExitStack() as staying:
            for heat in [[REFERENCE, *heats[0]], *heats[1:]]:
                with contextlib.ExitStack() as leaving:
                    names = list(dict.fromkeys([*heat, *throughout]))
                    for name in names:
                        if name not in self.contenders:
                            self._warm_up(name, staying if name in throughout else leaving)
                    for shift in range(WARM_UP_CALLS, WARM_UP_CALLS + self._options.rounds):
                        number = next(self._numbers)
                        for each in map(self.contenders.__getitem__, names):
                            if self._call(each, shift):
                                each.rounds[number] = each.times[-1]
        return list(self.contenders.values())

    def _warm_up(self, name: str, running: contextlib.ExitStack) -> None:
        self.contenders[name] = running.enter_context(start(name, self._workload, self._options.threads))
        for shift in range(WARM_UP_CALLS):
            self._call(self.contenders[name], shift)

    def _call(self, contender: Contender, shift: int) -> bool:
        output = contender.call(shift, self._options.timeout)
        if output is None:
            if contender.name == REFERENCE:
                sys.exit(f"{self._workload}: {REFERENCE} {contender.fault}")
            return False
        reference = self._references.setdefault(shift, output)
        contender.errors.append(float(np.linalg.norm(output - reference) / np.linalg.norm(reference)))
        return True


def fastest(contenders: Iterable[Contender], device: str) -> Contender | None:
    finished = [each for each in contenders if not each.fault and SETUPS[each.name].device == device]
    return min(finished, key=lambda each: each.median, default=None)


def faults(workload: str, contenders: Sequence[Contender]) -> list[str]:
    found = []
    for each in contenders:
        setup = SETUPS[each.name]
        narrow = INT8_TOLERANCE if setup.int8 else TOLERANCE
        tolerance = F32_TOLERANCE if setup.dtype == "float32" else narrow[workload]
        if each.fault:
            found.append(f"{each.name} {each.fault}")
        elif setup.device == "tpu" and not each.error <= tolerance:
            found.append(f"{each.name} is off by {each.error:.1e}")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", choices=TOLERANCE)
    parser.add_argument("--only", nargs="+", choices=SETUPS, default=["tpu-eager"], help=f"{REFERENCE} always runs")
    parser.add_argument("--need", type=float, default=0, help="speed-up over the fastest peer")
    add_options(parser)
    args = parser.parse_args()

    contenders = Race(args.workload, args).run([], [args.only])
    finished = [each for each in contenders if not each.fault]
    for each in finished:
        print(
            f"{each.name:14} {each.median:8.3f} s   first call {each.times[0]:7.2f} s   "
            f"peak {each.peak:5.2f} GiB   error {each.error:.1e}"
        )
    ours, peer = fastest(finished, "tpu"), fastest(finished, "cpu")
    verdict, ratio = "nothing to compare", 0.0
    if ours and peer:
        ratios = ours.speed_ups(peer)
        ratio = statistics.median(ratios)
        verdict = f"{ours.name} is {ratio:.2f}x {peer.name} ({min(ratios):.2f} to {max(ratios):.2f})"
    wrong = faults(args.workload, contenders)
    print(f"{args.workload}:", "; ".join([verdict, *wrong]))
    return int(bool(wrong) or ratio < args.need)


if __name__ == "__main__":
    sys.exit(main())
