"""Measure everything in docs/performance.md, and print it as Markdown: `python -m bench.table`."""

import argparse
import statistics
import sys

from bench import race, small_op
from bench.contender import Contender, prepare_environment

HEADER = """\
| Workload | cpu-f32 | tpu-eager | Speed-up (range) | First call, tpu | Peak, cpu-f32 | Peak, tpu | Error |
|---|--:|--:|--:|--:|--:|--:|--:|"""


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.2 else f"{seconds * 1000:.1f} ms"


def _row(workload: str, peer: Contender, ours: Contender) -> str:
    ratios = ours.speed_ups(peer)
    cells = [
        workload,
        _duration(peer.median),
        _duration(ours.median),
        f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        _duration(ours.times[0]),
        f"{peer.peak:.2f} GiB",
        f"{ours.peak:.2f} GiB ({ours.peak / peer.peak:.2f})",
        f"{ours.error:.1e}",
    ]
    return f"| {' | '.join(cells)} |"


def _machine() -> str:
    import torch

    info = torch.get_device_module("tpu").info()
    return (
        f"{info['device_kind']}, {info['threads']} threads, instruction set {info['isa']}, PyTorch {torch.__version__}."
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=race.TOLERANCE, default=list(race.TOLERANCE))
    race.add_options(parser)
    args = parser.parse_args()

    wrong = []
    print(HEADER, flush=True)
    for workload in args.workloads:
        peer, ours = race.race(workload, ["tpu-eager"], args)
        wrong += [f"{workload}: {fault}" for fault in race.faults(workload, [ours])]
        if not ours.fault:
            print(_row(workload, peer, ours), flush=True)
    # PyTorch is imported here only now, since a child's peak memory starts from its parent's.
    prepare_environment(args.threads)
    print("", small_op.table(), "", _machine(), sep="\n")
    for line in wrong:
        print(line, file=sys.stderr)
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
