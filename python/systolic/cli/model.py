"""A Diffusers pipeline: what its configuration allows, known before any weight is read, and then the loading."""

import importlib.util
import inspect
import logging
import os
from pathlib import Path
from typing import Any

from systolic.cli import engines, parts, sharding
from systolic.cli.files import GgufFile, LoraFile
from systolic.cli.messages import CommandError, describe
from systolic.cli.source import INDEX, Source
from systolic.cli.values import Size

# Both work in every pipeline's loop: they need no scaling of the first noise or of the model's input.
SCHEDULERS = {"ddim": "DDIMScheduler", "dpm": "DPMSolverMultistepScheduler"}
_EXTRAS = ("diffusers", "transformers", "accelerate", "PIL")
# Parameters that mark a pipeline which edits pictures, or makes video or sound.
_OTHER_JOBS = {"strength", "mask_image", "control_image", "num_frames", "audio_length_in_s"}


def check_extras() -> None:
    missing = [name for name in _EXTRAS if importlib.util.find_spec(name) is None]
    if missing:
        raise CommandError(f'this needs {", ".join(missing)}: run pip install ".[diffusers]" in Systolic\'s source')


class Model:
    def __init__(self, name: str) -> None:
        check_extras()
        self.name = name
        self._transformer: GgufFile | None = None
        self._lora: LoraFile | None = None
        self._sharded = False
        self._source = Source(name)
        index = self._source.read(INDEX)
        if index is None or "_class_name" not in index:
            raise CommandError(f"{name} is not a Diffusers pipeline: it has no {INDEX} that names one")
        self.index = index
        self.parts = {
            part: entry
            for part, entry in index.items()
            if not part.startswith("_") and isinstance(entry, list) and len(entry) == 2 and entry[0]
        }
        self.engines = engines.find(self._source.folder, self.parts)
        self.pipeline = self._pipeline_class(index["_class_name"])
        self.parameters = inspect.signature(self.pipeline.__call__).parameters
        required = {key for key, p in self.parameters.items() if p.default is p.empty and p.kind is not p.VAR_KEYWORD}
        if required - {"self", "prompt"} or _OTHER_JOBS & self.parameters.keys():
            raise CommandError(f"{name} is a {self.pipeline.__name__}, which does not make a picture from text alone")

    def _pipeline_class(self, class_name: object) -> Any:
        import diffusers

        libraries = {str(library) for library, _ in self.parts.values()} - {"diffusers", "transformers"}
        if not isinstance(class_name, str) or not all(hasattr(diffusers.pipelines, each) for each in libraries):
            raise CommandError(f"{self.name} needs code from outside Diffusers and Transformers, which is never run")
        # Importing a pipeline warns about torchvision, which text-to-image does not use.
        logging.getLogger("transformers.utils.import_utils").setLevel(logging.ERROR)
        found = getattr(diffusers, class_name, None)
        if not (isinstance(found, type) and issubclass(found, diffusers.DiffusionPipeline)):
            raise CommandError(
                f"{self.name} is a {class_name}, a pipeline that Diffusers {diffusers.__version__} lacks"
            )
        return found

    def config(self, part: str, filename: str = "config.json") -> dict[str, Any]:
        """Empty for a part that the model lacks. The oldest pipelines keep all their files in one folder."""
        if part not in self.parts:
            return {}
        return self._source.read(f"{part}/{filename}") or self._source.read(filename) or {}

    def check_size(self, size: Size) -> None:
        impossible = f"{size} is impossible for {self.name}"
        if "height" not in self.parameters:
            side = self.config("unet").get("sample_size")
            if [size.height, size.width] not in (side, [side, side]):
                raise CommandError(f"{impossible}: its size is fixed, so leave out --size")
            return
        vae, transformer = self.config("vae"), self.config("transformer")
        widths = vae.get("block_out_channels") or [1]
        patch = transformer.get("patch_size")
        if transformer.get("in_channels") == 4 * vae.get("latent_channels", 0):
            patch = 2  # FLUX's pipelines pack the latents themselves.
        step = 8 if "unet" in self.parts else 2 ** (len(widths) - 1) * (patch if isinstance(patch, int) else 1)
        self.check_multiple(size, step)
        if (patches := transformer.get("pos_embed_max_size")) and max(size) > patches * step:
            raise CommandError(f"{impossible}: a side is at most {patches * step}")

    def check_multiple(self, size: Size, step: int) -> None:
        if any(side % step for side in size):
            nearest = Size(*(max(1, round(side / step)) * step for side in size))
            raise CommandError(
                f"{size} is impossible for {self.name}: each side must be a multiple of {step}, as in {nearest}"
            )

    def check_decoding(self, size: Size, count: int, itemsize: int) -> None:
        width = (self.config("vae").get("block_out_channels") or [1])[0]
        needed = 2 * count * size.width * size.height * width * itemsize  # In and out of one layer of the decoder.
        if needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            raise CommandError(
                f"{size} is impossible for {self.name}: decoding needs over {needed >> 30} GiB, "
                "more than this machine has"
            )

    def count_argument(self, count: int) -> dict[str, int]:
        """How to ask the pipeline for so many images at once."""
        names = [name for name in ("num_images_per_prompt", "batch_size") if name in self.parameters]
        if not names and count > 1:
            raise CommandError(f"{self.name} makes one image at a time")
        return dict.fromkeys(names[:1], count)

    def check_schedule(self, scheduler: str | None, steps: int | None) -> None:
        import diffusers

        own = str(self.parts.get("scheduler", [None, None])[1])
        compatible = getattr(getattr(diffusers, own, None), "_compatibles", [])
        if scheduler and SCHEDULERS[scheduler] not in compatible:
            raise CommandError(f"--scheduler {scheduler} cannot replace the {own} of {self.name}")
        if steps and compatible:  # These schedulers choose among the timesteps of training.
            config = self.config("scheduler", "scheduler_config.json")
            most = config.get("num_train_timesteps", 1000) - config.get("steps_offset", 0)
            if steps > most:
                raise CommandError(f"{self.name} takes at most {most} steps")

    def replace_transformer(self, path: Path) -> None:
        import diffusers

        if not self.config("transformer"):
            raise CommandError(f"{self.name} has no transformer for --transformer to replace")
        if not hasattr(getattr(diffusers, str(self.parts["transformer"][1]), None), "from_single_file"):
            raise CommandError(f"Diffusers cannot read a {self.parts['transformer'][1]} from one file")
        self._transformer = GgufFile(path)

    def add_lora(self, path: Path) -> None:
        if not hasattr(self.pipeline, "load_lora_weights"):
            raise CommandError(f"a {self.pipeline.__name__} takes no LoRA")
        self._lora = LoraFile(path)

    def shard(self, chips: int) -> None:
        import diffusers

        kind = getattr(diffusers, str(self.parts.get("transformer", [None, None])[1]), None)
        if obstacle := sharding.obstacle(self.name, kind, self.config("transformer"), chips):
            raise CommandError(f"{obstacle}, so change or leave out --chips")
        self._sharded = True

    def load(self, dtype: object, variant: str | None, scheduler: str | None, device: str) -> Any:
        """The pipeline, on the CPU. Only engines, shards or a transformer from a file go straight onto `device`."""
        import diffusers
        import transformers

        diffusers.utils.logging.disable_progress_bar()
        transformers.utils.logging.disable_progress_bar()
        if self.engines:
            pipe = engines.load_pipeline(self.pipeline, self._source.fetch(None), self.parts, self.index)
        else:
            pipe = self._load_weights(dtype, variant, device)
        if scheduler:
            pipe.scheduler = getattr(diffusers, SCHEDULERS[scheduler]).from_config(pipe.scheduler.config)
        if self._lora:
            self._lora.load_into(pipe)
        return pipe

    def _load_weights(self, dtype: object, variant: str | None, device: str) -> Any:
        replaced = ["transformer"] if self._transformer else []
        folder = self._source.fetch(variant, replaced)
        try:
            wanted = inspect.signature(self.pipeline.__init__).parameters.keys() - replaced
            models = {part: each for part, each in self.parts.items() if part in wanted and parts.has_weights(each)}
            self._check_weights(folder, list(models), variant)
            given = {}
            if self._transformer:
                kind = parts.class_of(self.parts["transformer"])
                given["transformer"] = self._transformer.load(kind, folder, dtype, device)
            shards = sharding.options(folder, self.parts) if self._sharded else {}
            for part, entry in models.items():
                given[part] = parts.load_model(folder, part, entry, variant, dtype=dtype, **shards.get(part, {}))
            pipe = self.pipeline.from_pretrained(str(folder), dtype=dtype, trust_remote_code=False, **given)
        except CommandError:
            raise
        except Exception as error:
            raise CommandError(f"cannot load {self.name}: {describe(error)}") from error
        parts.check_tokenizers(pipe, folder)
        return pipe

    def _check_weights(self, folder: Path, models: list[str], variant: str | None) -> None:
        for part in models:
            if not parts.weight_files(folder, part):
                raise CommandError(f"{self.name} has no weights for its {part}")
        if variant is not None and not any(parts.weight_files(folder, part, variant) for part in models):
            raise CommandError(f"{self.name} has no weights of the variant {variant!r}")
