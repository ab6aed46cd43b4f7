"""Fits the pictures that come with a request to the pipeline, and settles the size of the result."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from systolic.pictures import images
from systolic.pictures.calling.tasks import picture_parameters
from systolic.pictures.errors import RequestError
from systolic.pictures.loading.model import Model, parameters_of
from systolic.pictures.request import Request, Size

if TYPE_CHECKING:
    from PIL.Image import Image

_MEGAPIXEL = 1024 * 1024
# These editing models read a list of pictures. The others would take a list for a batch, and get the pictures in a row.
_READS_LIST = re.compile(r"Flux2|EditPlus|QwenImage21|Omni|GlmImage")
_SHORTEST_SIDE, _WIDEST_ASPECT = 64, 8  # FLUX.2 refuses references beyond these.


def is_editor(pipeline: Any) -> bool:
    """Tells whether the pipeline reads pictures as references, rather than painting over one."""
    parameters = parameters_of(pipeline)
    return "height" in parameters and not {"strength", "mask_image", "num_frames"} & parameters.keys()


def check(model: Model, pipeline: Any, request: Request) -> None:
    if len(request.images) > 1 and not (is_editor(pipeline) or "image_reference" in parameters_of(pipeline)):
        raise RequestError(f"{model.name} takes one `image`, since it is not an editing model", "images")
    if pipeline.__name__.startswith("Flux2") and any(
        max(i.size) > _WIDEST_ASPECT * min(i.size) for i in request.images
    ):
        raise RequestError(f"{model.name} takes no `image` over {_WIDEST_ASPECT} times as long as it is wide", "images")


def _painted_over(pipeline: Any, request: Request) -> Image | None:
    """Returns the picture whose shape the result must have, if there is one."""
    return request.images[0] if request.images and not is_editor(pipeline) else request.control_image


def size_of_result(model: Model, pipeline: Any, request: Request, step: int) -> Size | None:
    """Returns None to leave the size to the pipeline.

    A picture that is painted over keeps its size, as far as `step` allows. A photograph is usually far larger than any
    model can draw, so it is scaled down to the model's own area or a megapixel, whichever is more.
    """
    if request.size:
        return request.size
    if base := _painted_over(pipeline, request):
        size, most = Size(*base.size), max(model.default_size.area, 0 if model.makes_video else _MEGAPIXEL)
        return images.scaled(size, min(size.area, most), step)
    if request.images and "max_area" in parameters_of(pipeline):  # Kontext would make a square of any picture.
        return images.scaled(Size(*request.images[0].size), parameters_of(pipeline)["max_area"].default, step)
    return None


def notes(pipeline: Any, request: Request, size: Size | None) -> list[str]:
    base = _painted_over(pipeline, request)
    if base is None or size in (None, base.size):
        return []
    return [f"the picture of {Size(*base.size)} is resampled to {size}"]


def _at_most_a_megapixel(image: Image, least_side: int) -> Image:
    size = Size(*image.size)
    if size.area > _MEGAPIXEL:
        size = images.scaled(size, _MEGAPIXEL)
    if min(size) < least_side:
        size = Size(*(-(-side * least_side // min(size)) for side in size))
    return images.resized(image, size)


def _references(pipeline: Any, given: Sequence[Image], step: int) -> Image | list[Image]:
    pictures = [images.opaque(each) for each in given]
    least_side = _SHORTEST_SIDE if pipeline.__name__.startswith("Flux2") else step
    if _READS_LIST.search(pipeline.__name__):
        return [_at_most_a_megapixel(each, least_side) for each in pictures]
    return _at_most_a_megapixel(images.side_by_side(pictures), least_side)


def arguments(pipeline: Any, request: Request, size: Size | None, step: int) -> dict[str, Any]:
    """Returns the pictures and the size as the pipeline takes them."""
    parameters, names = parameters_of(pipeline), picture_parameters(pipeline)
    result: dict[str, Any] = {}
    if request.images and is_editor(pipeline):
        result["image"] = _references(pipeline, request.images, step)
    elif request.images[1:]:
        result["image_reference"] = _references(pipeline, request.images[1:], step)
    if size is None:
        return result
    if request.images and not is_editor(pipeline):
        result["image"] = images.resized(images.opaque(request.images[0]), size)
    if request.mask:
        result["mask_image"] = images.resized(images.as_mask(request.mask), size)
    if request.control_image:
        # A control image is drawn on black, so that is what its transparent pixels stand for.
        result[names["control_image"]] = images.resized(images.opaque(request.control_image, "black"), size)
    # Kontext scales its result to `max_area`. It also scales its reference to one of the sizes that it was trained on,
    # all near a megapixel, which would cost far more than a small result itself.
    is_large = size.area > 0.9 * _MEGAPIXEL
    offered = {**size._asdict(), "max_area": size.area, "_auto_resize": is_editor(pipeline) and is_large}
    return result | {name: value for name, value in offered.items() if name in parameters}
