"""The failures that Systolic's commands explain to their users."""

import textwrap


class UserError(Exception):
    """A failure whose message tells the user what is wrong, and needs no traceback."""


def describe(error: BaseException) -> str:
    """Names another library's exception by its type and the first line of its message.

    A line that ends in a colon only announces the cause, so the start of the next one is added.
    """
    first, *rest = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    if first.endswith(":") and rest:
        first = f"{first} {textwrap.shorten(rest[0], 240, placeholder=' ...')}"
    return ": ".join(filter(None, [type(error).__name__, first]))
