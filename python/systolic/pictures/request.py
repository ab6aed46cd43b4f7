"""What a painter is asked for, and what it answers. Requests and results can be pickled."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_SIDE = 16384
MAX_STEPS = 10_000
SEEDS = 2**32  # The CPU's generator ignores the higher bits of a seed.


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"

    @property
    def area(self) -> int:
        return self.width * self.height


@dataclass(frozen=True)
class Request:
    """Asks for one picture for each seed. A setting that is None takes the model's default."""

    prompt: str | None = None
    negative_prompt: str | None = None
    seeds: tuple[int, ...] = (0,)
    size: Size | None = None
    steps: int | None = None
    guidance: float | None = None
    true_cfg: float | None = None  # The weight of the negative prompt, for models whose `guidance` is distilled.

    images: tuple[Image, ...] = ()  # The picture to start from, or those that an editing model reads.
    mask: Image | None = None  # Its white pixels are repainted.
    strength: float | None = None
    control_image: Image | None = None
    control_strength: float | None = None
    control_mode: int | None = None  # Which kind of control image a union ControlNet is given.
    ip_image: Image | None = None
    ip_strength: float | None = None

    frames: int | None = None
    fps: int | None = None

    loras: Mapping[str, float] | None = None  # Strengths by name. None applies all that were loaded.
    scheduler: str | None = None
    karras: bool | None = None
    step_cache: str | None = None
    vae_tiling: bool = False  # Decode in tiles even if the whole picture would fit.


class Step(NamedTuple):
    """Tells a callback that a denoising step is done."""

    number: int  # It counts from 1.
    total: int
    preview: Callable[[], Image | None]  # It makes a small, rough picture, and works only inside the callback.


@dataclass(frozen=True)
class Picture:
    frames: list[Image]  # A still picture has one.
    settings: dict[str, str]  # These are the values that took effect.

    @property
    def image(self) -> Image:
        return self.frames[0]


@dataclass(frozen=True)
class Result:
    pictures: list[Picture]
    notes: list[str]  # Each tells of a setting that was ignored or changed.
    seconds: float
    peak_memory: int  # The most bytes that the device has held since it was opened.
