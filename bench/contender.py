"""One way of running a workload, in a process of its own."""

import contextlib
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench import runtimes

# Runs the model on inputs that are rolled by the given amount, and gives the seconds and the output.
Step = Callable[[int], tuple[float, NDArray[np.float32]]]


class Setup(NamedTuple):
    device: str
    dtype: str
    backend: str | None = None
    channels_last: bool = False
    fused: bool = False
    runtime: str | None = None
    int8: bool = False


SETUPS = {
    "cpu-f32": Setup("cpu", "float32"),
    "cpu-f32-nhwc": Setup("cpu", "float32", channels_last=True),
    "cpu-bf16": Setup("cpu", "bfloat16"),
    "inductor-f32": Setup("cpu", "float32", "inductor"),
    "inductor-bf16": Setup("cpu", "bfloat16", "inductor"),
    "cpu-int8": Setup("cpu", "float32", int8=True),
    **{name: Setup("cpu", "float32", runtime=name) for name in runtimes.RUNTIMES},
    "tpu-eager": Setup("tpu", "bfloat16"),
    "tpu-fused": Setup("tpu", "bfloat16", fused=True),
    "tpu-compile": Setup("tpu", "bfloat16", "tpu"),
    "tpu-f32": Setup("tpu", "float32"),
    "tpu-int8": Setup("tpu", "bfloat16", "tpu", int8=True),
}


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0))


def peak_memory() -> float:
    """This process's largest resident size in GiB. Unlike getrusage's, it does not start from the parent's."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 2**20


def prepare_environment(threads: int) -> None:
    """Call this before PyTorch is imported."""
    os.environ.update(
        OMP_NUM_THREADS=str(threads),
        SYSTOLIC_THREADS=str(threads),
        SYSTOLIC_PLUGIN="host",
        SYSTOLIC_FALLBACK="error",
        HF_HUB_OFFLINE="1",
        HF_HUB_DISABLE_TELEMETRY="1",
    )


def _pytorch_step(workload: str, setup: Setup) -> Step:
    import torch

    from bench.workloads import WORKLOADS

    torch.set_grad_enabled(False)
    model, inputs = WORKLOADS[workload](getattr(torch, setup.dtype))
    model.to(setup.device)
    if setup.channels_last:
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    if setup.int8 and setup.device == "tpu":
        import systolic

        systolic.quantize(model)
    elif setup.int8:
        torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, inplace=True)
    if setup.backend:
        model.compile(backend=setup.backend, fullgraph=True, dynamic=False)

    def step(shift: int) -> tuple[float, NDArray[np.float32]]:
        arguments = {
            name: value.roll(shift, -1).to(setup.device) if torch.is_tensor(value) else value
            for name, value in inputs.items()
        }
        start = time.perf_counter()
        output = model(**arguments)
        output = (output[0] if isinstance(output, tuple) else output).cpu()
        return time.perf_counter() - start, output.float().numpy()

    return step


def _runtime_step(workload: str, runtime: str, threads: int, folder: Path) -> Step:
    run, inputs = runtimes.prepare(runtime, workload, folder, threads)

    def step(shift: int) -> tuple[float, NDArray[np.float32]]:
        arguments = [np.roll(value, shift, -1) for value in inputs]
        start = time.perf_counter()
        output = run(arguments)
        return time.perf_counter() - start, output

    return step


def _serve(pipe: Connection, workload: str, setup: Setup, threads: int, cache: str) -> None:
    """Builds the model, then answers each round's number with (seconds, output, peak GiB)."""
    prepare_environment(threads)
    os.environ.update(
        SYSTOLIC_CACHE=cache,
        TORCHINDUCTOR_CACHE_DIR=cache,
        TORCHINDUCTOR_FREEZING="1",
        TORCH_TPU_DEFER_AND_FUSE=str(int(setup.fused)),
        TORCH_DEVICE_BACKEND_AUTOLOAD=str(int(setup.device == "tpu")),
    )
    if setup.runtime:
        step = _runtime_step(workload, setup.runtime, threads, Path(cache))
    else:
        step = _pytorch_step(workload, setup)
    while True:
        pipe.send((*step(pipe.recv()), peak_memory()))


@dataclass
class Contender:
    name: str
    pipe: Connection
    process: multiprocessing.process.BaseProcess
    times: list[float] = field(default_factory=list)
    rounds: dict[int, float] = field(default_factory=dict)  # the times that count, by the number of their round
    errors: list[float] = field(default_factory=list)
    peak: float = 0.0
    fault: str = ""

    def call(self, shift: int, timeout: float) -> NDArray[np.float32] | None:
        """The output for inputs rolled by `shift`, or None once the contender has a fault."""
        if self.fault:
            return None
        try:
            self.pipe.send(shift)
            if self.pipe.poll(timeout):
                seconds, output, self.peak = self.pipe.recv()
                self.times.append(seconds)
                time.sleep(0.25)  # Let its workers stop spinning before the next contender starts.
                return np.asarray(output)
            self.fault = f"gave no answer in {timeout:.0f} s"
        except (EOFError, OSError):
            self.fault = "failed"
        self.process.kill()
        return None

    @property
    def median(self) -> float:
        return statistics.median(self.rounds.values())

    @property
    def error(self) -> float:
        return float(np.max(self.errors))  # Unlike max(), this keeps a NaN.

    def speed_ups(self, peer: "Contender") -> list[float]:
        """How many times as fast as `peer` it was in each round that both took part in."""
        return [peer.rounds[number] / mine for number, mine in self.rounds.items() if number in peer.rounds]


@contextlib.contextmanager
def start(name: str, workload: str, threads: int) -> Iterator[Contender]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with tempfile.TemporaryDirectory() as cache:
        process = context.Process(target=_serve, args=(theirs, workload, SETUPS[name], threads, cache))
        process.start()
        theirs.close()
        try:
            yield Contender(name, ours, process)
        finally:
            process.kill()
            process.join()
