"""The process of one replica. Its arguments are two descriptors: its connection, and a file of one byte that cancels.

The parent sends the model's options, and then one request at a time. Each is answered with a result or an exception.
If the parent asked for the steps, the worker also sends `(number, total)` after each, and waits for a `Reply`. That
exchange wakes two processes, so a request can be cancelled without it, by the byte that the worker reads at each step.
"""

import contextlib
import enum
import gc
import os
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from typing import NoReturn

from systolic.errors import UserError, describe
from systolic.pictures.errors import Cancelled
from systolic.pictures.painter import Painter
from systolic.pictures.request import Result, Step


class Reply(enum.Enum):
    CONTINUE = enum.auto()
    CANCEL = enum.auto()
    PREVIEW = enum.auto()  # The worker sends the step's preview, and waits for another reply.


class ReplicaError(UserError):
    """A replica's process ended, or another library raised an error in it."""


def _portable(error: Exception) -> Exception:
    """An exception that can be pickled, which those of other libraries need not be."""
    import torch

    if isinstance(error, UserError | Cancelled):
        return error.with_traceback(None)
    # PyTorch's allocator for the CPU raises a plain RuntimeError.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
        portable: Exception = MemoryError(str(error))
    else:
        portable = ReplicaError(describe(error))
    portable.add_note("".join(traceback.format_exception(error)))
    return portable


def _recover(error: Exception) -> None:
    """Drops any late error of a failed call's launches, which the next call would be given, and frees its memory."""
    import torch

    with contextlib.suppress(RuntimeError):
        torch.accelerator.synchronize()
    if isinstance(error, MemoryError):
        gc.collect()
        torch.accelerator.empty_cache()


def _answer(connection: Connection, cancel_file: int, painter: Painter) -> Result | Exception:
    """Waits for the next request, and gives what became of it."""
    import torch

    request, sends_steps = connection.recv()

    def on_step(step: Step) -> None:
        torch.accelerator.synchronize()  # Otherwise many steps could be queued on the device, beyond a cancel's reach.
        if os.pread(cancel_file, 1, 0)[0]:
            raise Cancelled
        if not sends_steps:
            return
        connection.send((step.number, step.total))
        while (reply := connection.recv()) is Reply.PREVIEW:
            connection.send(step.preview())
        if reply is Reply.CANCEL:
            raise Cancelled

    try:
        return painter.paint(request, on_step)
    except Exception as error:
        failure = _portable(error)
    _recover(failure)
    return failure


def _exit_with_parent() -> NoReturn:
    """The parent holds the other end of standard input and never writes, so the read returns when the parent ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    # A terminal or a service manager signals every process of the group. The parent decides when its replicas end.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with Connection(int(sys.argv[1])) as connection, contextlib.suppress(EOFError, ConnectionError):
        try:
            painter = Painter(connection.recv())
            painter.load()
        except Exception as error:
            connection.send(_portable(error))
            return
        connection.send(painter.notes)
        while True:
            connection.send(_answer(connection, int(sys.argv[2]), painter))
