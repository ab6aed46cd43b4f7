"""The cost of one small op whose program is cached, called from Python: `python -m bench.small_op`."""

import statistics
import time
from collections.abc import Callable

from bench.contender import prepare_environment, usable_cpus

CALLS = 10_000
ROUNDS = 9


def microseconds(device: str) -> dict[str, float]:
    """For each op, the median over rounds. A round ends when its last result has been read back."""
    import torch

    x, y = (torch.randn(8, 8).to(device) for _ in range(2))
    ops: dict[str, Callable[[], torch.Tensor]] = {
        "x + y": lambda: x + y,
        "x * 0.5": lambda: x * 0.5,
        "x @ y": lambda: x @ y,
        "x.softmax(-1)": lambda: x.softmax(-1),
    }

    def one_round(op: Callable[[], torch.Tensor]) -> float:
        start = time.perf_counter()
        for _ in range(CALLS):
            result = op()
        result.cpu()
        return (time.perf_counter() - start) / CALLS * 1e6

    return {name: statistics.median([one_round(op) for _ in range(1 + ROUNDS)][1:]) for name, op in ops.items()}


def table() -> str:
    cpu, tpu = microseconds("cpu"), microseconds("tpu")
    rows = [f"| `{name}` | {cpu[name]:.1f} µs | {tpu[name]:.1f} µs |" for name in cpu]
    return "\n".join(["| Op on 8x8 f32 | cpu | tpu |", "|---|--:|--:|", *rows])


if __name__ == "__main__":
    prepare_environment(usable_cpus())
    print(table())
