"""Reads the pictures that users bring, and gives them the form that pipelines take."""

from __future__ import annotations

import contextlib
import io
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from systolic.pictures.errors import RequestError
from systolic.pictures.request import Size

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 170_000_000  # Pillow refuses a little more than this in any case.
_FORMATS = ("PNG", "JPEG", "WEBP")


def _in_srgb(image: Image) -> Image:
    """Applies the colour profile that came with the picture. One that is damaged is ignored, as viewers ignore it."""
    from PIL import ImageCms

    if (profile := image.info.get("icc_profile")) and image.mode in ("RGB", "RGBA", "CMYK"):
        mode = "RGBA" if image.mode == "RGBA" else "RGB"
        with contextlib.suppress(ImageCms.PyCMSError):
            srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
            return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode=mode) or image
    return image


def _in_eight_bits(image: Image) -> Image:
    """Pillow narrows 16-bit colour as it reads it, but would clip 16-bit grey to white."""
    return image.convert("I").point(lambda value: value / 257 + 0.5).convert("L") if image.mode[0] == "I" else image


def read(file: BinaryIO | Path, name: str, max_pixels: int = MAX_PIXELS) -> Image:
    """Returns the picture upright, in RGB or RGBA. Its size is checked before any pixel is decoded."""
    import PIL.Image
    import PIL.ImageOps

    too_large = f"{name} has more than {max_pixels:,} pixels"
    try:
        with (
            warnings.catch_warnings(action="ignore", category=PIL.Image.DecompressionBombWarning),
            PIL.Image.open(file, formats=_FORMATS) as opened,
        ):
            if opened.width * opened.height > max_pixels:
                raise RequestError(too_large)
            image = _in_srgb(_in_eight_bits(PIL.ImageOps.exif_transpose(opened)))
            return image.convert("RGBA" if image.has_transparency_data else "RGB")
    except PIL.Image.DecompressionBombError as error:
        raise RequestError(too_large) from error
    except PIL.UnidentifiedImageError as error:
        raise RequestError(f"{name} is not a PNG, JPEG or WebP picture") from error
    except (OSError, ValueError, SyntaxError) as error:  # Pillow reports some damaged files as syntax errors.
        raise RequestError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from error


def has_transparency(image: Image) -> bool:
    """Tells whether any pixel is more transparent than opaque."""
    return image.mode == "RGBA" and any(image.getchannel("A").histogram()[:128])


def as_mask(image: Image) -> Image:
    """Returns a grey mask whose white is repainted: the transparent pixels if there are any, or else the white ones."""
    import PIL.ImageOps

    return PIL.ImageOps.invert(image.getchannel("A")) if has_transparency(image) else image.convert("L")


def opaque(image: Image, background: str = "white") -> Image:
    """Returns the picture in RGB, as it looks on this background."""
    import PIL.Image

    if image.mode == "RGBA":
        image = PIL.Image.alpha_composite(PIL.Image.new("RGBA", image.size, background), image)
    return image.convert("RGB")


def resized(image: Image, size: Size) -> Image:
    """Uses the same filter as Diffusers' pipelines."""
    import PIL.Image

    return image.resize(size, PIL.Image.Resampling.LANCZOS)


def scaled(size: Size, area: int, step: int = 1) -> Size:
    """Returns a size of the same shape and at most this area, with each side rounded down to a multiple of `step`."""
    factor = math.sqrt(area / size.area)
    return Size(*(max(1, int(side * factor) // step) * step for side in size))


def side_by_side(images: Sequence[Image]) -> Image:
    """Joins the pictures in a row, each scaled to the height of the lowest."""
    import PIL.Image

    height = min(image.height for image in images)
    parts = [resized(image, Size(max(1, round(image.width * height / image.height)), height)) for image in images]
    row, left = PIL.Image.new("RGB", (sum(part.width for part in parts), height)), 0
    for part in parts:
        row.paste(part, (left, 0))
        left += part.width
    return row
