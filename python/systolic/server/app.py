"""The routes of the server."""

import asyncio
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from systolic.errors import UserError
from systolic.pictures.errors import Cancelled
from systolic.server import bodies, limits
from systolic.server.answers import Answer, api_error
from systolic.server.catalog import Catalog
from systolic.server.errors import ApiError
from systolic.server.fields import Edit, Generation
from systolic.server.guards import Guards
from systolic.server.jobs import JobQueue

_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
# The browser then loads nothing from elsewhere, runs no script but page.js, and lets no other site frame the page.
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data: blob:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


async def _page(request: Request) -> Response:
    name, media_type = _PAGE[request.scope["path"]]
    return Response(resources.files(__package__).joinpath("page", name).read_bytes(), 200, _PAGE_HEADERS, media_type)


async def _error_response(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse(ApiError(error.status_code, error.detail).body(), error.status_code, error.headers)
    return api_error(Cancelled() if isinstance(error, ClientDisconnect) else error).response()


class _Api:
    def __init__(self, catalog: Catalog, queue: JobQueue) -> None:
        self._catalog, self._queue = catalog, queue
        self._watchers: set[asyncio.Task[None]] = set()  # The loop keeps only weak references to its tasks.
        # A small file can decode to hundreds of megabytes, so only a few requests are decoded at once.
        self._decoders = ThreadPoolExecutor(max_workers=2)

    async def health(self) -> Response:
        health = self._queue.health()
        return JSONResponse(health, 200 if health["status"] == "ok" else 503)

    async def models(self) -> dict[str, Any]:
        return {"object": "list", "data": [self._catalog.describe()]}

    async def model(self, name: str) -> dict[str, Any]:
        self._catalog.check_name(name)
        return self._catalog.describe()

    async def generations(self, http: Request) -> Response:
        answer = await self._submit(http, Generation, self._catalog.most_generation_bytes)
        return await answer.response()

    async def edits(self, http: Request) -> Response:
        answer = await self._submit(http, Edit, limits.UPLOAD_BYTES)
        return await answer.response()

    async def _submit(self, http: Request, kind: type[Generation], most_bytes: int) -> Answer:
        fields = await bodies.read(http, kind, most_bytes)
        executor = self._decoders if fields.has_uploads else None
        request = await asyncio.get_running_loop().run_in_executor(executor, self._catalog.request, fields)
        answer = Answer(request, fields, self._catalog.name)
        self._queue.submit(answer)
        watcher = asyncio.create_task(self._cancel_on_leaving(http, answer))
        self._watchers.add(watcher)
        watcher.add_done_callback(self._watchers.discard)
        return answer

    async def _cancel_on_leaving(self, http: Request, answer: Answer) -> None:
        """After the body, the only message is that of a disconnect. It also comes once the reply is complete."""
        await http.receive()
        self._queue.cancel(answer)


def create_app(catalog: Catalog, queue: JobQueue, names: Collection[str], key: str | None) -> FastAPI:
    """`names` and `key` are those of `Guards`."""
    app = FastAPI(openapi_url=None)  # FastAPI's own pages load their scripts from elsewhere.
    app.add_middleware(Guards, names=names, key=key, public={*_PAGE, "/health"})
    for kind in (ApiError, UserError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _error_response)
    api = _Api(catalog, queue)
    for path in _PAGE:
        app.add_api_route(path, _page, methods=["GET", "HEAD"])
    app.add_api_route("/health", api.health, methods=["GET", "HEAD"])
    app.add_api_route("/v1/models", api.models)
    app.add_api_route("/v1/models/{name:path}", api.model)
    app.add_api_route("/v1/images/generations", api.generations, methods=["POST"])
    app.add_api_route("/v1/images/edits", api.edits, methods=["POST"])
    return app
