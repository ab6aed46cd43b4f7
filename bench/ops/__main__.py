"""Each op runs eagerly in f32 on the host plugin and on PyTorch's CPU kernels, with the same threads, and the best of
several calls counts. The common ops run at the sizes of real models, and their results are compared. Then ops of
PyTorch's OpInfo database run on one of their samples, enlarged to about a million elements. All of those take several
times as long as the common ones, so the default is every fourth.

    python -m bench.ops                       the slowest of each set, a few that pipelines rely on, and a summary
    python -m bench.ops 'topk*' 'linalg.*'    every call whose name matches, in both sets
    python -m bench.ops --only opinfo         the whole ranking of OpInfo
"""

import argparse
import fnmatch
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from bench.contender import prepare_environment, usable_cpus

TARGET = 1.5  # the ratio that no common op should exceed
ELEMENTS = 1 << 20  # in the operands and results of an enlarged sample
SAMPLING = 4  # by default, one in so many ops of OpInfo runs
SLOWEST_COMMON, SLOWEST_OPINFO = 10, 5  # rows of the table
# An op that takes less on both devices, such as a view, shows only the cost of a call, which bench.small_op measures.
BRIEF = 100e-6
MOST_CALLS, ENOUGH_SECONDS = 15, 0.02
PAUSE = 0.01  # seconds in which PyTorch's idle threads stop spinning, and leave the cores to ours


@dataclass
class Timing:
    name: str
    cpu: float
    tpu: float

    @property
    def ratio(self) -> float:
        return self.tpu / self.cpu


def _best(call: Callable[[], Any], clock: Callable[[], float]) -> tuple[float, Any]:
    """The shortest time of the calls after the first, which compiles, and the result of that first one."""
    import torch

    first = call()
    torch.tpu.synchronize()  # type: ignore[attr-defined]
    times: list[float] = []
    while len(times) < 2 or (len(times) < MOST_CALLS and sum(times) < ENOUGH_SECONDS):
        start = clock()
        result = call()
        torch.tpu.synchronize()  # type: ignore[attr-defined]
        times.append(clock() - start)
        del result
    return min(times), first


def _race(
    name: str, on_cpu: Callable[[], Any], on_tpu: Callable[[], Any], clock: Callable[[], float]
) -> tuple[Timing, Any, Any]:
    """The timing, the device's result and the CPU's."""
    time.sleep(PAUSE)
    tpu, got = _best(on_tpu, clock)
    cpu, expected = _best(on_cpu, clock)
    return Timing(name, cpu, tpu), got, expected


def _agree(got: Any, expected: Any) -> bool:
    import torch

    if not torch.is_tensor(expected):
        # Equal values may be found at different indices, so only the values are compared.
        pairs = [(got.values, expected.values)] if hasattr(expected, "indices") else zip(got, expected, strict=True)
        return all(_agree(*pair) for pair in pairs)
    if not (expected.is_floating_point() or expected.is_complex()):
        return torch.equal(got.cpu(), expected)
    return got.shape == expected.shape and bool((got.cpu() - expected).norm() <= 1e-4 * expected.norm())


def _chosen(names: Any, patterns: list[str]) -> list[str]:
    return [name for name in names if not patterns or any(fnmatch.fnmatch(name, pattern) for pattern in patterns)]


def common_ops(patterns: list[str], clock: Callable[[], float], wrong: list[str]) -> Iterator[Timing]:
    import torch

    from bench.ops.calls import CALLS, RANDOM

    for name in _chosen(CALLS, patterns):
        function, make = CALLS[name]
        torch.manual_seed(0)
        theirs = make()
        ours = [x.to("tpu") for x in theirs]
        timing, got, expected = _race(name, partial(function, *theirs), partial(function, *ours), clock)
        if name not in RANDOM and not _agree(got, expected):
            wrong.append(name)
        yield timing


def opinfo_ops(patterns: list[str], step: int, clock: Callable[[], float]) -> Iterator[Timing]:
    """Leaves out the ops that cannot be enlarged, and those that would run on the CPU."""
    sys.path.append(str(Path(__file__).parents[2] / "tests" / "python"))
    calls, scaling, written = (
        import_module(name) for name in ("conformance.calls", "growth.scaling", "growth.written")
    )
    for name in _chosen(calls.OPS, patterns)[::step]:
        problems = written.PROBLEMS.get(name) or (
            [] if name in written.UNSCALED else scaling.problems(calls.OPS[name], most=1)
        )
        for problem in problems[:1]:
            try:
                arguments = problem.make(ELEMENTS)
                on_cpu, on_tpu = (
                    partial(problem.call, *calls.tree_map(calls.Mover(device), arguments)) for device in ("cpu", "tpu")
                )
                timing = _race(f"OpInfo {name}", on_cpu, on_tpu, clock)[0]
            except (RuntimeError, IndexError, TypeError, ValueError) as error:
                print(f"{name} is left out: {str(error).partition(chr(10))[0][:100]}", file=sys.stderr)
                continue
            if max(timing.cpu, timing.tpu) > BRIEF:
                yield timing


def _ranked(timings: Iterator[Timing]) -> list[Timing]:
    done = []
    for timing in timings:
        print(f"{timing.name}: {timing.ratio:.2f}", file=sys.stderr, flush=True)
        done.append(timing)
    return sorted(done, key=lambda timing: -timing.ratio)


def _table(timings: list[Timing]) -> str:
    rows = [f"| {t.name} | {t.cpu * 1e3:.2f} ms | {t.tpu * 1e3:.2f} ms | {t.ratio:.2f} |" for t in timings]
    return "\n".join(["| Op | cpu | tpu | Ratio |", "|---|--:|--:|--:|", *rows])


def _overview(common: list[Timing], opinfo: list[Timing]) -> list[Timing]:
    from bench.ops.calls import ALWAYS_SHOWN

    shown = [timing for i, timing in enumerate(common) if i < SLOWEST_COMMON or timing.name in ALWAYS_SHOWN]
    return shown + opinfo[:SLOWEST_OPINFO]


def _summary(timings: list[Timing], what: str) -> str:
    within = sum(timing.ratio <= TARGET for timing in timings)
    median = statistics.median(timing.ratio for timing in timings)
    return f"Of {len(timings)} {what}, {within} have a ratio of at most {TARGET}, and the median is {median:.2f}."


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m bench.ops", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("ops", nargs="*", help="names or patterns (default: all)")
    parser.add_argument("--only", choices=["common", "opinfo"], help="run one of the two sets")
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine: use one thread, and count its time"
    )
    options = parser.parse_args()
    prepare_environment(1 if options.cpu_time else usable_cpus())
    warnings.simplefilter("ignore")
    clock = time.process_time if options.cpu_time else time.perf_counter
    in_full = bool(options.ops or options.only)
    wrong: list[str] = []
    common = [] if options.only == "opinfo" else _ranked(common_ops(options.ops, clock, wrong))
    opinfo = [] if options.only == "common" else _ranked(opinfo_ops(options.ops, 1 if in_full else SAMPLING, clock))
    if not common and not opinfo:
        parser.error("no op that can be timed has such a name")
    print(_table(common + opinfo if in_full else _overview(common, opinfo)))
    sets = [(common, "common calls"), (opinfo, "ops of OpInfo" if in_full else "ops sampled from OpInfo")]
    print("\n" + " ".join(_summary(timings, what) for timings, what in sets if timings))
    if wrong:
        print(f"These results differ from the CPU's: {', '.join(wrong)}", file=sys.stderr)
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
