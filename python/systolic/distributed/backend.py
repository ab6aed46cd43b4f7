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
from systolic.adapters.torch_private import gloo_options, process_group_backends

NAME = "tpu_dist"
# Whether the group being made has this backend only because none was named. Its program may never use the device, so
# the plugin is opened by the group's first call on it.
by_default = False


def _share_a_network(store: dist.Store, rank: int, size: int) -> bool:
    """Whether all ranks have the same loopback interface."""
    network = f"{Path('/proc/sys/kernel/random/boot_id').read_text()} {Path('/proc/self/ns/net').stat().st_ino}"
    store.set(f"network/{rank}", network)
    return {store.get(f"network/{other}").decode() for other in range(size)} == {network}


def _connect(store: dist.Store, rank: int, size: int, timeout: datetime.timedelta) -> Any:
    gloo: Any = dist.ProcessGroupGloo
    if _share_a_network(store, rank, size):
        device = gloo.create_device(hostname="127.0.0.1")
    elif interface := os.environ.get("GLOO_SOCKET_IFNAME"):
        device = gloo.create_device(interface=interface.partition(",")[0])
    else:
        device = gloo.create_default_device()
    # More threads would only run Gloo's own collectives.
    return gloo(store, rank, size, gloo_options(timeout, threads=1, device=device))


def _abort_if_failing() -> None:
    """A process that an exception or Ctrl-C ends must not wait for ranks that may never make its last call."""
    if hasattr(sys, "last_value") and not _C.is_forked():
        for backend in process_group_backends():
            if backend.name() == NAME:
                backend.abort()


def _create(store: dist.Store, rank: int, size: int, timeout: datetime.timedelta) -> Any:
    importlib.import_module("systolic.adapters.dtensor.rules")  # too slow an import for every process
    atexit.register(_abort_if_failing)
    return _C.process_group(_connect(store, rank, size, timeout), store, timeout, by_default)


def register(name: str = NAME) -> None:
    dist.Backend.register_backend(name, _create, devices=["tpu", "cpu"])
