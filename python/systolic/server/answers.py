"""The reply to a request for pictures: one JSON object, or server-sent events."""

import asyncio
import base64
import io
import itertools
import json
import logging
import time
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from fastapi.responses import JSONResponse, Response, StreamingResponse
from PIL.Image import Image

from systolic.errors import UserError, describe
from systolic.pictures import formats
from systolic.pictures.errors import Cancelled, RequestError
from systolic.pictures.request import Request, Result, Size, Step
from systolic.server.errors import ApiError
from systolic.server.fields import Edit, Generation

_log = logging.getLogger(__name__)
_numbers = itertools.count(1)
_LOGGED_CHARACTERS = 200
_PREVIEW_SECONDS = 0.2  # that pass at least between the previews of two progress events
_KEEP_ALIVE_SECONDS = 15  # after which a silent stream gets a comment, so that no proxy closes it
_CLIENT_LEFT = 499  # Nobody receives this status. It is the one that nginx logs.
_PARAMS = {"seeds": "seed", "images": "image", "loras": "lora"}  # where the API's name differs from a Request's


def api_error(error: Exception) -> ApiError:
    """What a client is told of any error in checking or making its pictures."""
    match error:
        case ApiError():
            return error
        case RequestError():
            return ApiError(400, str(error), param=_PARAMS.get(error.field or "", error.field), code="invalid_value")
        case Cancelled():
            return ApiError(_CLIENT_LEFT, "the client left")
        case MemoryError():
            return ApiError(500, f"out of memory; try a smaller size or n. {error}".strip(), code="out_of_memory")
    return ApiError(500, str(error) if isinstance(error, UserError) else describe(error), code="generation_failed")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _encoded(preview: Image, kind: str) -> dict[str, str]:
    file = io.BytesIO()
    preview.save(file, kind, quality=90)
    return {"b64_json": _base64(file.getvalue()), "output_format": kind, "size": str(Size(*preview.size))}


class _Update(NamedTuple):
    """An event before the last. One with no `kind` is sent as a comment, to start the stream or to keep it alive."""

    kind: str | None
    data: dict[str, Any]


class Answer:
    """A job of the queue. Its `on_` methods run on any thread, and pass events to the loop that writes the reply."""

    def __init__(self, request: Request, fields: Generation, model: str) -> None:
        self.request, self._model = request, model
        self._prefix = "image_edit" if isinstance(fields, Edit) else "image_generation"
        self._format, self._quality = fields.output_format, fields.output_compression
        self.streams, self._progress = fields.stream or fields.progress, fields.progress
        self._partial_images, self._partial_index = fields.partial_images, 0
        self._next_preview = 0.0
        self._arrival = time.monotonic()
        self._loop = asyncio.get_running_loop()
        self._events: asyncio.Queue[_Update | Result | ApiError] = asyncio.Queue()

    def _post(self, event: _Update | Result | ApiError) -> None:
        self._loop.call_soon_threadsafe(self._events.put_nowait, event)

    def on_wait(self, position: int) -> None:
        self._post(_Update("queued" if self._progress else None, {"position": position}))

    def on_step(self, step: Step) -> None:
        where = {"step": step.number, "steps": step.total}
        if self._progress:
            self._post(_Update("progress", where | self._progress_preview(step)))
        elif step.number == 1:
            self._post(_Update(None, {}))
        # The partial images divide the steps into equal parts.
        is_due = step.number * (self._partial_images + 1) >= step.total * (self._partial_index + 1)
        if is_due and self._partial_index < self._partial_images and (preview := step.preview()):
            index = {"partial_image_index": self._partial_index}
            self._post(_Update("partial_image", where | index | _encoded(preview, self._format)))
            self._partial_index += 1

    def _progress_preview(self, step: Step) -> dict[str, str]:
        if time.monotonic() < self._next_preview or not (preview := step.preview()):
            return {}
        self._next_preview = time.monotonic() + _PREVIEW_SECONDS
        return _encoded(preview, "jpeg")

    def on_end(self, outcome: Result | Exception) -> None:
        event = outcome if isinstance(outcome, Result) else api_error(outcome)
        # As literals, a prompt and a message that quotes it can neither start a line nor steer a terminal.
        prompt = (self.request.prompt or "")[:_LOGGED_CHARACTERS]
        said = "done" if isinstance(event, Result) else f"{event.status} {str(event)!r}"
        seconds = time.monotonic() - self._arrival
        _log.info(
            "request %d, seed %d, %r: %s after %.1f s", next(_numbers), self.request.seeds[0], prompt, said, seconds
        )
        self._post(event)

    async def response(self) -> Response:
        """The status is that of the first event, so a stream that fails before its first step is an ordinary error."""
        event = await self._events.get()
        if isinstance(event, ApiError):
            return event.response()
        if self.streams:
            headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
            return StreamingResponse(self._stream(event), headers=headers, media_type="text/event-stream")
        assert isinstance(event, Result)
        return await asyncio.to_thread(self._whole, event)

    def _pictures(self, result: Result) -> list[dict[str, Any]]:
        return [
            {
                "b64_json": _base64(formats.encode(picture, self._format, self._quality)),
                "seed": seed,
                "settings": {name: text.encode(errors="replace").decode() for name, text in picture.settings.items()},
            }
            for picture, seed in zip(result.pictures, self.request.seeds, strict=True)
        ]

    def _summary(self, result: Result) -> dict[str, Any]:
        size = str(Size(*result.pictures[0].image.size))
        return {"model": self._model, "size": size, "output_format": self._format, "notes": result.notes}

    def _whole(self, result: Result) -> Response:
        return JSONResponse({"created": int(time.time()), "data": self._pictures(result), **self._summary(result)})

    def _event(self, kind: str, data: dict[str, Any]) -> str:
        name = f"{self._prefix}.{kind}"
        common = {"type": name, "created_at": int(time.time()), "background": "opaque", "quality": "auto"}
        return f"event: {name}\ndata: {json.dumps(common | data)}\n\n"

    async def _stream(self, event: _Update | Result | ApiError) -> AsyncIterator[str]:
        while isinstance(event, _Update):
            yield self._event(event.kind, event.data) if event.kind else ": waiting\n\n"
            try:
                async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                    event = await self._events.get()
            except TimeoutError:
                event = _Update(None, {})
        if isinstance(event, ApiError):
            yield f"event: error\ndata: {json.dumps({'type': 'error', **event.body()})}\n\n"
            return
        for picture in await asyncio.to_thread(self._pictures, event):
            yield self._event("completed", picture | self._summary(event))
