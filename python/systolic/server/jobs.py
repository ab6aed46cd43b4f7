"""The bounded queue that the replicas share, and the thread that feeds each of them from it."""

import logging
import threading
from collections import deque
from collections.abc import Iterable
from typing import Protocol

from systolic.errors import describe
from systolic.pictures.errors import Cancelled
from systolic.pictures.replicas import Replica
from systolic.pictures.request import Request, Result, Step
from systolic.server import limits
from systolic.server.errors import ApiError

_log = logging.getLogger(__name__)
_WATCH_SECONDS = 1.0  # between looks at whether an idle replica's process is still there


class Job(Protocol):
    """A request and whoever waits for it. The queue calls these methods from any thread, and `on_end` last and once."""

    request: Request
    streams: bool  # Only a job that streams is told of its place and its steps.

    def on_wait(self, position: int) -> None: ...
    def on_step(self, step: Step) -> None: ...
    def on_end(self, outcome: Result | Exception) -> None: ...


def _pixels(request: Request) -> int:
    uploads = (*request.images, request.mask, request.control_image, request.ip_image)
    return sum(image.width * image.height for image in uploads if image is not None)


def _stopping() -> ApiError:
    return ApiError(503, "the server is stopping", code="stopping")


class JobQueue:
    """Runs jobs in the order of their arrival. At most `capacity` of them wait, beside one for each replica."""

    def __init__(self, replicas: Iterable[Replica], capacity: int) -> None:
        self._capacity = capacity
        self._changed = threading.Condition()
        self._waiting: deque[Job] = deque()
        self._running: dict[Job, Replica] = {}
        self._ready = set(replicas)
        self._closed = False
        self._threads = [threading.Thread(target=self._feed, args=[each], daemon=True) for each in self._ready]
        for thread in list(self._threads):
            thread.start()

    def submit(self, job: Job) -> None:
        with self._changed:
            if self._closed:
                raise _stopping()
            jobs = [*self._running, *self._waiting, job]
            pixels = sum(_pixels(each.request) for each in jobs)
            if len(jobs) > self._capacity + len(self._threads) or pixels > limits.QUEUED_PIXELS:
                raise ApiError(429, "the queue is full; try again soon", code="queue_full")
            self._waiting.append(job)
            if job.streams and len(jobs) > len(self._ready):
                job.on_wait(len(self._waiting))
            self._changed.notify_all()

    def cancel(self, job: Job) -> None:
        """Drops a job that waits, and stops one that runs at the end of its step. One that has ended is left alone."""
        with self._changed:
            if job in self._running:
                self._running[job].set_cancelled(True)
            elif job in self._waiting:
                self._waiting.remove(job)
                job.on_end(Cancelled())
                self._tell_positions()

    def close(self) -> None:
        """Refuses the jobs that wait and any new ones. Those that run go on."""
        with self._changed:
            self._closed = True
            while self._waiting:
                self._waiting.popleft().on_end(_stopping())
            self._changed.notify_all()

    def join(self) -> None:
        """Returns when the queue is closed and no job runs, or when every replica is lost."""
        with self._changed:
            self._changed.wait_for(lambda: (self._closed and not self._running) or not self._threads)

    @property
    def has_replicas(self) -> bool:
        return bool(self._threads)

    def health(self) -> dict[str, str | int]:
        with self._changed:
            return {
                "status": "stopping" if self._closed else "ok" if self._ready else "restarting",
                "replicas": len(self._ready),
                "running": len(self._running),
                "waiting": len(self._waiting),
            }

    def _tell_positions(self) -> None:
        for position, job in enumerate(self._waiting, 1):
            if job.streams:
                job.on_wait(position)

    def _feed(self, replica: Replica) -> None:
        while not self._closed:
            if replica.alive:
                self._run_next(replica)
            elif not self._restart(replica):
                return

    def _restart(self, replica: Replica) -> bool:
        """Gives whether the replica is back. One that cannot load again is given up."""
        _log.warning("a replica's process has ended, so the model is loaded again")
        with self._changed:
            self._ready.remove(replica)
        try:
            replica.restart()
        except Exception as error:
            _log.error("a replica is lost: %s", describe(error))
            with self._changed:
                self._threads.remove(threading.current_thread())
                self._changed.notify_all()
            return False
        with self._changed:
            self._ready.add(replica)
        return True

    def _run_next(self, replica: Replica) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed, _WATCH_SECONDS)
            if not self._waiting or not replica.alive:
                return
            job = self._waiting.popleft()
            self._running[job] = replica
            replica.set_cancelled(False)
            self._tell_positions()
        try:
            outcome: Result | Exception = replica.paint(job.request, job.on_step if job.streams else None)
        except Exception as error:
            outcome = error.with_traceback(None)  # Its frames would keep the uploads until the next collection.
        with self._changed:
            del self._running[job]
            job.on_end(outcome)
            self._changed.notify_all()
