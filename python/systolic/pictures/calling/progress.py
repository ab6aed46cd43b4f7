"""Follows the denoising loop of any pipeline, including those that take no callback.

Every pipeline counts its steps in a progress bar and hands its denoiser's output to a scheduler, so those two are
watched.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from systolic.pictures.calling import previews
from systolic.pictures.request import Size, Step

if TYPE_CHECKING:
    from PIL.Image import Image


class _Bar:
    """Stands in for the pipeline's progress bar. It shows nothing, and reports each step that is done."""

    def __init__(
        self, report: Callable[[int, int], None], iterable: Iterable[Any] | None = None, total: int = 0
    ) -> None:
        self._report, self._items = report, [] if iterable is None else list(iterable)
        self.n, self.total = 0, total or len(self._items)

    def __enter__(self) -> _Bar:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def __iter__(self) -> Iterator[Any]:
        for item in self._items:
            yield item
            self.update()

    def update(self, n: int = 1) -> None:
        if self.n < self.total:
            self.n = min(self.n + n, self.total)
            self._report(self.n, self.total)


class Progress:
    """Numbers the steps of one request, which may take several calls of the pipeline."""

    def __init__(
        self, on_step: Callable[[Step], None] | None, calls: int, previewer: previews.Previewer, size: Size
    ) -> None:
        self._on_step, self._calls, self._previewer, self._size = on_step, calls, previewer, size
        self._calls_done = 0
        self._latest: tuple[Any, ...] = ()

    def _preview(self, pipe: Any) -> Image | None:
        if not self._latest:
            return None
        return self._previewer.picture(pipe, previews.denoised(pipe.scheduler, *self._latest), self._size)

    def _report(self, pipe: Any, number: int, total: int) -> None:
        if self._on_step:
            self._on_step(Step(self._calls_done * total + number, self._calls * total, lambda: self._preview(pipe)))

    @contextlib.contextmanager
    def following(self, pipe: Any, generator: Any) -> Iterator[None]:
        """Watches one call of the pipeline, whose scheduler is not used again.

        Flow pipelines give their scheduler no generator, so one that adds noise at each step gets `generator` here.
        """
        step = pipe.scheduler.step
        signature = inspect.signature(step)

        @functools.wraps(step)  # Pipelines read the signature to see what they may pass.
        def watched(*args: Any, **kwargs: Any) -> Any:
            if "generator" not in signature.parameters:  # Unconditional pipelines pass one to any scheduler.
                kwargs.pop("generator", None)
            given = signature.bind(*args, **kwargs).arguments
            if {"model_output", "timestep", "sample"} <= given.keys():
                self._latest = given["model_output"], given["timestep"], given["sample"]
            if "generator" in signature.parameters and "generator" not in given:
                kwargs["generator"] = generator
            return step(*args, **kwargs)

        pipe.scheduler.step = watched
        pipe.progress_bar = functools.partial(_Bar, functools.partial(self._report, pipe))
        try:
            yield
        finally:
            del pipe.progress_bar, pipe.scheduler.step
            self._calls_done += 1
            self._latest = ()
