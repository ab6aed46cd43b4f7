"""Encodes a picture or a video as a file that carries its settings."""

from __future__ import annotations

import io
import json
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from systolic.pictures.errors import RequestError
from systolic.pictures.request import Picture, Size
from systolic.requirements import require

EXTENSIONS = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp", ".mp4": "mp4"}
_LONGEST_SIDE = {"jpeg": 65500, "webp": 16383, "mp4": 16384}
_QUALITY = 95
_MOST_EXIF_BYTES = 65000  # A JPEG keeps its EXIF data in one segment of at most 64 KiB.

# Galleries read the settings under the names that AUTOMATIC1111's web UI gave them.
_SAMPLERS = {
    "DDIMScheduler": "DDIM",
    "DPMSolverMultistepScheduler": "DPM++ 2M",
    "EulerAncestralDiscreteScheduler": "Euler a",
    "PNDMScheduler": "PLMS",
    "UniPCMultistepScheduler": "UniPC",
}
_LABELS = {
    "steps": "Steps",
    "sampler": "Sampler",
    "karras": "Schedule type",
    "guidance": "CFG scale",
    "true_cfg": "True CFG scale",
    "seed": "Seed",
    "size": "Size",
    "model": "Model",
    "strength": "Denoising strength",
    "lora": "Loras",
    "Software": "Version",
}


def check(file_format: str, size: Size, is_video: bool) -> None:
    """Refuses a format that cannot hold a picture or a video of this size."""
    if is_video and file_format not in ("mp4", "webp"):
        raise RequestError(f"a {file_format.upper()} cannot hold a video, so choose MP4 or WebP")
    if max(size) > _LONGEST_SIDE.get(file_format, max(size)):
        raise RequestError(
            f"a {file_format.upper()} cannot hold {size}: a side is at most {_LONGEST_SIDE[file_format]}"
        )
    if file_format == "mp4":
        require("imageio", "imageio_ffmpeg", extra="video", purpose="MP4")


def _quoted(value: str) -> str:
    return json.dumps(value, ensure_ascii=False) if re.search('[,:"\n]', value) else value


def _parameters(settings: Mapping[str, str]) -> str:
    """Returns the text that galleries read: the prompt, the negative prompt, and a line of settings."""
    shown = dict(settings)
    if scheduler := settings.get("scheduler"):
        name = _SAMPLERS.get(scheduler, re.sub(r"^FlowMatch|(Discrete)?Scheduler$", "", scheduler))
        shown["sampler"] = "Euler a" if settings.get("sampler") == "euler-a" else name
    if "karras" in settings:
        shown["karras"] = "Karras"
    if "seed" in settings:
        shown["seed"] = settings["seed"].partition(",")[0]
    if "model" in settings:
        shown["model"] = PurePath(settings["model"]).name
    fields = [f"{label}: {_quoted(shown[key])}" for key, label in _LABELS.items() if key in shown]
    negative = [f"Negative prompt: {settings['negative_prompt']}"] if settings.get("negative_prompt") else []
    return "\n".join([settings.get("prompt", ""), *negative, ", ".join(fields)])


def _png_options(settings: Mapping[str, str]) -> dict[str, Any]:
    from PIL.PngImagePlugin import PngInfo

    chunks = PngInfo()
    for key, value in {"parameters": _parameters(settings), **settings}.items():
        chunks.add_text(key, value)
    return {"pnginfo": chunks}


def _exif_options(settings: Mapping[str, str]) -> dict[str, Any]:
    """Galleries look for the settings of a JPEG or a WebP in its EXIF comment."""
    from PIL import ExifTags, Image

    comment = b"UNICODE\0" + _parameters(settings).encode("utf-16-be")
    exif = Image.Exif()
    if len(comment) <= _MOST_EXIF_BYTES:
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.UserComment: comment}
    return {"exif": exif.tobytes()}


def _mp4(picture: Picture, fps: int, quality: int) -> bytes:
    from diffusers.utils import export_to_video

    with tempfile.TemporaryDirectory(prefix="systolic-video-") as folder:
        file = Path(folder, "video.mp4")
        # The encoder's scale of quality runs from 1 to 10, and at 10 it writes a profile that few players can read.
        export_to_video(picture.frames, str(file), fps=fps, quality=1 + quality * 0.08, macro_block_size=2)
        return file.read_bytes()


def encode(picture: Picture, file_format: str, quality: int | None = None) -> bytes:
    """`file_format` is a value of EXTENSIONS. `quality` runs from 0 to 100, and a PNG has none."""
    check(file_format, Size(*picture.image.size), len(picture.frames) > 1)
    # A file's name may hold bytes that are not UTF-8.
    settings = {key: value.encode(errors="replace").decode() for key, value in picture.settings.items()}
    quality, fps = _QUALITY if quality is None else quality, int(settings.get("fps", 1))
    if file_format == "mp4":
        return _mp4(picture, fps, quality)
    options = _png_options(settings) if file_format == "png" else {**_exif_options(settings), "quality": quality}
    if len(picture.frames) > 1:
        options |= {"save_all": True, "append_images": picture.frames[1:], "duration": round(1000 / fps)}
    file = io.BytesIO()
    picture.image.save(file, file_format, **options)
    return file.getvalue()
