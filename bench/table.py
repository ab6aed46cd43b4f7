"""Races every workload against the peers that can win on this processor, and prints the tables as Markdown."""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench import race, report, runtimes
from bench.contender import SETUPS, Contender

OURS = ["tpu-eager", "tpu-compile"]
# These are about dispatch and fusion, so they have peers of their own and no share of the ceiling.
SMALL = {"narrow": ["tpu-fused", "inductor-f32"], "chain": ["tpu-fused", "inductor-f32"]}
# Linear layers are most of the work in these, so they are also raced in 8 bits.
TRANSFORMERS = {"flux", "sd3", "t5"}


def _heats(workload: str) -> list[list[str]]:
    """PyTorch's bf16 is its fastest where the processor has bf16 instructions, and by far its slowest elsewhere."""
    if workload in SMALL:
        return [SMALL[workload]]
    if "bf16" in Path("/proc/cpuinfo").read_text():
        pytorch = ["cpu-bf16", "inductor-bf16"]
    else:
        pytorch = ["inductor-f32", *["cpu-f32-nhwc"] * (workload in {"unet", "vae"})]
    int8 = ["cpu-int8", "tpu-int8"] * (workload in TRANSFORMERS)
    return [heat for heat in (["tpu-f32"], pytorch, [*runtimes.installed(), *int8]) if heat]


def _speed_up(ours: Sequence[Contender], peers: Sequence[Contender]) -> report.SpeedUp | None:
    """Compares the fastest of `ours` with the peer that comes closest to it, in the rounds that both ran in."""
    best = min(ours, key=lambda each: each.median, default=None)
    ratios = {peer.name: best.speed_ups(peer) for peer in peers if best}
    return min(((statistics.median(each), name) for name, each in ratios.items() if each), default=None)


def _result(field: Sequence[Contender], ceilings: Sequence[dict[str, float]]) -> report.Result:
    def named(*names: str) -> list[Contender]:
        return [each for each in field if each.name in names]

    def row(each: Contender) -> report.Row:
        ratio = _speed_up(named(*OURS), [each])
        return report.Row(each.median, each.times[0], ratio[0] if ratio else float("nan"), each.peak, each.error)

    peers = [each for each in field if SETUPS[each.name].device == "cpu"]
    return report.Result(
        ceiling=max(each["multiply_gflops"] for each in ceilings),
        int8_ceiling=max(each["int8_gflops"] for each in ceilings),
        rows={each.name: row(each) for each in field},
        speed_ups={
            "bf16 against unquantised peers": _speed_up(named(*OURS), [p for p in peers if not SETUPS[p.name].int8]),
            "int8 against all peers": _speed_up(named("tpu-int8"), peers),
            "int8 against our bf16": _speed_up(named("tpu-int8"), named(*OURS)),
            "f32 against PyTorch's": _speed_up(named("tpu-f32"), named(race.REFERENCE)),
        },
    )


def _output(*command: Any) -> Any:
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=race.TOLERANCE, default=list(race.TOLERANCE))
    add("--kernel-bench", type=Path, default=Path("build/bench/src/host/kernels/kernel_bench"), metavar="PROGRAM")
    add("--chart", type=Path, metavar="PNG", help="also draw a chart, and link to it")
    race.add_options(parser)
    args = parser.parse_args()

    isa = _output(sys.executable, "-m", "systolic", "info", "--json")["isa"]
    probe = (args.kernel_bench, "ceiling", isa, str(args.threads))
    results, wrong = {}, []
    for workload in args.workloads:
        print(f"racing on {workload}", file=sys.stderr)
        before = _output(*probe)
        field = race.Race(workload, args).run(OURS, _heats(workload))
        wrong += [f"{workload}: {fault}" for fault in race.faults(workload, field)]
        results[workload] = _result([each for each in field if not each.fault], [before, _output(*probe)])
    print(report.markdown(results, args.chart))
    for line in wrong:
        print(line, file=sys.stderr)
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
