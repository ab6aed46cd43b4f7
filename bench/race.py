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
import statistics
import sys
from collections.abc import Sequence

import numpy as np

from bench.contender import SETUPS, WARM_UP_CALLS, Contender, start, usable_cpus

REFERENCE = "cpu-f32"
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


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=int, default=7, choices=range(1, 100), metavar="N")
    parser.add_argument("--threads", type=int, default=usable_cpus())
    parser.add_argument("--timeout", type=float, default=900, help="seconds allowed for one call")


def race(workload: str, names: Sequence[str], options: argparse.Namespace) -> list[Contender]:
    """The reference comes first in the result."""
    contenders: dict[str, Contender] = {}
    with contextlib.ExitStack() as running:
        for shift in range(WARM_UP_CALLS + options.rounds):
            for name in dict.fromkeys([REFERENCE, *names]):
                if name not in contenders:  # Started in turn, so that no set-up runs during another's first call.
                    contenders[name] = running.enter_context(start(name, workload, options.threads))
                output = contenders[name].call(shift, options.timeout)
                if name == REFERENCE:
                    if output is None:
                        sys.exit(f"{workload}: {REFERENCE} {contenders[name].fault}")
                    reference = output
                if output is not None:
                    contenders[name].errors.append(
                        float(np.linalg.norm(output - reference) / np.linalg.norm(reference))
                    )
    return list(contenders.values())


def faults(workload: str, contenders: Sequence[Contender]) -> list[str]:
    found = []
    for each in contenders:
        setup = SETUPS[each.name]
        tolerance = F32_TOLERANCE if setup.dtype == "float32" else TOLERANCE[workload]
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

    contenders = race(args.workload, args.only, args)
    finished = [each for each in contenders if not each.fault]
    for each in finished:
        print(
            f"{each.name:14} {each.median:8.3f} s   first call {each.times[0]:7.2f} s   "
            f"peak {each.peak:5.2f} GiB   error {each.error:.1e}"
        )
    fastest = {SETUPS[each.name].device: each for each in sorted(finished, key=lambda each: -each.median)}
    verdict, ratio = "nothing to compare", 0.0
    if "tpu" in fastest:
        ours, peer = fastest["tpu"], fastest["cpu"]
        ratios = ours.speed_ups(peer)
        ratio = statistics.median(ratios)
        verdict = f"{ours.name} is {ratio:.2f}x {peer.name} ({min(ratios):.2f} to {max(ratios):.2f})"
    wrong = faults(args.workload, contenders)
    print(f"{args.workload}:", "; ".join([verdict, *wrong]))
    return int(bool(wrong) or ratio < args.need)


if __name__ == "__main__":
    sys.exit(main())
