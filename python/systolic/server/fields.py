"""The fields of the images API. One that is null or absent has its default, and one that is unknown is refused."""

import base64
import binascii
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from systolic.pictures.request import SEEDS, Size
from systolic.server import limits

# OpenAI's clients may send these, and they mean nothing to a Diffusers pipeline.
_IGNORED = ("quality", "style", "user", "safety_identifier", "moderation", "input_fidelity", "complexity", "store")


def _size(value: object) -> Size | None:
    if value == "auto":
        return None
    match = re.fullmatch(r"\s*([0-9]{1,9})(?:\s*[xX]\s*([0-9]{1,9}))?\s*", value) if isinstance(value, str) else None
    if not match:
        raise ValueError('a size is "auto", or such as "768x512"')
    size = Size(int(match[1]), int(match[2] or match[1]))
    if min(size) < 1 or max(size) > limits.SIDE:
        raise ValueError(f"a side is from 1 to {limits.SIDE} pixels")
    return size


def _upload(value: object) -> bytes:
    """The bytes of a file in a form, or of a data URL. No other URL, and no path, is ever opened."""
    if isinstance(value, bytes):
        return value
    url = value.get("image_url") if isinstance(value, dict) else value
    if not isinstance(url, str) or not (start := re.match(r"data:[^,]{0,100};base64,", url)):
        raise ValueError("send the image itself, as a file or a base64 data URL; the server opens no URL or path")
    try:
        return base64.b64decode(url[start.end() :])
    except binascii.Error:
        raise ValueError("the data URL is not valid base64") from None


def _as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


Text = Annotated[str, Field(max_length=limits.PROMPT_CHARACTERS)]
Name = Annotated[str, Field(max_length=4096)]
Upload = Annotated[bytes, BeforeValidator(_upload)]
Weight = Annotated[float, Field(ge=0, le=limits.GUIDANCE)]


class Generation(BaseModel):
    """The body of /v1/images/generations."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    prompt: Text | None = None
    model: Name | None = None
    n: int = Field(1, ge=1, le=limits.PICTURES)
    size: Annotated[Size | None, BeforeValidator(_size)] = None
    response_format: Literal["b64_json"] = "b64_json"
    background: Literal["auto", "opaque"] = "auto"
    output_format: Literal["png", "jpeg", "webp"] = "png"
    output_compression: int | None = Field(None, ge=0, le=100)
    stream: bool = False
    partial_images: int = Field(0, ge=0, le=limits.PARTIAL_IMAGES)

    # The rest are not in OpenAI's API.
    seed: int | None = Field(None, ge=0, lt=SEEDS)
    steps: int | None = Field(None, ge=1, le=limits.STEPS)
    guidance: Weight | None = None
    negative_prompt: Text | None = None
    true_cfg: Weight | None = None
    lora: Annotated[list[Name], Field(max_length=limits.LORAS), BeforeValidator(_as_list)] = []
    scheduler: Name | None = None
    karras: bool | None = None
    progress: bool = False
    control_image: Upload | None = None
    control_strength: Weight | None = None
    control_mode: int | None = Field(None, ge=0)
    ip_image: Upload | None = None
    ip_strength: Weight | None = None

    @property
    def has_uploads(self) -> bool:
        return isinstance(self, Edit) or self.control_image is not None or self.ip_image is not None

    @model_validator(mode="before")
    @classmethod
    def _drop_unused(cls, body: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in body.items() if value is not None and name not in _IGNORED}


class Edit(Generation):
    """The body of /v1/images/edits. OpenAI's API calls the images `image` in a form, and `images` in JSON."""

    image: Annotated[list[Upload], Field(min_length=1, max_length=limits.UPLOADS), BeforeValidator(_as_list)]
    mask: Upload | None = None
    strength: float | None = Field(None, ge=0, le=1)

    @model_validator(mode="before")
    @classmethod
    def _rename_images(cls, body: dict[str, Any]) -> dict[str, Any]:
        if body.get("image") is not None:
            return body
        return {"image" if name == "images" else name: value for name, value in body.items() if name != "image"}
