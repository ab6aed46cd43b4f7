"""Lets the VAE work in tiles when a whole picture does not fit in the device's memory.

The whole picture is always tried first, since tiles change the result slightly. Every plugin refuses an allocation that
does not fit, and the latents survive that.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from systolic.requirements import DEVICE

_DIVISORS = (1, 2, 4)  # The VAE's own tiles are tried first, and then smaller ones.


@contextlib.contextmanager
def _attributes(target: Any, values: dict[str, Any]) -> Iterator[None]:
    before = {name: getattr(target, name) for name in values}
    vars(target).update(values)
    try:
        yield
    finally:
        vars(target).update(before)


def _attempts(vae: Any, batch: int, always: bool) -> list[dict[str, Any]]:
    """Returns the attributes of the VAE for each way to run it, from the one that needs most memory to the least."""
    sides = {
        name: value
        for name, value in vars(vae).items()
        if name.startswith("tile_") and name.endswith(("_size", "_height", "_width")) and isinstance(value, int)
    }
    one_by_one = {"use_slicing": True} if hasattr(vae, "use_slicing") else {}
    tiled = [
        {**one_by_one, "use_tiling": True, **{name: side // divisor for name, side in sides.items()}}
        for divisor in _DIVISORS
    ]
    return tiled if always else [{}, *[one_by_one] * (batch > 1), *tiled]


def _run(vae: Any, method: Callable[..., Any], always: bool, tiled: list[str], *args: Any, **kwargs: Any) -> Any:
    import torch

    device = torch.get_device_module(DEVICE)
    device.synchronize()  # An error of the work that came before must not be taken for the VAE's.

    def attempt(attributes: dict[str, Any]) -> Any:
        with _attributes(vae, attributes):
            result = method(*args, **kwargs)
            device.synchronize()
        if "use_tiling" in attributes:
            tiled.append(method.__name__)
        return result

    *earlier, last = _attempts(vae, len(args[0]) if args else 1, always)
    for attributes in earlier:
        with contextlib.suppress(torch.OutOfMemoryError):
            return attempt(attributes)
    return attempt(last)


@contextlib.contextmanager
def as_needed(pipe: Any, always: bool) -> Iterator[list[str]]:
    """Yields a list that gains "encode" or "decode" whenever that was done in tiles."""
    vae: Any = getattr(pipe, "vae", None)
    tiled: list[str] = []
    names = ("encode", "decode") if hasattr(vae, "use_tiling") else ()
    for name in names:
        setattr(vae, name, functools.partial(_run, vae, getattr(vae, name), always, tiled))
    try:
        yield tiled
    finally:
        for name in names:
            delattr(vae, name)
