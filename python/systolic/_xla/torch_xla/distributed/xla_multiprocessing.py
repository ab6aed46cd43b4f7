"""One process for each chip."""

import multiprocessing.connection
import os
from collections.abc import Callable, Sequence
from typing import Any

from systolic.distributed import launch
from torch_xla import _lacking

__getattr__ = _lacking.getter(__name__)


def _start(fn: Callable[..., object], args: Sequence[Any], environment: dict[str, str]) -> Any:
    """The variables must be there when the new process imports the script."""
    before = os.environ.copy()
    process = multiprocessing.get_context("spawn").Process(target=fn, args=args)
    try:
        os.environ.update(environment)
        process.start()
    finally:
        os.environ.clear()
        os.environ.update(before)
    return process


def _wait(ranks: list[Any]) -> None:
    while running := [each.sentinel for each in ranks if each.exitcode is None]:
        multiprocessing.connection.wait(running)
        if any(each.exitcode for each in ranks):
            break
    for rank, each in enumerate(ranks):
        if each.exitcode:
            raise RuntimeError(f"the process of rank {rank} ended with status {each.exitcode}")


def spawn(
    fn: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int | None = None,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    """Calls `fn(index, *args)` in each, or only here if a launcher has started this process as one of them."""
    if "RANK" in os.environ:
        fn(int(os.environ.get("LOCAL_RANK", "0")), *args)
        return
    shared = launch.host_environment(nprocs)
    size = int(shared["WORLD_SIZE"])
    if size == 1:
        fn(0, *args)
        return
    if start_method != "spawn" or not join:
        raise NotImplementedError(
            "the processes are spawned and waited for; otherwise use 'systolic run --xla --chips N'"
        )
    _store, port = launch.serve_store()
    shared |= {
        "LOCAL_WORLD_SIZE": str(size),
        "MASTER_ADDR": launch.LOOPBACK,
        "MASTER_PORT": str(port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
    }
    ranks = []
    try:
        for rank in range(size):
            ranks.append(_start(fn, (rank, *args), shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)}))
        _wait(ranks)
    finally:
        for each in ranks:
            each.kill()
            each.join()
