"""Measure everything in docs/performance.md, and print it as Markdown: `python -m bench.table`."""

import argparse
import statistics
import sys
from collections.abc import Callable

from bench import race, small_op
from bench.contender import Contender, prepare_environment

OURS = ["tpu-eager", "tpu-fused", "tpu-compile"]
INDUCTOR = "inductor-f32"
Results = dict[str, dict[str, Contender]]  # by workload, then by name


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.2 else f"{seconds * 1000:.1f} ms"


def _time(each: Contender, reference: Contender) -> str:
    ratio = f" ({statistics.median(each.speed_ups(reference)):.2f}x)"
    return _duration(each.median) + ("" if each is reference else ratio)


def _memory(each: Contender, reference: Contender) -> str:
    return f"{each.peak:.2f} GiB" + ("" if each is reference else f" ({each.peak / reference.peak:.2f})")


def _table(title: str, results: Results, names: list[str], cell: Callable[[Contender, Contender], str]) -> str:
    rows = [[title, *names], ["---", *["--:"] * len(names)]]
    for workload, field in results.items():
        rows.append([workload, *(cell(field[name], field[race.REFERENCE]) if name in field else "" for name in names)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _machine() -> str:
    import torch

    info = torch.get_device_module("tpu").info()
    return (
        f"{info['device_kind']}, {info['threads']} threads, instruction set {info['isa']}, PyTorch {torch.__version__}."
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=race.TOLERANCE, default=list(race.TOLERANCE))
    parser.add_argument("--inductor", nargs="*", default=["narrow"], help="the workloads that Inductor runs too")
    race.add_options(parser)
    args = parser.parse_args()

    wrong = []
    results: Results = {}
    for workload in args.workloads:
        print(f"racing on {workload}", file=sys.stderr)
        field = race.race(workload, [*OURS, INDUCTOR] if workload in args.inductor else OURS, args)
        wrong += [f"{workload}: {fault}" for fault in race.faults(workload, field)]
        results[workload] = {each.name: each for each in field if not each.fault}
    everyone = [race.REFERENCE, INDUCTOR, *OURS]
    print(_table("Time (speed-up)", results, everyone, _time))
    print(_table("First call", results, everyone, lambda each, _: _duration(each.times[0])))
    print(_table("Peak memory (ratio)", results, [race.REFERENCE, *OURS], _memory))
    print(_table("Error", results, OURS, lambda each, _: f"{each.error:.1e}"), flush=True)
    # PyTorch is imported here only now, since a child's peak memory starts from its parent's.
    prepare_environment(args.threads)
    print(small_op.table(), "", _machine(), sep="\n")
    for line in wrong:
        print(line, file=sys.stderr)
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
