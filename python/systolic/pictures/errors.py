"""The ways in which a request ends without a picture, other than a fault."""

from systolic.errors import UserError


class RequestError(UserError):
    """The request asks for something that this model cannot do.

    The message writes a setting's name in backticks, so that the command line can spell it as an option. `field` is
    the field of the request that is at fault, if it is a single one.
    """

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class Cancelled(Exception):
    """A step callback raises this to abandon the request."""
