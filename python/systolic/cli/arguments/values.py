"""Readers for the values of options, as argparse types."""

import math
import os
import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path

from systolic.pictures.calling import caches
from systolic.pictures.errors import RequestError
from systolic.pictures.options import DTYPES
from systolic.pictures.request import MAX_SIDE, SEEDS, Size


def size(text: str) -> Size:
    match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX\N{MULTIPLICATION SIGN}]\s*(\d{1,9})\s*)?", text)
    if not match:
        raise ArgumentTypeError(f"{text!r} is not a size such as 512 or 768x512")
    result = Size(int(match[1]), int(match[2] or match[1]))
    if not all(1 <= side <= MAX_SIDE for side in result):
        raise ArgumentTypeError(f"{result} is impossible: a side is from 1 to {MAX_SIDE} pixels")
    return result


def whole_number(low: int, high: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"\s*\d{1,20}\s*", text) or not low <= int(text) <= high:
            raise ArgumentTypeError(f"{text!r} is not a whole number from {low} to {high}")
        return int(text)

    return read


chips = whole_number(1, 256)


def seeds(text: str) -> list[int]:
    return [whole_number(0, SEEDS - 1)(each) for each in text.split(",")]


def dtype(name: str) -> str:
    """Returns the key in DTYPES for any usual spelling of a dtype."""
    return {long: short for short, long in DTYPES.items()}.get(name, name.replace("fp", "f"))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def weight(text: str) -> float:
    value = _number(text)
    if not 0 <= value < math.inf:
        raise ArgumentTypeError(f"{text!r} is not a number such as 0 or 3.5")
    return value


def unicode_text(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ArgumentTypeError("the text is not valid UTF-8") from None
    return text


def fraction(text: str) -> float:
    if not 0 <= _number(text) <= 1:
        raise ArgumentTypeError(f"{text!r} is not a number from 0 to 1, such as 0.6")
    return float(text)


def lora(text: str) -> tuple[Path, float]:
    """Reads FILE or FILE:STRENGTH. A file whose own name has a colon in it wins."""
    name, colon, strength = text.rpartition(":")
    if not colon or os.path.lexists(text) or not (os.path.lexists(name) or math.isfinite(_number(strength))):
        return Path(text), 1.0
    if not math.isfinite(_number(strength)):
        raise ArgumentTypeError(f"{strength!r} is not a strength such as 0.8")
    return Path(name), float(strength)


def step_cache(text: str) -> str:
    try:
        if text != caches.AUTOMATIC:
            caches.parse(text)
    except RequestError as error:
        raise ArgumentTypeError(str(error)) from None
    return text
