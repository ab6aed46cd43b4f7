"""Starting one process for each chip of this host."""

import contextlib
import os
import socket
import tempfile
from collections.abc import Sequence

LOOPBACK = "127.0.0.1"
_VIRTUAL_TOPOLOGIES = {4: "2,2,1", 8: "2,4,1"}


def _chips() -> int:
    from systolic import _C

    virtual = os.environ.get("SYSTOLIC_CHIPS") or "1"
    if not virtual.isdecimal() or not int(virtual):
        raise ValueError(f"SYSTOLIC_CHIPS must be a whole number, not {virtual!r}")
    return _C.tpu_chip_count() or int(virtual)


def _topology(ranks: int) -> str:
    """Only libtpu reads it, so any will do for the other plugins."""
    from systolic import _C

    plugin = os.environ.get("SYSTOLIC_PLUGIN") or "tpu"
    real = _C.tpu_topology(ranks) if plugin == "tpu" or "libtpu" in plugin else ""
    return real or os.environ.get("TORCH_TPU_TOPOLOGY") or _VIRTUAL_TOPOLOGIES.get(ranks, f"{ranks},1,1")


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


def host_environment(world_size: int | None = None) -> dict[str, str]:
    """What all ranks are told about the host. By default there is one for each TPU chip, or else each virtual one."""
    size = _chips() if world_size is None else world_size
    return {
        "TORCH_TPU_TOPOLOGY": _topology(size),
        "TORCH_TPU_SLICEBUILDER_ADDRESSES": ",".join(f"localhost:{port}" for port in _free_ports(size)),
        "WORLD_SIZE": str(size),
    }


def serve_store() -> tuple[object, int]:
    """A rendezvous store that listens on loopback alone, and its port. PyTorch's own listens on every interface.

    It serves while it is held. A store that this process opens on the same port is this one.
    """
    from torch.distributed import TCPStore

    listener = socket.create_server((LOOPBACK, 0))
    port = listener.getsockname()[1]
    store = TCPStore(
        LOOPBACK, port, is_master=True, wait_for_workers=False, multi_tenant=True, master_listen_fd=listener.detach()
    )
    return store, port


def run_ranks(chips: int, command: Sequence[str]) -> int:
    """Runs the command once for each chip, under torchrun, and gives the status of the first rank that fails, or 0."""
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    os.environ.update(host_environment(chips))
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, len(os.sched_getaffinity(0)) // chips)))
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # for the groups that the command asks of Gloo itself
    _store, port = serve_store()
    options = [f"--nproc-per-node={chips}", f"--master-addr={LOOPBACK}", f"--master-port={port}", "--no-python"]
    arguments = [each.replace("$", "$$") for each in command[1:]]  # torchrun reads them as templates
    try:
        with tempfile.TemporaryDirectory(prefix="systolic-ranks-") as logs:
            torchrun.run(torchrun.parse_args([*options, f"--log-dir={logs}", command[0], *arguments]))
    except ChildFailedError as error:
        status = error.get_first_failure()[1].exitcode
        return status if status > 0 else 128 - status
    except SignalException as error:
        return 128 + error.sigval
    return 0
