"""Measures an op's problems at two sizes on both devices, and judges how the costs grow.

Both devices use one thread. Time is the CPU time of the whole process, so other work on the machine disturbs it little.
Time is judged by its factor from the small call to the large one, so an op that is always slower than the CPU passes.
Memory is judged by its rise, so an op with dozens of temporaries of the tensor's size fails.
"""

import dataclasses
import math
import time

import torch

from conformance import calls
from conformance.trial import Finding, Outcome, Verdict
from growth import scaling, written
from growth.problems import SIZE, STEP

# Half a power of the size lies midway between one order of growth and the next, and well above a logarithm.
TIME_SLACK = math.sqrt(STEP)
# An array of f32 may need an index and a wider copy or two beside it, but not dozens.
MEMORY_SLACK = 8
# Differences below these are noise: in a launch, in compiling, and in the allocators' granules.
LEAST_TIME, LEAST_COMPILING, LEAST_MEMORY = 0.5e-3, 0.5, 16 << 20
# A call that costs more than this is not made larger.
HEAVY_TIME, HEAVY_MEMORY = 0.3, 150 << 20


@dataclasses.dataclass
class Growth:
    """The costs of the small and the large call."""

    label: str
    cpu: tuple
    ours: tuple

    def faults(self):
        (cpu_small, cpu_large), (small, large) = self.cpu, self.ours
        theirs = cpu_large.time / cpu_small.time
        limit = TIME_SLACK * max(theirs, 1)
        added, cpu_added = large.memory - small.memory, cpu_large.memory - cpu_small.memory
        found = {}
        if large.time > limit * small.time + LEAST_TIME:
            found["time"] = f"{large.time / small.time:.0f} times, to {large.time * 1e3:.1f} ms; the CPU's {theirs:.1f}"
        if large.first - large.time > limit * small.first + LEAST_COMPILING:
            found["compiling"] = f"from {small.first:.2f} to {large.first:.2f} s"
        if added > MEMORY_SLACK * max(cpu_added, 0) + LEAST_MEMORY:
            found["memory"] = f"by {added >> 20} MiB; the CPU's by {cpu_added >> 20}"
        return found


@dataclasses.dataclass
class Report(Outcome):
    measured: list = dataclasses.field(default_factory=list)


class RefusedError(Exception):
    """The CPU does not take the problem at this size."""


def _is_heavy(cost):
    return cost.time > HEAVY_TIME or cost.memory > HEAVY_MEMORY


def _costs(problem, elements):
    try:
        arguments = problem.make(round(elements))
        cpu = problem.cost(arguments, "cpu")
    except Exception as error:
        raise RefusedError from error
    return cpu, problem.cost(arguments, "tpu")


def _measure(problem, elements):
    """If the first call is already heavy, it serves as the large one."""
    first = _costs(problem, elements)
    heavy = any(map(_is_heavy, first))
    pair = (_costs(problem, elements / STEP), first) if heavy else (first, _costs(problem, elements * STEP))
    return Growth(problem.label, *zip(*pair, strict=True))


def _confirm(problem, growth):
    """Measures a suspect again. Falling out of a cache happens at one size, and growth goes on at the next."""
    if not _is_heavy(growth.ours[1]) and not _is_heavy(growth.cpu[1]):
        try:
            return _measure(problem, 3 * SIZE)
        except (RefusedError, NotImplementedError):
            pass
    return _measure(problem, 0.9 * SIZE)


def _problems(name):
    """Gradients are taken of the last scaled problem, and of all that are written out."""
    op, listed = calls.OPS.get(name), written.PROBLEMS.get(name, [])
    scaled = scaling.problems(op) if op and name not in written.UNSCALED else []
    yield from scaled + listed
    if op and op.supports_autograd:
        yield from (problem.with_gradient() for problem in scaled[-1:] + listed)


def run(name):
    report, start = Report(name), time.process_time()
    calls.seed(0)
    for problem in _problems(name):
        try:
            growth = _measure(problem, SIZE)
            suspected = growth.faults()
            again = _confirm(problem, growth).faults() if suspected else {}
        except RefusedError:
            continue
        except Exception as error:
            reason = str(error).partition("\n")[0][:160]
            verdict = Verdict.FALLBACK if "would run on the CPU" in reason else Verdict.REFUSED
            verdict = Verdict.WRONG if isinstance(error, torch.OutOfMemoryError) else verdict
            report.findings.append(Finding(problem.label, verdict, reason))
            continue
        report.measured.append(growth)
        for kind in suspected.keys() & again.keys():
            report.findings.append(Finding(problem.label, Verdict.WRONG, f"{kind} grows {suspected[kind]}"))
    report.seconds = round(time.process_time() - start, 2)
    return report
