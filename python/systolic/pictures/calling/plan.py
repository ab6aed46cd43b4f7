"""Checks a request against a model's configuration, and settles all that can be known without the weights."""

import math
import os
import sys
from dataclasses import dataclass
from typing import Any

from systolic.pictures.calling import caches, guidance, inputs, schedulers, tasks
from systolic.pictures.errors import RequestError
from systolic.pictures.loading.loras import Loras
from systolic.pictures.loading.model import Model, parameters_of
from systolic.pictures.options import LoraOption, ModelOptions
from systolic.pictures.request import MAX_SIDE, MAX_STEPS, SEEDS, Request
from systolic.requirements import require

# These fields of a request go straight to the pipeline, under these names.
PARAMETERS = {
    "prompt": "prompt",
    "negative_prompt": "negative_prompt",
    "steps": "num_inference_steps",
    "guidance": "guidance_scale",
    "true_cfg": "true_cfg_scale",
    "strength": "strength",
    "control_strength": "controlnet_conditioning_scale",
    "control_mode": "control_mode",
    "frames": "num_frames",
}
_BATCH_PARAMETERS = ("num_images_per_prompt", "batch_size")
_RANGES = {
    "steps": (1, MAX_STEPS),
    "strength": (0, 1),
    "frames": (1, math.inf),
    "fps": (1, 1000),
    **dict.fromkeys(("guidance", "true_cfg", "control_strength", "control_mode", "ip_strength"), (0, math.inf)),
}
_USUAL_FPS = 16  # This is the rate of Wan, whose pipeline does not state one.
_BYTES_FOR_A_PIXEL = 24  # Diffusers holds two copies of the result, each of three floats for a pixel.


@dataclass(frozen=True)
class Plan:
    pipeline: Any  # This is a class of Diffusers.
    settings: dict[str, Any]  # These are the fields among PARAMETERS that take effect, with their values.
    scheduler: schedulers.Choice | None
    step_cache: str | None
    loras: list[LoraOption]
    batches: list[tuple[int, ...]]  # Each holds the seeds of one call.
    recorded: dict[str, Any]  # These are further settings that a picture records.
    notes: list[str]

    @property
    def arguments(self) -> dict[str, Any]:
        return {PARAMETERS[field]: value for field, value in self.settings.items()}


def batch_argument(pipeline: Any, count: int) -> dict[str, int]:
    """Returns the argument that asks for so many pictures at once, or none if the pipeline has no such parameter."""
    return dict.fromkeys([name for name in _BATCH_PARAMETERS if name in parameters_of(pipeline)][:1], count)


def _check_ranges(request: Request) -> None:
    for field, (least, most) in _RANGES.items():
        value = getattr(request, field)
        if value is not None and not (least <= value <= most and math.isfinite(value)):
            span = f"{least} or more" if most == math.inf else f"from {least} to {most}"
            raise RequestError(f"`{field}` must be {span}, not {value}", field)
    if not request.seeds or not all(0 <= seed < SEEDS for seed in request.seeds):
        raise RequestError(f"`seed` must be from 0 to {SEEDS - 1}", "seeds")
    if request.size and not all(1 <= side <= MAX_SIDE for side in request.size):
        raise RequestError(f"{request.size} is impossible: a side is from 1 to {MAX_SIDE} pixels", "size")


def _settings(model: Model, pipeline: Any, request: Request, notes: list[str]) -> dict[str, Any]:
    parameters = parameters_of(pipeline)
    if "prompt" in parameters and request.prompt is None:
        raise RequestError(f"{model.name} needs a prompt: add `prompt`", "prompt")
    settings = {}
    for field, name in PARAMETERS.items():
        value = getattr(request, field)
        if guidance.is_read(model, pipeline) if field == "guidance" else name in parameters:
            settings[field] = parameters[name].default if value is None else value
        elif value is not None:
            notes.append(f"{model.name} takes no `{field}` for this picture, so it is ignored")
    settings = {field: value for field, value in settings.items() if value is not None}
    guidance.settle(model, pipeline, request, settings, notes)
    if "control_strength" in settings:  # Pipelines refuse a whole number here.
        settings["control_strength"] = float(settings["control_strength"])
    return settings


