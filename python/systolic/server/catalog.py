"""What the server offers, and how the fields of the API become a request for pictures."""

import io
import math
import secrets
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import PIL.Image
from PIL.Image import Image

from systolic.errors import UserError
from systolic.pictures import images
from systolic.pictures.errors import RequestError
from systolic.pictures.options import ModelOptions
from systolic.pictures.painter import Painter
from systolic.pictures.request import SEEDS, Request
from systolic.server import limits
from systolic.server.errors import ApiError
from systolic.server.fields import Edit, Generation

# Programs that were written for OpenAI's service name its models, and get the one that is loaded.
_OPENAI_MODELS = ("dall-e-", "gpt-image-", "chatgpt-image-")
_AS_GIVEN = (
    *("prompt", "negative_prompt", "true_cfg", "scheduler", "karras"),
    *("control_strength", "control_mode", "ip_strength"),
)


class _Decoder:
    """Decodes the uploads of one request, which share one limit on their pixels."""

    def __init__(self) -> None:
        self._pixels_left = limits.UPLOAD_PIXELS

    def __call__(self, data: bytes, name: str) -> Image:
        try:
            image = images.read(io.BytesIO(data), f"`{name}`", max_pixels=self._pixels_left)
        except RequestError as error:
            raise RequestError(str(error), name) from None
        self._pixels_left -= image.width * image.height
        return image

    def optional(self, data: bytes | None, name: str) -> Image | None:
        return None if data is None else self(data, name)


class Catalog:
    """The model and its LoRAs. `defaults` has the size, steps and guidance of a request that gives none."""

    def __init__(self, options: ModelOptions, defaults: Request) -> None:
        self._options, self._defaults = options, defaults
        self._painter = Painter(options)  # It only checks requests, and never loads the weights.
        if self._painter.model.makes_video:
            raise UserError(f"{options.model} makes video, and the images API has only still pictures")
        self._check_defaults()
        self._loras = {lora.name: lora.strength for lora in options.loras}
        self._created = int(time.time())
        path = Path(options.model)
        self.name = (path.resolve().name if path.exists() else options.model).encode(errors="replace").decode()

    def _check_defaults(self) -> None:
        """Refuses, before the model is loaded, the options that would make the plainest request fail."""
        plainest, blank = replace(self._defaults, prompt="", strength=1), PIL.Image.new("RGB", (64, 64))
        while True:
            try:
                self._painter.check(plainest)
                return
            except RequestError as error:
                # A model that cannot work from text alone names the pictures that it needs, one at a time.
                if error.field not in ("images", "mask", "control_image") or getattr(plainest, error.field):
                    raise
                needed: dict[str, Any] = {error.field: (blank,) if error.field == "images" else blank}
                plainest = replace(plainest, **needed)

    @property
    def most_generation_bytes(self) -> int:
        """The limit on the body of a generation, which carries an image only for a ControlNet or an IP-Adapter."""
        return limits.UPLOAD_BYTES if self._options.controlnet or self._options.ip_adapter else limits.JSON_BYTES

    def describe(self) -> dict[str, Any]:
        """OpenAI's object for a model, with what the page needs to fill in its form."""
        given = {"size": self._defaults.size, "steps": self._defaults.steps, "guidance": self._defaults.guidance}
        defaults = self._painter.defaults | {name: value for name, value in given.items() if value is not None}
        return {
            "id": self.name,
            "object": "model",
            "created": self._created,
            "owned_by": "systolic",
            "defaults": {name: str(value) for name, value in defaults.items()},
            "accepts": sorted(self._painter.accepts()),
            "loras": self._loras,
        }

    def check_name(self, name: str | None) -> None:
        if name and name not in (self.name, self._options.model) and not name.startswith(_OPENAI_MODELS):
            raise ApiError(404, f"this server's only model is {self.name!r}", param="model", code="model_not_found")

    def _lora(self, choice: str) -> tuple[str, float]:
        """The name and the strength in `NAME` or `NAME:STRENGTH`."""
        if choice in self._loras:
            return choice, self._loras[choice]
        name, _, text = choice.rpartition(":")
        if name not in self._loras:
            offered = ", ".join(map(repr, self._loras)) or "none"
            raise RequestError(f"there is no LoRA {choice[:100]!r}; the server has {offered}", "loras")
        try:
            strength = float(text)
        except ValueError:
            strength = math.nan
        if not abs(strength) <= limits.LORA_STRENGTH:
            most = limits.LORA_STRENGTH
            raise RequestError(f"the strength of a LoRA is a number from {-most} to {most}", "loras")
        return name, strength

    def request(self, fields: Generation) -> Request:
        """A request that has passed every check which needs no weights. This decodes the uploads, so it may be slow."""
        self.check_name(fields.model)
        loras = dict(map(self._lora, fields.lora))
        if len(loras) < len(fields.lora):
            raise RequestError("a LoRA is named twice", "loras")
        seed = secrets.randbelow(SEEDS) if fields.seed is None else fields.seed
        decode = _Decoder()
        request = Request(
            **{name: getattr(fields, name) for name in _AS_GIVEN},
            seeds=tuple((seed + i) % SEEDS for i in range(fields.n)),
            size=fields.size or self._defaults.size,
            steps=fields.steps or self._defaults.steps,
            guidance=self._defaults.guidance if fields.guidance is None else fields.guidance,
            loras=loras,
            control_image=decode.optional(fields.control_image, "control_image"),
            ip_image=decode.optional(fields.ip_image, "ip_image"),
        )
        if isinstance(fields, Edit):
            request = replace(
                request,
                size=fields.size,  # By default an edit has the shape of its image.
                images=tuple(decode(data, "image") for data in fields.image),
                mask=decode.optional(fields.mask, "mask"),
                strength=fields.strength,
            )
        self._painter.check(request)
        if not request.size and (size := self._painter.size_of(request)) and max(size) > limits.SIDE:
            raise RequestError(f"the image's shape gives {size}, but a side is at most {limits.SIDE} pixels", "size")
        return request
