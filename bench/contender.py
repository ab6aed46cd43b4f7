"""One way of running a workload, in a process of its own."""

import contextlib
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

WARM_UP_CALLS = 2


class Setup(NamedTuple):
    device: str
    dtype: str
    backend: str | None = None
    channels_last: bool = False
    fused: bool = False


SETUPS = {
    "cpu-f32": Setup("cpu", "float32"),
    "cpu-f32-nhwc": Setup("cpu", "float32", channels_last=True),
    "cpu-bf16": Setup("cpu", "bfloat16"),
    "inductor-f32": Setup("cpu", "float32", "inductor"),
    "inductor-bf16": Setup("cpu", "bfloat16", "inductor"),
    "tpu-eager": Setup("tpu", "bfloat16"),
    "tpu-fused": Setup("tpu", "bfloat16", fused=True),
    "tpu-compile": Setup("tpu", "bfloat16", "tpu"),
    "tpu-f32": Setup("tpu", "float32"),
}


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0))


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


def _serve(pipe: Connection, workload: str, setup: Setup, threads: int, cache: str) -> None:
    """Builds the model, then answers each round's number with (seconds, peak GiB, output)."""
    prepare_environment(threads)
    os.environ.update(
        SYSTOLIC_CACHE=cache,
        TORCHINDUCTOR_CACHE_DIR=cache,
        TORCHINDUCTOR_FREEZING="1",
        TORCH_TPU_DEFER_AND_FUSE=str(int(setup.fused)),
        TORCH_DEVICE_BACKEND_AUTOLOAD=str(int(setup.device == "tpu")),
    )
    import torch

    from bench.workloads import WORKLOADS

    torch.set_grad_enabled(False)
    model, inputs = WORKLOADS[workload](getattr(torch, setup.dtype))
    model.to(setup.device)
    if setup.channels_last:
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    if setup.backend:
        model.compile(backend=setup.backend, fullgraph=True, dynamic=False)
    while True:
        shift = pipe.recv()
        arguments = {
            name: value.roll(shift, -1).to(setup.device) if torch.is_tensor(value) else value
            for name, value in inputs.items()
        }
        start = time.perf_counter()
        output = model(**arguments)
        output = (output[0] if isinstance(output, tuple) else output).cpu()
        seconds = time.perf_counter() - start
        pipe.send((seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, output.float().numpy()))


@dataclass
class Contender:
    name: str
    pipe: Connection
    process: multiprocessing.process.BaseProcess
    times: list[float] = field(default_factory=list)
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
                seconds, self.peak, output = self.pipe.recv()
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
        return statistics.median(self.times[WARM_UP_CALLS:])

    @property
    def error(self) -> float:
        return float(np.max(self.errors))  # Unlike max(), this keeps a NaN.

    def speed_ups(self, peer: "Contender") -> list[float]:
        """How many times as fast as `peer` it was in each round."""
        return [theirs / mine for theirs, mine in zip(peer.times, self.times, strict=True)][WARM_UP_CALLS:]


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
