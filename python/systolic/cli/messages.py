"""What the command line says on standard error, one line at a time."""

import dataclasses
import re
import sys

from systolic.errors import UserError
from systolic.pictures.request import Request

_SETTINGS = "|".join(["image", "seed", *(field.name for field in dataclasses.fields(Request))])


class UsageError(UserError):
    """The options do not make a command. This ends the process with the same status as argparse's own errors."""


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def say(message: str) -> None:
    """Prints the message as one line. The settings that it names in backticks are spelled as their options."""
    text = re.sub(f"`({_SETTINGS})`", lambda match: flag(match[1]), message)
    print("systolic:", *text.splitlines(), file=sys.stderr)


def printable(name: object) -> str:
    """A file's name may hold bytes that are not UTF-8, which standard output would refuse."""
    return str(name).encode(errors="replace").decode()


def in_units(count: int) -> str:
    """Writes a number of bytes in GiB, MiB or KiB."""
    if count >= 2**30:
        return f"{count / 2**30:.2f} GiB"
    return f"{count / 2**20:.0f} MiB" if count >= 2**20 else f"{count / 2**10:.0f} KiB"
