"""Copies of one model, each in a process of its own on a chip of its own."""

from __future__ import annotations

import contextlib
import io
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

from systolic.errors import UserError
from systolic.pictures.options import ModelOptions
from systolic.pictures.request import Request, Result, Step
from systolic.pictures.worker import ReplicaError, Reply

if TYPE_CHECKING:
    from PIL.Image import Image

# With -P, a file in the current folder cannot stand in for a module.
_WORKER = [sys.executable, "-P", "-c", "from systolic.pictures.worker import main; main()"]
_FIRST_TPU_PORT = 8476


def _visible_chip(index: int, count: int, *variables: str) -> str:
    """The chip of a replica, among those that the first of the variables lists, or else among all."""
    variable = next(filter(os.environ.__contains__, variables), None)
    if variable is None:
        return str(index)
    if os.environ[variable] in ("", "-1"):  # These hide every chip.
        return os.environ[variable]
    chips = os.environ[variable].split(",")
    if len(chips) < count:
        raise UserError(f"{variable} lists too few chips for {count} replicas")
    return chips[index]


def _environment(index: int, count: int) -> dict[str, str]:
    """What gives a replica one chip, or its share of the CPUs. Replicas form no group, so each restarts alone."""
    if count == 1:
        return dict(os.environ)
    threads = max(1, len(os.sched_getaffinity(0)) // count)
    shared = {"OMP_NUM_THREADS": str(threads), **os.environ, "LOCAL_WORLD_SIZE": str(count)}
    if os.environ.get("SYSTOLIC_PLUGIN") in ("host", "xla-cpu"):
        return shared
    tpu, port = _visible_chip(index, count, "TPU_VISIBLE_CHIPS", "TPU_VISIBLE_DEVICES"), _FIRST_TPU_PORT + index
    bounds = ("TPU_PROCESS_BOUNDS", "TPU_HOST_BOUNDS", "TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_CHIPS_PER_HOST_BOUNDS")
    return shared | {
        "CUDA_VISIBLE_DEVICES": _visible_chip(index, count, "CUDA_VISIBLE_DEVICES"),
        "TPU_VISIBLE_CHIPS": tpu,
        "TPU_VISIBLE_DEVICES": tpu,
        **dict.fromkeys(bounds, "1,1,1"),
        "TPU_PROCESS_ADDRESSES": f"localhost:{port}",
        "TPU_PROCESS_PORT": str(port),
        "CLOUD_TPU_TASK_ID": "0",
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
    }


class Replica:
    """A `Painter` in another process. One thread at a time may use it, but any may cancel or close it."""

    def __init__(self, options: ModelOptions, environment: dict[str, str]) -> None:
        self._options, self._environment = options, environment
        self._lock, self._closed = threading.Lock(), False
        self._cancel_file = io.FileIO(os.memfd_create("cancel"), "r+")
        self.set_cancelled(False)
        self._spawn()

    def _spawn(self) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        descriptors = [theirs.fileno(), self._cancel_file.fileno()]
        with theirs:
            self._process = subprocess.Popen(
                [*_WORKER, *map(str, descriptors)],
                stdin=subprocess.PIPE,
                env=self._environment,
                pass_fds=descriptors,
            )
        self._send(self._options)

    def _end(self) -> None:
        with self._process:
            self._process.kill()

    def _send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # The next receive reports it.
            self._connection.send(message)

    def _receive(self) -> Any:
        try:
            message = self._connection.recv()
        except (EOFError, OSError):
            status = self._process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"status {status}"
            advice = ", which may mean that the machine ran out of memory" if status == -signal.SIGKILL else ""
            raise ReplicaError(f"the model's process ended ({cause}){advice}") from None
        if isinstance(message, Exception):
            raise message
        return message

    def wait_until_loaded(self) -> list[str]:
        """Gives the notes of the load, or raises its error. It is called once, before the first `paint`."""
        notes: list[str] = self._receive()
        return notes

    def paint(self, request: Request, on_step: Callable[[Step], None] | None = None) -> Result:
        """As `Painter.paint`. Running out of memory is a MemoryError, and another library's error a ReplicaError."""
        failed_preview: Exception | None = None

        def preview() -> Image | None:
            nonlocal failed_preview
            self._send(Reply.PREVIEW)
            try:
                image: Image | None = self._receive()
            except Exception as error:
                failed_preview = error
                raise
            return image

        self._send((request, on_step is not None))
        while not isinstance(message := self._receive(), Result):
            number, total = message
            try:
                assert on_step
                on_step(Step(number, total, preview))
            except Exception:
                if not failed_preview:  # That has ended the worker's call already.
                    self._send(Reply.CANCEL)
                    with contextlib.suppress(Exception):
                        self._receive()
                raise
            self._send(Reply.CONTINUE)
        return message

    def set_cancelled(self, cancelled: bool) -> None:
        """While this is set, `paint` raises Cancelled at the end of a step."""
        os.pwrite(self._cancel_file.fileno(), bytes([cancelled]), 0)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def restart(self) -> None:
        """Loads the model in a new process."""
        with self._lock:
            if self._closed:
                raise ReplicaError("the replica is closed")
            self._end()
            self._connection.close()
            self._spawn()
        self.wait_until_loaded()

    def close(self) -> None:
        """Ends the process at once. A `paint` on another thread raises ReplicaError."""
        with self._lock:
            self._closed = True
            self._end()
            self._cancel_file.close()


class Replicas:
    """A context manager that has `count` loaded replicas. No process outlives it, or a parent that is killed."""

    def __init__(self, options: ModelOptions, count: int) -> None:
        self._options = options
        self._environments = [_environment(index, count) for index in range(count)]
        self._replicas: list[Replica] = []
        self.notes: list[str] = []

    def __enter__(self) -> Self:
        try:
            for environment in self._environments:
                self._replicas.append(Replica(self._options, environment))
            for replica in self._replicas:
                self.notes = replica.wait_until_loaded()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for replica in self._replicas:
            replica.close()

    def __iter__(self) -> Iterator[Replica]:
        return iter(self._replicas)
