"""Diffusers' step caches, which skip most of the denoiser's work in steps that resemble the one before."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

from systolic.pictures.errors import RequestError
from systolic.pictures.loading import parts
from systolic.pictures.loading.model import Model, calls

AUTOMATIC = "auto"
# Each cache has a class in Diffusers, one setting that users may give after a colon, and that setting's type and floor.
_CACHES: dict[str, tuple[str, str, type, int]] = {
    "first-block": ("FirstBlockCacheConfig", "threshold", float, 0),
    "taylor": ("TaylorSeerCacheConfig", "cache_interval", int, 1),
}


def parse(text: str) -> tuple[str, dict[str, Any]]:
    """Returns the name of a cache's configuration class and its arguments, from a text such as first-block:0.1."""
    name, colon, value = text.partition(":")
    with contextlib.suppress(KeyError, ValueError):
        kind, setting, number, least = _CACHES[name]
        if not colon:
            return kind, {}
        if least <= number(value) < math.inf:
            return kind, {setting: number(value)}
    raise RequestError(f"{text!r} is not {AUTOMATIC}, first-block[:THRESHOLD] or taylor[:INTERVAL]", "step_cache")


def choose(model: Model, text: str) -> str:
    """Returns the cache to use, which is the one named unless that is AUTOMATIC."""
    kind: Any = parts.class_of(model.parts["transformer"]) if "transformer" in model.parts else None
    if model.engines or not hasattr(kind, "enable_cache"):
        raise RequestError(f"Diffusers has no `step_cache` for the denoiser of {model.name}", "step_cache")
    # The first-block cache subtracts the first block's output from the last one's, and in FLUX.2 their shapes differ.
    usual = "taylor" if kind.__name__.startswith("Flux2") else "first-block"
    if text == AUTOMATIC:
        return usual
    parse(text)
    if text.startswith("first-block") and usual != "first-block":
        raise RequestError(f"the first-block `step_cache` does not work on {model.name}; use {usual}", "step_cache")
    return text


def _name_passes(denoiser: Any, scheduler: Any, undo: contextlib.ExitStack) -> None:
    """Does for a pipeline what the newer ones do themselves.

    A cache keeps the passes of one step apart by their names, such as those for the prompt and the negative prompt.
    Here each pass is named by its place in the step.
    """
    import torch

    step, places = scheduler.step, itertools.count()
    current = undo.enter_context(contextlib.ExitStack())

    @functools.wraps(step)
    def start_over(*args: Any, **kwargs: Any) -> Any:
        nonlocal places
        places = itertools.count()
        return step(*args, **kwargs)

    def enter(*_: Any) -> None:
        current.close()
        current.enter_context(denoiser.cache_context(f"pass {next(places)}"))

    scheduler.step = start_over
    undo.enter_context(denoiser.register_forward_pre_hook(torch.compiler.disable(enter)))


@contextlib.contextmanager
def enabled(pipe: Any, text: str) -> Iterator[None]:
    """Turns the cache on for one call of the pipeline, whose scheduler is not used again."""
    import diffusers

    kind, settings = parse(text)
    with contextlib.ExitStack() as undo:
        for denoiser in (part for name, part in pipe.components.items() if name.startswith("transformer") and part):
            try:
                denoiser.enable_cache(getattr(diffusers, kind)(**settings))
            except (ValueError, IndexError) as error:  # Diffusers does not know this model's blocks.
                message = f"Diffusers has no {text} `step_cache` for a {type(denoiser).__name__}"
                raise RequestError(message, "step_cache") from error
            undo.callback(denoiser.disable_cache)
            if not calls(type(pipe), "cache_context"):
                _name_passes(denoiser, pipe.scheduler, undo)
        yield
