"""Chooses the pipeline class for the pictures that come with a request, and builds it from the loaded parts."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from systolic.pictures.errors import RequestError
from systolic.pictures.loading.model import Model, parameters_of
from systolic.pictures.request import Request

# These are the fields of a request that decide the task, and the names of their settings.
_SETTINGS = {"images": "image", "mask": "mask", "control_image": "control_image"}
# These pipelines cannot do without their `image`, though their signatures give it a default.
_NEEDS_IMAGE = re.compile(r"Edit|Pix2Pix|ToVideo|Upscale|Variation|Layered")
# Diffusers' tables of pipelines leave these out.
_MORE_INPAINTING = {"flux-kontext": "FluxKontextInpaintPipeline", "flux2-klein": "Flux2KleinInpaintPipeline"}


def picture_parameters(pipeline: Any) -> dict[str, str]:
    """Maps each field of a request that holds pictures to the parameter under which this pipeline takes them."""
    parameters = parameters_of(pipeline)
    if "controlnet_conditioning_scale" in parameters and "control_image" not in parameters:
        return {"control_image": "image"}
    names = {"images": "image", "mask": "mask_image", "control_image": "control_image"}
    return {field: name for field, name in names.items() if name in parameters}


def _required(pipeline: Any) -> set[str]:
    fields = set(picture_parameters(pipeline))
    if len(fields) == 1 and "strength" not in parameters_of(pipeline) and not _NEEDS_IMAGE.search(pipeline.__name__):
        return fields - {"images"}
    return fields


def _suits(pipeline: Any, given: set[str]) -> bool:
    return _required(pipeline) <= given <= picture_parameters(pipeline).keys()


def _relative(model: Model, given: set[str]) -> Any:
    """Returns the pipeline of the same family that Diffusers lists for these pictures, or None."""
    import diffusers
    from diffusers.pipelines import auto_pipeline as tables  # This imports most pipelines, so it is put off until here.

    families = {kind: name for table in tables.SUPPORTED_TASKS_MAPPINGS for name, kind in table.items()}
    family = re.sub(r"-controlnet(-union)?", "", families.get(model.pipeline, ""))
    if "control_image" in given and (controlnet := model.config("controlnet")):
        family += "-controlnet-union" if "Union" in controlnet["_class_name"] else "-controlnet"
    if "mask" in given and family in _MORE_INPAINTING:
        return getattr(diffusers, _MORE_INPAINTING[family])
    if "mask" in given:
        return tables.AUTO_INPAINT_PIPELINES_MAPPING.get(family)
    if family == "wan" and given and model.index.get("expand_timesteps"):  # Wan 2.2's TI2V model does both tasks.
        return diffusers.WanImageToVideoPipeline
    if model.makes_video:
        videos = tables.AUTO_IMAGE2VIDEO_PIPELINES_MAPPING if given else tables.AUTO_TEXT2VIDEO_PIPELINES_MAPPING
        return videos.get(family)
    stills = (
        tables.AUTO_IMAGE2IMAGE_PIPELINES_MAPPING if "images" in given else tables.AUTO_TEXT2IMAGE_PIPELINES_MAPPING
    )
    return stills.get(family)


def find(model: Model, given: set[str]) -> Any:
    """Returns the class that takes just the pictures in these fields of a request, or None."""
    if _suits(model.pipeline, given):
        return model.pipeline
    unet = model.config("unet")
    only_inpaints = unet.get("in_channels", 0) > 2 * unet.get("out_channels", 0)
    if model.engines or (only_inpaints and "mask" not in given):  # Engines have no encoder for pictures.
        return None
    relative = _relative(model, given)
    return relative if relative and _suits(relative, given) else None


def choose(model: Model, request: Request) -> Any:
    """Returns the pipeline class for this request."""
    given = {field for field in _SETTINGS if getattr(request, field)}
    if "mask" in given and "images" not in given:
        raise RequestError("`mask` needs the `image` that it marks", "mask")
    if pipeline := find(model, given):
        return pipeline
    for field in _SETTINGS:
        if field in _required(model.pipeline) - given:
            raise RequestError(f"{model.name} needs `{_SETTINGS[field]}`, and cannot work from text alone", field)
    if "control_image" in given and not model.config("controlnet"):
        raise RequestError("`control_image` needs a model that was loaded with --controlnet", "control_image")
    fields = [field for field in _SETTINGS if field in given]
    what = "holds engines, which take" if model.engines else f"is a {model.pipeline.__name__}, which takes"
    raise RequestError(f"{model.name} {what} no {' with '.join(f'`{_SETTINGS[f]}`' for f in fields)}", fields[-1])


def build(pipeline: Any, loaded: Any, others: Mapping[str, Any]) -> Any:
    """Returns a pipeline of this class that shares the parts of the loaded one.

    Diffusers' `from_pipe` would cast every part to one dtype, which quantised models refuse, and drop a tiny VAE.
    """
    offered = {**loaded.config, **loaded.components, **others}
    parameters = list(inspect.signature(pipeline.__init__).parameters.values())[1:]
    wanted = [each.name for each in parameters if each.name in offered or each.default is each.empty]
    return pipeline(**{name: offered.get(name) for name in wanted})
