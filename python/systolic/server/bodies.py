"""Reading the body of a request, as JSON or as a form, without taking more of it than its limit."""

import codecs
from typing import Any, TypeVar

import pydantic
import pydantic_core
from fastapi import Request
from starlette.types import Message

from systolic.server import limits
from systolic.server.errors import ApiError
from systolic.server.fields import Generation

Fields = TypeVar("Fields", bound=Generation)
_MOST_FIELDS = 100


def _limited(request: Request, most: int) -> Request:
    """The same request, which raises once its body has passed `most` bytes. A chunked one states no length."""
    too_large = ApiError(413, f"the body of this request may have at most {most // 2**20} MiB", code="body_too_large")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > most:
            raise too_large
        return message

    return Request(request.scope, receive)


async def _form(request: Request) -> dict[str, Any]:
    """The value of each field, as text or as a file's bytes. A repeated field, with or without [], is a list."""
    lists: dict[str, list[str | bytes]] = {}
    async with request.form(max_files=_MOST_FIELDS, max_fields=_MOST_FIELDS, max_part_size=limits.JSON_BYTES) as form:
        for name, value in form.multi_items():
            lists.setdefault(name.removesuffix("[]"), []).append(
                value if isinstance(value, str) else await value.read()
            )
    return {name: values[0] if len(values) == 1 else values for name, values in lists.items()}


async def _json(request: Request) -> dict[str, Any]:
    try:
        body = pydantic_core.from_json((await request.body()).removeprefix(codecs.BOM_UTF8), cache_strings=False)
    except ValueError as error:
        raise ApiError(400, f"the body is not valid JSON: {error}") from None
    if not isinstance(body, dict) or len(body) > _MOST_FIELDS:
        raise ApiError(400, f"the body must be a JSON object of at most {_MOST_FIELDS} fields")
    return body


def _refusal(error: pydantic.ValidationError) -> ApiError:
    first = error.errors(include_input=False)[0]
    param = str(first["loc"][0])[:100]
    if first["type"] == "extra_forbidden":
        return ApiError(400, f"this route has no field {param!r}", param=param, code="unknown_parameter")
    message = first["msg"].removeprefix("Value error, ")
    return ApiError(400, f"{param}: {message}", param=param, code="invalid_value")


async def read(request: Request, kind: type[Fields], most_bytes: int) -> Fields:
    """Any body but a multipart form is read as JSON, since `curl -d` labels JSON as a form of another kind."""
    request = _limited(request, most_bytes)
    is_form = request.headers.get("content-type", "").lower().startswith("multipart/form-data")
    body = await (_form if is_form else _json)(request)
    try:
        return kind.model_validate(body, strict=not is_form)  # The numbers of a form are text.
    except pydantic.ValidationError as error:
        raise _refusal(error) from None
