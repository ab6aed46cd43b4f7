"""Pictures as people have them, and the files that are written."""

import io

import numpy
import PIL.ExifTags
import PIL.Image
import pytest

from systolic.pictures import formats, images
from systolic.pictures.errors import RequestError
from systolic.pictures.request import Picture

RAMP = numpy.tile(numpy.arange(0, 256, 16, dtype=numpy.uint8), (8, 1))
GREY = PIL.Image.fromarray(RAMP)


def reread(image, file_format="PNG", **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return images.read(file, "the file")


@pytest.mark.parametrize(
    ("image", "file_format"),
    [
        *((GREY.convert(mode), "PNG") for mode in ("L", "LA", "P", "RGB", "RGBA")),
        (PIL.Image.fromarray(RAMP.astype(numpy.uint16) * 257), "PNG"),
        *((GREY.convert(mode), "JPEG") for mode in ("L", "RGB", "CMYK")),
        (GREY.convert("RGB"), "WEBP"),
    ],
)
def test_every_mode_gives_the_same_colours(image, file_format):
    got = numpy.asarray(images.opaque(reread(image, file_format, quality=100, lossless=True)), dtype=int)
    assert abs(got - RAMP[..., None]).max() <= (file_format == "JPEG")


@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "WEBP"])
def test_a_picture_is_turned_upright(file_format):
    exif = PIL.Image.Exif()
    exif[PIL.ExifTags.Base.Orientation] = 6
    stored = GREY.transpose(PIL.Image.Transpose.ROTATE_90)
    got = reread(stored, file_format, exif=exif, quality=100, lossless=True)
    assert abs(numpy.asarray(got.convert("L"), dtype=int) - RAMP).max() <= 1


def test_transparency_is_white_in_a_picture_and_repainted_in_a_mask():
    holed = reread(GREY.convert("P"), transparency=0)
    assert images.opaque(holed).getpixel((0, 0)) == (255, 255, 255)
    assert (numpy.asarray(images.as_mask(holed)) == 255 * (RAMP == 0)).all()
    assert images.as_mask(reread(GREY.convert("RGBA"))).tobytes() == GREY.tobytes()


def test_bad_files_are_refused():
    with pytest.raises(RequestError, match="not a PNG, JPEG or WebP"):
        reread(GREY, "BMP")
    data = formats.encode(Picture([PIL.Image.effect_noise((64, 64), 50)], {}), "png")
    with pytest.raises(RequestError, match="cannot read half"):
        images.read(io.BytesIO(data[: len(data) // 2]), "half")
    with pytest.raises(RequestError, match="more than 100 pixels"):
        images.read(io.BytesIO(data[:200]), "large", max_pixels=100)


@pytest.mark.parametrize("file_format", ["png", "jpeg", "webp"])
def test_galleries_find_the_settings(file_format):
    settings = {
        "prompt": "a 狐",
        "negative_prompt": "fog",
        "steps": "4",
        "guidance": "7.5",
        "seed": "3,4",
        "size": "16x8",
    }
    settings |= {"scheduler": "EulerDiscreteScheduler", "karras": "yes", "model": "models/a,b"}
    opened = PIL.Image.open(io.BytesIO(formats.encode(Picture([GREY], settings), file_format)))
    if file_format == "png":
        found = opened.text["parameters"]
    else:
        found = opened.getexif().get_ifd(PIL.ExifTags.IFD.Exif)[PIL.ExifTags.Base.UserComment][8:].decode("utf-16-be")
    assert found.split("\n") == [
        "a 狐",
        "Negative prompt: fog",
        'Steps: 4, Sampler: Euler, Schedule type: Karras, CFG scale: 7.5, Seed: 3, Size: 16x8, Model: "a,b"',
    ]
