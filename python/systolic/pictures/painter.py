"""A model that is loaded once, and then makes pictures on request."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import systolic
from systolic.errors import UserError, describe
from systolic.pictures import images
from systolic.pictures.calling import caches, guidance, inputs, plan, prompts, schedulers, tasks, tiling
from systolic.pictures.calling.previews import Previewer
from systolic.pictures.calling.progress import Progress
from systolic.pictures.errors import RequestError
from systolic.pictures.loading import parts
from systolic.pictures.loading.loader import Loader
from systolic.pictures.loading.model import parameters_of
from systolic.pictures.options import ModelOptions
from systolic.pictures.request import Picture, Request, Result, Size, Step
from systolic.requirements import DEVICE, open_device

if TYPE_CHECKING:
    from PIL.Image import Image

_RECORDED_OPTIONS = ("model", "config", "variant", "quantize", "transformer", "vae")


def _compile(models: dict[str, Any], offloaded: bool) -> bool:
    """Tells whether anything was compiled. Offloading hooks cannot be traced, so only what they leave alone is."""
    options = {"backend": DEVICE, "dynamic": False}
    compiled = False
    for denoiser in filter(None, map(models.get, ("transformer", "transformer_2", "unet", "controlnet"))):
        if not offloaded:
            denoiser.compile(**options)
        elif getattr(denoiser, "_repeated_blocks", None):
            denoiser.compile_repeated_blocks(**options)
        else:
            continue
        compiled = True
    if decoder := getattr(models.get("vae"), "decoder", None):
        decoder.compile(**options)
    return compiled or bool(decoder)


def _to_frames(output: Any, dtype: str) -> list[list[Image]]:
    """Returns the frames of each picture in a pipeline's output."""
    import numpy
    import torch
    from diffusers.utils import numpy_to_pil

    pixels = output[0]
    if torch.is_tensor(pixels):
        pixels = pixels.cpu().float().movedim(-3, -1).numpy()
    pixels = numpy.asarray(pixels)
    if not numpy.isfinite(pixels).all():
        advice = ": f16 overflows in some models, so try --dtype bf16" if dtype == "f16" else ""
        raise UserError(f"the model gave pixels that are not numbers{advice}")
    return [numpy_to_pil(each) for each in pixels]


