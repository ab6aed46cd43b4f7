"""The failures that Systolic's commands explain to their users."""


class UserError(Exception):
    """A failure whose message tells the user what is wrong, and needs no traceback."""


def describe(error: BaseException) -> str:
    """Names another library's exception by its type and the first line of its message."""
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
