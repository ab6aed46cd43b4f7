"""What a pipeline's configuration says about it. All of this is known before any weight is read."""

import functools
import inspect
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from systolic.errors import UserError
from systolic.pictures.errors import RequestError
from systolic.pictures.loading import engines
from systolic.pictures.loading.checkpoint import Checkpoint
from systolic.pictures.loading.source import INDEX, Source
from systolic.pictures.request import Size
from systolic.requirements import require_diffusers

_USUAL_LATENT_SIDE = 128  # FLUX and its relatives assume this, and their configurations do not state it.


@functools.cache
def parameters_of(pipeline: Any) -> Mapping[str, inspect.Parameter]:
    """Returns the parameters of a call to a pipeline of this class."""
    return inspect.signature(pipeline.__call__).parameters


def calls(pipeline: Any, method: str) -> bool:
    """Tells whether the denoising loop of a pipeline class uses this method of one of its parts."""
    return method in inspect.unwrap(pipeline.__call__).__code__.co_names


class Model:
    def __init__(self, name: str, config: str | None = None) -> None:
        """`config` names the pipeline whose configuration a single-file checkpoint uses, if not the usual one."""
        require_diffusers()
        # Importing a pipeline warns about torchvision, which few of them use.
        logging.getLogger("transformers.utils.import_utils").setLevel(logging.ERROR)
        self.name = name
        self._configs: dict[tuple[str, str], dict[str, Any]] = {}
        path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
        self.checkpoint = Checkpoint(path) if path.is_file() else None
        if config and not self.checkpoint:
            raise UserError(f"--config goes with a single-file checkpoint, and {name} is not a file")
        if self.checkpoint and not config:
            config = str(path.parent) if (path.parent / INDEX).exists() else self.checkpoint.usual_config()
        self.source = Source(config or name)
        self.index = self._read_index()
        self.parts = {
            part: entry
            for part, entry in self.index.items()
            if not part.startswith("_") and isinstance(entry, list) and len(entry) == 2 and entry[0]
        }
        self.engines = engines.find(self.source.folder, self.parts)
        self.pipeline = self._pipeline_class(self.index["_class_name"])
        self.parameters = parameters_of(self.pipeline)
        self.makes_video = "num_frames" in self.parameters
        required = {key for key, p in self.parameters.items() if p.default is p.empty and p.kind is not p.VAR_KEYWORD}
        makes_sound = not self.makes_video and any(key.startswith("audio_") for key in self.parameters)
        if required - {"self", "prompt", "image", "mask_image"} or makes_sound:
            raise UserError(f"{name} is a {self.pipeline.__name__}, which does not make pictures from text or pictures")

    def _read_index(self) -> dict[str, Any]:
        try:
            index = self.source.read(INDEX)
        except UserError as error:
            if not self.checkpoint:
                raise
            raise UserError(f"{self.name} needs the configuration of its pipeline (see --config): {error}") from error
        if index is None or "_class_name" not in index:
            advice = f"; name the pipeline of {self.name} with --config" if self.checkpoint else ""
            raise UserError(f"{self.source.name} is not a Diffusers pipeline: it has no {INDEX} that names one{advice}")
        return index

    def _pipeline_class(self, class_name: object) -> Any:
        import diffusers

        libraries = {str(library) for library, _ in self.parts.values()} - {"diffusers", "transformers"}
        if not isinstance(class_name, str) or not all(hasattr(diffusers.pipelines, each) for each in libraries):
            raise UserError(f"{self.name} needs code from outside Diffusers and Transformers, which is never run")
        found = getattr(diffusers, class_name, None)
        if not (isinstance(found, type) and issubclass(found, diffusers.DiffusionPipeline)):
            raise UserError(f"{self.name} is a {class_name}, a pipeline that Diffusers {diffusers.__version__} lacks")
        return found

    def config(self, part: str, filename: str = "config.json") -> dict[str, Any]:
        """Returns a part's configuration, which is empty if the model lacks the part."""
        if (part, filename) not in self._configs and part in self.parts:
            # The oldest pipelines keep the files of all their parts together.
            self._configs[part, filename] = self.source.read(f"{part}/{filename}") or self.source.read(filename) or {}
        return self._configs.get((part, filename), {})

    def fetch(self, variant: str | None, without: Sequence[str]) -> Path:
        """Returns a folder that holds the pipeline. Of the parts in `without`, it may hold only the configuration."""
        for part in without:
            self.config(part)  # Reading it downloads it, which Diffusers does not do for a part that is left out.
        return self.source.fetch(variant, without)

    def set_config(self, part: str, config: dict[str, Any]) -> None:
        """Records the configuration of a part that is added or replaced."""
        self._configs[part, "config.json"] = config

    @property
    def latent_scale(self) -> int:
        """The number of pixels along the side of one latent."""
        vae = self.config("vae")
        if stated := vae.get("scale_factor_spatial") or vae.get("spatial_compression_ratio"):
            return int(stated)
        levels = vae.get("dim_mult") or vae.get("block_out_channels") or vae.get("encoder_block_out_channels") or [1]
        return 1 << (len(levels) - 1)

    @property
    def side_step(self) -> int:
        """Each side of a picture is a multiple of this. A loaded pipeline may ask for a multiple of it."""
        transformer = self.config("transformer")
        patch = transformer.get("patch_size")
        if transformer.get("in_channels") == 4 * self.config("vae").get("latent_channels", 0):
            patch = 2  # FLUX's pipelines pack the latents themselves.
        if isinstance(patch, list):
            patch = patch[-1]
        return 8 if "unet" in self.parts else self.latent_scale * (patch or 1)

    @property
    def default_size(self) -> Size:
        stated = [getattr(self.parameters.get(side), "default", None) for side in ("width", "height")]
        if isinstance(stated[0], int) and isinstance(stated[1], int):
            return Size(stated[0], stated[1])
        side = (self.config("unet") or self.config("transformer")).get("sample_size") or _USUAL_LATENT_SIDE
        height, width = side if isinstance(side, list) else (side, side)
        return Size(width * self.latent_scale, height * self.latent_scale)

    def check_size(self, size: Size, step: int | None = None) -> None:
        impossible = f"{size} is impossible for {self.name}"
        if not {"height", "image"} & self.parameters.keys():
            if size != self.default_size:
                raise RequestError(f"{impossible}: its size is fixed, so leave out `size`", "size")
            return
        step = step or self.side_step
        if any(side % step for side in size):
            nearest = Size(*(max(1, round(side / step)) * step for side in size))
            raise RequestError(f"{impossible}: each side must be a multiple of {step}, as in {nearest}", "size")
        if (patches := self.config("transformer").get("pos_embed_max_size")) and max(size) > patches * self.side_step:
            raise RequestError(f"{impossible}: a side is at most {patches * self.side_step}", "size")