def _check_settings(model: Model, settings: dict[str, Any]) -> None:
    if "strength" in settings:
        steps = settings["strength"] * settings.get("steps", MAX_STEPS)
        if steps < 1 if "unet" in model.parts else steps == 0:  # The pipelines of transformers round up.
            raise RequestError(
                f"a `strength` of {settings['strength']:g} leaves none of the `steps` to take", "strength"
            )
    controlnet = model.config("controlnet")
    modes = controlnet.get("num_mode") or controlnet.get("num_control_type")
    if modes and "control_strength" in settings and settings.get("control_mode", modes) >= modes:
        raise RequestError(f"this ControlNet needs a `control_mode` from 0 to {modes - 1}", "control_mode")


def _check_memory(model: Model, request: Request, frames: int) -> None:
    size = request.size or model.default_size
    needed = len(request.seeds) * frames * size.area * _BYTES_FOR_A_PIXEL
    if needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        why = f"the pixels alone need {needed >> 30} GiB, more than this machine has"
        raise RequestError(f"{size} is impossible for {model.name}: {why}", "size")


def _check_packages(pipeline: Any) -> None:
    """Several video pipelines call ftfy without asking whether it is installed, and only once the model is loaded."""
    clean = getattr(sys.modules[pipeline.__module__], "basic_clean", None)
    if clean and "is_ftfy_available" not in clean.__code__.co_names:
        require("ftfy", extra="video", purpose=f"a {pipeline.__name__}")


def _check_loras(loras: Loras, request: Request) -> None:
    for name, strength in (request.loras or {}).items():
        if name not in loras.given:
            raise RequestError(f"there is no LoRA {name!r}; loaded are: {', '.join(loras.given) or 'none'}", "loras")
        if not math.isfinite(strength):
            raise RequestError(f"the strength of the LoRA {name!r} must be a number", "loras")


def _more_settings(
    model: Model, options: ModelOptions, pipeline: Any, request: Request, notes: list[str]
) -> dict[str, Any]:
    """Settles the fields that no pipeline takes as an argument: the IP-Adapter's strength and the frame rate."""
    settings: dict[str, Any] = {}
    if options.ip_adapter and "ip_adapter_image" not in parameters_of(pipeline):
        raise RequestError(f"a {pipeline.__name__} cannot work with an IP-Adapter")
    if request.ip_image:
        if not options.ip_adapter:
            raise RequestError("`ip_image` needs a model that was loaded with --ip-adapter", "ip_image")
        settings["ip_strength"] = 1.0 if request.ip_strength is None else request.ip_strength
    elif request.ip_strength is not None:
        notes.append("there is no `ip_image`, so `ip_strength` is ignored")
    if model.makes_video:
        stated = getattr(model.parameters.get("frame_rate") or model.parameters.get("fps"), "default", None)
        settings["fps"] = request.fps or round(stated or _USUAL_FPS)
    elif request.fps is not None:
        notes.append(f"{model.name} makes no video, so `fps` is ignored")
    return settings


def make(model: Model, options: ModelOptions, loras: Loras, request: Request) -> Plan:
    _check_ranges(request)
    _check_loras(loras, request)
    notes: list[str] = []
    pipeline = tasks.choose(model, request)
    _check_packages(pipeline)
    inputs.check(model, pipeline, request)
    if request.size:
        model.check_size(request.size)
    sampler = request.scheduler or options.scheduler
    karras = options.karras if request.karras is None else request.karras
    scheduler = schedulers.choose(model, pipeline, sampler, karras)
    settings = _settings(model, pipeline, request, notes)
    if "steps" in settings and (request.steps or scheduler):
        schedulers.check_steps(model, scheduler, settings["steps"])
    _check_settings(model, settings)
    _check_memory(model, request, settings.get("frames", 1))
    if step_cache := request.step_cache or options.step_cache:
        step_cache = caches.choose(model, step_cache)
    recorded = {"sampler": sampler, "karras": "yes" if karras else None, "step_cache": step_cache}
    recorded |= _more_settings(model, options, pipeline, request, notes)

    # In a batch, a picture would share the noise of its encoded image, or a cache's decisions, with the others.
    is_alone = request.images or request.control_image or step_cache or not batch_argument(pipeline, 1)
    seeds = tuple(request.seeds)
    batches = [seeds[i : i + 1] for i in range(len(seeds))] if is_alone else [seeds]
    return Plan(pipeline, settings, scheduler, step_cache, loras.choose(request.loras), batches, recorded, notes)
