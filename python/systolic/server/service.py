"""The life of the server: its socket, and how it stops."""

import asyncio
import contextlib
import signal
import socket
from collections.abc import Callable, Iterator

import uvicorn
from starlette.types import ASGIApp

from systolic.errors import UserError
from systolic.server.guards import is_loopback
from systolic.server.jobs import JobQueue

_LAST_REPLY_SECONDS = 30  # that clients have to take their pictures once the last job has ended


@contextlib.contextmanager
def bound_socket(host: str, port: int, key: str | None) -> Iterator[socket.socket]:
    """A socket that does not listen yet, so that a port in use is reported before the model is loaded."""
    if not key and not is_loopback(host):
        raise UserError(f"other machines could reach {host!r}, so it needs a key: set SYSTOLIC_API_KEY or --api-key")
    with contextlib.ExitStack() as stack:
        try:
            address = "127.0.0.1" if host == "localhost" else host
            family, kind, protocol, _, where = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0]
            # asyncio turns Nagle's delay off only on a socket whose protocol is named.
            listener = stack.enter_context(socket.socket(family, kind, protocol))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(where)
        except OSError as error:
            raise UserError(f"cannot listen on port {port} of {host}: {error.strerror}") from error
        yield listener


def url(listener: socket.socket) -> str:
    """Where this machine reaches the socket."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Service(uvicorn.Server):
    """Serves until its queue is closed and the running jobs have ended. Until then, new requests are answered 503."""

    def __init__(self, app: ASGIApp, queue: JobQueue) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=_LAST_REPLY_SECONDS,
        )
        super().__init__(config)
        self._queue = queue

    def capture_signals(self) -> contextlib.AbstractContextManager[None]:  # type: ignore[override]
        """uvicorn would stop listening at a signal, and end the process by it afterwards."""
        return contextlib.nullcontext()

    async def _stop_after_jobs(self) -> None:
        await asyncio.to_thread(self._queue.join)
        self._queue.close()
        self.should_exit = True

    async def serve_jobs(self, listener: socket.socket) -> None:
        await asyncio.gather(self.serve([listener]), self._stop_after_jobs())


def serve(app: ASGIApp, queue: JobQueue, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """SIGTERM or SIGINT lets the running jobs finish. A SIGINT after that ends the process at once."""

    def on_signal() -> None:
        queue.close()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    async def main() -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, on_signal)
        listener.listen()
        on_ready()
        await Service(app, queue).serve_jobs(listener)

    asyncio.run(main())
    if not queue.has_replicas:
        raise UserError("every replica of the model is lost")
