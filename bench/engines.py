"""The cost of making, loading and running engines: `python -m bench.engines [narrow] [flux]`."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

from bench.contender import peak_memory, prepare_environment, usable_cpus

T = TypeVar("T")
ROUNDS = {"narrow": 200, "flux": 7}


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def _doubled(inputs: dict[str, Any]) -> dict[str, Any]:
    """A batch of two, since an export takes a size of one to be fixed."""
    import torch

    return {
        name: torch.cat([value, value]) if torch.is_tensor(value) and not name.endswith("_ids") else value
        for name, value in inputs.items()
    }


def _export(model: Any, inputs: dict[str, Any]) -> Any:
    from torch.export import Dim, export

    batch, words, patches = Dim("batch", min=1, max=4), Dim("words", min=1, max=512), Dim("patches", min=1, max=4096)
    shapes = {
        "hidden_states": {0: batch, 1: patches},
        "encoder_hidden_states": {0: batch, 1: words},
        "pooled_projections": {0: batch},
        "timestep": {0: batch},
        "img_ids": {0: patches},
        "txt_ids": {0: words},
        "return_dict": None,
    }
    return export(model, (), _doubled(inputs), dynamic_shapes=shapes, prefer_deferred_runtime_asserts_over_guards=True)


def _on_device(inputs: dict[str, Any]) -> dict[str, Any]:
    return {name: value.to("tpu") if hasattr(value, "to") else value for name, value in inputs.items()}


def _make(workload: str, file: Path) -> dict[str, str]:
    import torch

    import systolic
    from bench.workloads import WORKLOADS

    model, inputs = WORKLOADS[workload](torch.bfloat16)
    weights = sum(weight.nbytes for weight in model.parameters()) / 2**30
    exported, exporting = _timed(lambda: _export(model, inputs))
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from the present size.
    before = peak_memory()
    engine, compiling = _timed(lambda: systolic.compile(exported))
    _, saving = _timed(lambda: engine.save(file))
    added = peak_memory() - before
    return {
        "Weights": f"{weights * 1024:.0f} MiB",
        "`torch.export`": f"{exporting:.1f} s",
        "`systolic.compile`": f"{compiling:.2f} s",
        "`save`": f"{saving:.2f} s",
        "Peak memory added by both": f"{added * 1024:.0f} MiB ({added / weights:.1%})",
    }


def _load(workload: str, file: Path) -> dict[str, str]:
    """The least processor time of five tries, with the file in the page cache. Each gets new memory to read into."""
    import torch

    import systolic

    def least(work: Callable[[], object]) -> str:
        times = []
        for _ in range(5):
            start, result = time.process_time(), work()
            times.append(time.process_time() - start)
            del result
        return f"{min(times) * 1e3:.0f} ms"

    torch.get_device_module("tpu").synchronize()
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_memory()
    systolic.load(file)
    added = (peak_memory() - before) * 2**30
    return {
        "Reading the file, `Path.read_bytes`": least(file.read_bytes),
        "`systolic.load`, `verify=False`": least(lambda: systolic.load(file, verify=False)),
        "`systolic.load`": least(lambda: systolic.load(file)),
        "Peak memory added by loading": f"{added / 2**20:.0f} MiB ({added / file.stat().st_size:.2f} of the file)",
    }


def _use(workload: str, file: Path) -> dict[str, str]:
    import torch

    import systolic
    from bench.workloads import WORKLOADS

    torch.set_grad_enabled(False)
    engine = systolic.load(file)
    model, inputs = WORKLOADS[workload](torch.bfloat16)
    inputs = _on_device(inputs)
    model.to("tpu").compile(backend="tpu", fullgraph=True, dynamic=False)

    def step(module: Any) -> float:
        start = time.perf_counter()
        module(**inputs)[0].cpu()
        return time.perf_counter() - start

    first = step(engine)
    step(model)
    pairs = [(step(engine), step(model)) for _ in range(ROUNDS[workload])]
    ours, theirs = (statistics.median(times) for times in zip(*pairs, strict=True))
    inputs |= {"encoder_hidden_states": inputs["encoder_hidden_states"][:, 1:], "txt_ids": inputs["txt_ids"][1:]}
    new_shape = step(engine) - step(engine)
    return {
        "First step": f"{first:.2f} s",
        "A new shape, less its step": f"{new_shape:.2f} s",
        "Step": f"{ours * 1e3:.1f} ms",
        "Step of `torch.compile`": f"{theirs * 1e3:.1f} ms",
        "Ratio": f"{ours / theirs:.2f}",
    }


def measure(workload: str) -> dict[str, str]:
    """The file is made in one new process, and loaded and used in others."""
    figures: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as folder:
        for part in (_make, _load, _use):
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                figures |= pool.submit(part, workload, Path(folder) / "model.engine").result()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"among {', '.join(ROUNDS)}; default: all")
    names = parser.parse_args().workloads or list(ROUNDS)
    if not set(names) <= ROUNDS.keys():
        parser.error(f"choose among {', '.join(ROUNDS)}")
    prepare_environment(usable_cpus())
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SYSTOLIC_CACHE"] = cache
        columns = [measure(name) for name in names]
    print(f"| | {' | '.join(names)} |\n|---|{'--:|' * len(names)}")
    for row in columns[0]:
        print(f"| {row} | {' | '.join(column[row] for column in columns)} |")


if __name__ == "__main__":
    main()
