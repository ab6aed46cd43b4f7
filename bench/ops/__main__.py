"""Each op runs eagerly in f32 on the host plugin and on PyTorch's CPU kernels, with the same threads, and the best of
several calls counts. The common ops run at the sizes of real models, and their results are compared. Then every op in
PyTorch's OpInfo database runs on one of its samples, enlarged to about a million elements.

    python -m bench.ops                       the slowest common ops, and a summary of OpInfo
    python -m bench.ops 'topk*' 'linalg.*'    every call whose name matches, in both sets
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
TABLE_ROWS = 20
# An op that takes less on both devices, such as a view, shows only the cost of a call, which bench.small_op measures.
BRIEF = 100e-6
MOST_CALLS, ENOUGH_SECONDS = 7, 0.05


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
    while len(times) < MOST_CALLS and sum(times) < ENOUGH_SECONDS:
        start = clock()
        result = call()
        torch.tpu.synchronize()  # type: ignore[attr-defined]
        times.append(clock() - start)
        del result
    return min(times), first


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
        (cpu, expected), (tpu, got) = (_best(partial(function, *args), clock) for args in (theirs, ours))
        if name not in RANDOM and not _agree(got, expected):
            wrong.append(name)
        yield Timing(name, cpu, tpu)


def opinfo_ops(patterns: list[str], clock: Callable[[], float]) -> Iterator[Timing]:
    """Leaves out the ops that cannot be enlarged, and those that would run on the CPU."""
    sys.path.append(str(Path(__file__).parents[2] / "tests" / "python"))
    calls, scaling, written = (
        import_module(name) for name in ("conformance.calls", "growth.scaling", "growth.written")
    )
    for name in _chosen(calls.OPS, patterns):
        scaled = [] if name in written.UNSCALED else scaling.problems(calls.OPS[name])
        for problem in (scaled or written.PROBLEMS.get(name, []))[:1]:
            try:
                arguments = problem.make(ELEMENTS)
                tpu, cpu = (
                    _best(partial(problem.call, *calls.tree_map(calls.Mover(device), arguments)), clock)[0]
                    for device in ("tpu", "cpu")
                )
            except (RuntimeError, IndexError, TypeError, ValueError) as error:
                print(f"{name} is left out: {str(error).partition(chr(10))[0][:100]}", file=sys.stderr)
                continue
            if max(cpu, tpu) > BRIEF:
                yield Timing(f"OpInfo {name}", cpu, tpu)


def _ranked(timings: Iterator[Timing]) -> list[Timing]:
    done = []
    for timing in timings:
        print(f"{timing.name}: {timing.ratio:.2f}", file=sys.stderr, flush=True)
        done.append(timing)
    return sorted(done, key=lambda timing: -timing.ratio)


def _table(timings: list[Timing]) -> str:
    rows = [f"| {t.name} | {t.cpu * 1e3:.2f} ms | {t.tpu * 1e3:.2f} ms | {t.ratio:.2f} |" for t in timings]
    return "\n".join(["| Op | cpu | tpu | Ratio |", "|---|--:|--:|--:|", *rows])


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
    wrong: list[str] = []
    common = [] if options.only == "opinfo" else _ranked(common_ops(options.ops, clock, wrong))
    opinfo = [] if options.only == "common" else _ranked(opinfo_ops(options.ops, clock))
    if not common and not opinfo:
        parser.error("no op that can be timed has such a name")
    print(_table(common + opinfo if options.ops or options.only else common[:TABLE_ROWS] + opinfo[:5]))
    sets = [(common, "common calls"), (opinfo, "ops of OpInfo")]
    print("\n" + " ".join(_summary(timings, what) for timings, what in sets if timings))
    if wrong:
        print(f"These results differ from the CPU's: {', '.join(wrong)}", file=sys.stderr)
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
