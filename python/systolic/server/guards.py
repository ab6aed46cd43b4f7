"""Who may talk to the server.

A server on loopback can still be reached by any web page that its user opens: directly, which the Origin header shows,
or through a name that is made to resolve to 127.0.0.1, which the Host header shows.
"""

import hmac
import ipaddress
import os
import re
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from systolic.server.errors import ApiError

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::\d{1,5})?")


def is_loopback(host: str) -> bool:
    """Whether `host` is `localhost` or a loopback address. No name is looked up."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def host_name(authority: str) -> str | None:
    """The name or address in a `host[:port]`, in lower case, or None if it is malformed."""
    match = _AUTHORITY.fullmatch(authority.lower())
    return (match[1] or match[2]) if match else None


class Guards:
    """ASGI middleware that refuses a request before any of its body is read.

    `names` are those by which clients may know the server, beside loopback and the address that they connected to.
    `public` are the paths that need no key.
    """

    def __init__(self, app: ASGIApp, names: Collection[str], key: str | None, public: Collection[str]) -> None:
        self._app, self._names, self._key, self._public = app, names, key, public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        try:
            self._check_host(headers, scope["server"][0])
            self._check_origin(headers)
            if scope["path"] not in self._public:
                self._check_key(headers)
        except ApiError as error:
            await error.response()(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _check_host(self, headers: Headers, address: str) -> None:
        # The port is not compared, since a tunnel or a container maps it to another.
        name = host_name(headers.get("host", ""))
        if name is None or not (is_loopback(name) or name == address or name in self._names):
            message = "the Host header names another server; start this one with --allow-host to give it that name"
            raise ApiError(403, message, code="foreign_host")

    def _check_origin(self, headers: Headers) -> None:
        own = [f"{scheme}://{headers['host'].lower()}" for scheme in ("http", "https")]
        if any(origin.lower() not in own for origin in headers.getlist("origin")):
            raise ApiError(403, "the Origin header names another site than this server", code="foreign_origin")

    def _check_key(self, headers: Headers) -> None:
        if not self._key:
            return
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(key.strip().encode("latin-1"), os.fsencode(self._key)):
            raise ApiError(401, "send the server's API key as `Authorization: Bearer KEY`", code="invalid_api_key")
