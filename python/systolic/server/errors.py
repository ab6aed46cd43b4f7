"""Errors in the form of OpenAI's API."""

from typing import Any

from fastapi.responses import JSONResponse

# OpenAI's clients repeat a request after any 5xx unless told not to, and a picture that failed would fail again.
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    500: {"X-Should-Retry": "false"},
}


class ApiError(Exception):
    """A refusal or a failure of one request. `param` names the field that is at fault."""

    def __init__(self, status: int, message: str, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = "rate_limit_error" if self.status == 429 else kind
        message = str(self).encode(errors="replace").decode()  # A file's name may be any bytes.
        return {"error": {"message": message, "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status, _HEADERS.get(self.status))