class Painter:
    """Making one reads only configurations, and opens no device. `load` then reads the weights.

    One thread at a time may paint. A request leaves nothing behind for the next, even if it fails or is cancelled.
    """

    def __init__(self, options: ModelOptions) -> None:
        self.options = options
        self.loader = Loader(options)
        self.model = self.loader.model
        self.notes: list[str] = []  # These tell of the options that were ignored.
        self.pipe: Any = None
        self._previewer = Previewer(self.model.latent_scale)

    @property
    def defaults(self) -> dict[str, Any]:
        """The size, and the steps and guidance if the model takes them, for a request that gives none."""
        names = ["steps", *["guidance"] * guidance.is_read(self.model, self.model.pipeline)]
        found = {name: getattr(self.model.parameters.get(plan.PARAMETERS[name]), "default", None) for name in names}
        return {"size": self.model.default_size} | {name: value for name, value in found.items() if value is not None}

    def accepts(self) -> set[str]:
        """Returns those of "prompt", "negative_prompt", "image" and "mask" that a request may give."""
        pictures = {"image": {"images"}, "mask": {"images", "mask"}}
        accepted = {name for name, fields in pictures.items() if tasks.find(self.model, fields)}
        if "mask" in accepted:
            accepted.add("image")
        return accepted | ({"prompt", "negative_prompt"} & self.model.parameters.keys())

    def check(self, request: Request) -> list[str]:
        """Refuses what can be refused without the weights, and returns the notes. Any thread may call it."""
        return self._plan(request).notes

    def size_of(self, request: Request) -> Size:
        """Returns the size of the request's pictures, or about that where the pipeline chooses it."""
        pipeline = tasks.choose(self.model, request)
        return inputs.size_of_result(self.model, pipeline, request, self.model.side_step) or self.model.default_size

    def check_prompts(self, request: Request) -> None:
        """Refuses a prompt that is too long, as `paint` would. This needs the tokenizers, so it comes after `load`."""
        planned = self._plan(request)
        prompts.check(self._pipeline(planned.pipeline), self.model.name, planned.arguments)

    def load(self) -> None:
        options, name = self.options, self.model.name
        self._device = open_device()
        self.pipe, self._others = self.loader.load("cpu" if options.offload else DEVICE)
        self._pipes, self._offloaded = {type(self.pipe): self.pipe}, None
        self._scheduler = self.pipe.scheduler
        models = self.pipe.components | self._others
        if options.offload:
            parts.copy_mapped_weights(models.values())
            self._offload(self.pipe)
        else:
            self.pipe.to(DEVICE)
        compiled = "engines" if self.model.engines else "no"
        if options.compile and self.model.engines:
            self.notes.append(f"{name} holds engines, which are compiled already, so --compile is ignored")
        elif options.compile and _compile(models, options.offload):
            compiled = "yes"
        elif options.compile:
            how = " with --offload" if options.offload else ""
            self.notes.append(f"no part of {name} can be compiled{how}, so --compile is ignored")
        self._recorded = {
            **{option: getattr(options, option) for option in _RECORDED_OPTIONS},
            **options.text_encoders,
            "dtype": self.loader.dtype,
            "offload": "yes" if options.offload else "no",
            "compile": compiled,
            "plugin": self._device.info()["plugin"],
            "Software": f"Systolic {systolic.__version__}",
        }

    def paint(self, request: Request, on_step: Callable[[Step], None] | None = None) -> Result:
        """Calls `on_step` after each denoising step. An exception from it, such as `Cancelled`, ends the request."""
        start = time.perf_counter()
        planned = self._plan(request)
        pipe = self._pipeline(planned.pipeline)
        prompts.check(pipe, self.model.name, planned.arguments)
        # A pipeline may round the sides further than its configuration shows.
        processor = getattr(pipe, "image_processor", None)
        step = math.lcm(self.model.side_step, getattr(processor, "config", {}).get("vae_scale_factor", 1))
        size = inputs.size_of_result(self.model, planned.pipeline, request, step)
        if size:
            self.model.check_size(size, step)
        notes = planned.notes + inputs.notes(planned.pipeline, request, size)
        progress = Progress(on_step, len(planned.batches), self._previewer, size or self.model.default_size)

        with self._prepared(pipe, planned), tiling.as_needed(pipe, request.vae_tiling) as tiled:
            arguments = planned.arguments | inputs.arguments(planned.pipeline, request, size, step)
            arguments |= prompts.embeddings(pipe, arguments) | self._ip_arguments(pipe, planned, request)
            made = [
                frames for seeds in planned.batches for frames in self._call(pipe, planned, arguments, seeds, progress)
            ]
        if request.size not in (None, made[0][0].size):
            raise RequestError(f"{size} is impossible for {self.model.name}: it made {Size(*made[0][0].size)}", "size")
        if tiled and not request.vae_tiling:
            notes.append("the whole picture does not fit in memory, so the VAE works in tiles")
        pictures = [
            Picture(frames, self._settings(planned, request, seed, frames, bool(tiled)))
            for seed, frames in zip(request.seeds, made, strict=True)
        ]
        return Result(pictures, notes, time.perf_counter() - start, self._device.max_memory_allocated())

    def _plan(self, request: Request) -> plan.Plan:
        return plan.make(self.model, self.options, self.loader.loras, request)

    def _pipeline(self, kind: Any) -> Any:
        if kind not in self._pipes:
            self._pipes[kind] = tasks.build(kind, self.pipe, self._others)
        return self._pipes[kind]

    def _offload(self, pipe: Any) -> None:
        """Pipelines share their models, but each has an order of its own in which it offloads them."""
        if pipe is not self._offloaded:
            pipe.enable_model_cpu_offload(device=DEVICE)
            self._offloaded = pipe

    @contextlib.contextmanager
    def _prepared(self, pipe: Any, planned: plan.Plan) -> Iterator[None]:
        """Readies the models for one request. If it ends early, this tidies up in the pipeline's place."""
        import torch

        if self.options.offload:
            self._offload(pipe)
        self.loader.loras.activate(self.pipe, planned.loras)
        vae: Any = None if self.model.engines else getattr(pipe, "vae", None)
        vae_dtype = vae and vae.dtype
        try:
            yield
        except BaseException:
            pipe.maybe_free_model_hooks()
            if vae and vae.dtype != vae_dtype:  # SDXL widens an f16 VAE while it uses it.
                torch.nn.Module.to(vae, vae_dtype)
            raise
        finally:
            pipe.scheduler = self._scheduler

    def _ip_arguments(self, pipe: Any, planned: plan.Plan, request: Request) -> dict[str, Any]:
        """A model with an IP-Adapter needs a picture for it. Without one, it gets a blank at a strength of zero."""
        import PIL.Image

        if not self.options.ip_adapter:
            return {}
        pipe.set_ip_adapter_scale(float(planned.recorded.get("ip_strength", 0)))
        return {"ip_adapter_image": images.opaque(request.ip_image or PIL.Image.new("RGB", (8, 8)))}

    def _call(
        self, pipe: Any, planned: plan.Plan, arguments: dict[str, Any], seeds: tuple[int, ...], progress: Progress
    ) -> list[list[Image]]:
        import torch

        parameters = parameters_of(planned.pipeline)
        # Noise is drawn on the CPU, so a seed means the same picture on every plugin and at every place in a batch.
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        generator = generators if len(seeds) > 1 else generators[0]
        offered = {
            **plan.batch_argument(planned.pipeline, len(seeds)),
            "generator": generator,
            "frame_rate": planned.recorded.get("fps"),
            # Unconditional pipelines cannot make an array of bf16, and some others leave their tensors unscaled.
            "output_type": "np" if "prompt" in parameters else "pt",
        }
        arguments = arguments | {name: value for name, value in offered.items() if name in parameters}
        pipe.scheduler = schedulers.make(self._scheduler, planned.scheduler)
        cache = caches.enabled(pipe, planned.step_cache) if planned.step_cache else contextlib.nullcontext()
        with progress.following(pipe, generator), cache:
            try:
                output = pipe(**arguments)
            except ValueError as error:  # This is how pipelines refuse their arguments.
                raise RequestError(f"{self.model.name} refuses these settings: {describe(error)}") from error
        return _to_frames(output, self.loader.dtype)

    def _settings(
        self, planned: plan.Plan, request: Request, seed: int, frames: list[Image], tiled: bool
    ) -> dict[str, str]:
        options = self.options
        given = {"image": request.images, "mask": request.mask, "control_image": request.control_image}
        settings = {
            **planned.settings,
            **planned.recorded,
            "seed": seed if "generator" in parameters_of(planned.pipeline) else None,
            "size": Size(*frames[0].size),
            "frames": len(frames) if self.model.makes_video else None,
            "scheduler": planned.scheduler.name if planned.scheduler else type(self._scheduler).__name__,
            "lora": "\n".join(map(str, planned.loras)) or None,
            "inputs": ",".join(name for name, each in (given | {"ip_image": request.ip_image}).items() if each) or None,
            "controlnet": options.controlnet if request.control_image else None,
            "ip_adapter": options.ip_adapter if request.ip_image else None,
            "image_encoder": options.image_encoder if request.ip_image else None,
            "vae_tiling": "yes" if tiled else None,
            **self._recorded,
        }
        return {key: str(value) for key, value in settings.items() if value is not None}
