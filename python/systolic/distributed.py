"""The "tpu_dist" backend of `torch.distributed`."""

import atexit
import datetime
import importlib
import os
import sys
from pathlib import Path
from typing import Any

import torch.distributed as dist

from systolic import _C

NAME = "tpu_dist"


def _share(store: dist.Store, key: str, rank: int, size: int, value: str) -> list[str]:
    """Every rank's value."""
    store.set(f"{key}/{rank}", value)
    return [store.get(f"{key}/{other}").decode() for other in range(size)]


def _network() -> str:
    """Equal for the processes that share a loopback interface."""
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text()} {Path('/proc/self/ns/net').stat().st_ino}"


def _connect(store: dist.Store, rank: int, size: int, timeout: datetime.timedelta) -> Any:
    gloo: Any = dist.ProcessGroupGloo
    options = gloo._Options()
    options._timeout = timeout
    options._threads = 1  # They would only run Gloo's own collectives.
    if len(set(_share(store, "network", rank, size, _network()))) == 1:
        options._devices = [gloo.create_device(hostname="127.0.0.1")]
    elif interface := os.environ.get("GLOO_SOCKET_IFNAME"):
        options._devices = [gloo.create_device(interface=interface.partition(",")[0])]
    else:
        options._devices = [gloo.create_default_device()]
    return gloo(store, rank, size, options)


def _abort_if_failing() -> None:
    """A process that an exception or Ctrl-C ends must not wait for ranks that may never make its last call."""
    if hasattr(sys, "last_value") and not _C.is_forked():
        for group in list(dist.distributed_c10d._world.pg_map):
            for backend in map(group._get_backend, group._device_types):
                if backend.name() == NAME:
                    backend.abort()


def _create(store: dist.Store, rank: int, size: int, timeout: datetime.timedelta) -> Any:
    importlib.import_module("systolic.adapters.dtensor_rules")  # too slow an import for every process
    atexit.register(_abort_if_failing)
    device_ids = [] if _C.needs_carrier() else _share(store, "device", rank, size, str(_C.device_id()))
    return _C.process_group(_connect(store, rank, size, timeout), timeout, [int(each) for each in device_ids])


def register(name: str = NAME) -> None:
    dist.Backend.register_backend(name, _create, devices=["tpu", "cpu"])
