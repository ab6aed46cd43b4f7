"""Works out which guidance scale and negative prompt a pipeline will read, from its configuration alone."""

from types import SimpleNamespace
from typing import Any

from systolic.pictures.errors import RequestError
from systolic.pictures.loading.model import Model, parameters_of
from systolic.pictures.request import Request

# A negative prompt gets this weight on models that leave it off by default. It is Diffusers' default for Qwen-Image.
_TRUE_CFG = 4.0


def _is_embedded(model: Model) -> bool:
    """Tells whether the guidance scale is an input of the denoiser."""
    in_transformer = model.config("transformer").get("guidance_embeds", model.pipeline.__name__ == "Flux2Pipeline")
    return bool(in_transformer or model.config("unet").get("time_cond_proj_dim"))


def _is_guided(model: Model, pipeline: Any, scale: float) -> bool:
    """Tells whether classifier-free guidance, which alone reads a negative prompt, is on at this guidance scale."""
    if "true_cfg_scale" in parameters_of(pipeline):
        return False
    # Most pipelines answer in a property, which is asked here before there is a pipeline.
    unet = SimpleNamespace(config=SimpleNamespace(time_cond_proj_dim=model.config("unet").get("time_cond_proj_dim")))
    stand_in = SimpleNamespace(_guidance_scale=scale, unet=unet, config=SimpleNamespace(**model.index))
    try:
        return bool(pipeline.do_classifier_free_guidance.fget(stand_in))
    except AttributeError:
        return scale > 1 and not _is_embedded(model)


def is_read(model: Model, pipeline: Any) -> bool:
    """Models that were distilled to need no guidance, such as FLUX.1-schnell, have the parameter and never read it."""
    return "guidance_scale" in parameters_of(pipeline) and (_is_embedded(model) or _is_guided(model, pipeline, 2))


def _settle_true_cfg(model: Model, pipeline: Any, request: Request, settings: dict[str, Any]) -> None:
    """These pipelines weigh the negative prompt by a scale of its own, and only if there is such a prompt."""
    if request.negative_prompt and request.true_cfg is None and settings["true_cfg"] <= 1:
        settings["true_cfg"] = _TRUE_CFG
    if settings["true_cfg"] <= 1:
        if request.negative_prompt:
            why = f"with a `true_cfg` of {request.true_cfg:g}"
            raise RequestError(f"{model.name} does not read a `negative_prompt` {why}", "negative_prompt")
        settings.pop("negative_prompt", None)
    elif request.true_cfg is not None:
        settings.setdefault("negative_prompt", "")
    own_negative = getattr(parameters_of(pipeline).get("negative_prompt"), "default", None)
    if "negative_prompt" not in settings and own_negative is None:
        del settings["true_cfg"]


def settle(model: Model, pipeline: Any, request: Request, settings: dict[str, Any], notes: list[str]) -> None:
    """Adjusts the settings to those that will take effect."""
    if "true_cfg" in settings:
        _settle_true_cfg(model, pipeline, request, settings)
        return
    scale = settings.get("guidance", 2)
    if _is_guided(model, pipeline, scale):
        return
    if 0 < scale < 1 and not _is_embedded(model):
        notes.append(f"{model.name} takes no `guidance` between 0 and 1, so it draws with 1, which is no guidance")
        settings["guidance"] = 1.0
    if settings.pop("negative_prompt", None) and request.negative_prompt:
        why = f"with a `guidance` of {scale:g}" if _is_guided(model, pipeline, 2) else "at any `guidance`"
        raise RequestError(f"{model.name} does not read a `negative_prompt` {why}", "negative_prompt")
