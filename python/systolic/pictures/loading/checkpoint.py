"""A single-file checkpoint: a denoiser under its original names, often with a VAE and text encoders beside it."""

from pathlib import Path
from typing import Any

from systolic.errors import UserError, describe
from systolic.pictures.loading import int8, parts
from systolic.pictures.loading.files import WeightFile, dequantised

DENOISERS = ("transformer", "unet")


class Checkpoint(WeightFile):
    def usual_config(self) -> str:
        """Returns the name on the Hub of the pipeline that Diffusers takes this checkpoint to be made from."""
        from diffusers.loaders import single_file_utils

        kind = single_file_utils.infer_diffusers_model_type(self.outline)
        # Diffusers answers Stable Diffusion 1 for whatever it does not know.
        if kind == "v1" and single_file_utils.CHECKPOINT_KEY_NAMES["v1"] not in self.outline:
            raise UserError(f"cannot tell what model {self.path} holds: name its pipeline with --config")
        return str(single_file_utils.fetch_diffusers_config(self.outline)["pretrained_model_name_or_path"])

    def holds(self, part: str, kind: Any) -> bool:
        from diffusers.loaders import single_file_utils

        if part == "vae":
            return any(name.startswith(tuple(single_file_utils.LDM_VAE_KEYS)) for name in self.outline)
        if kind.__name__ == "T5EncoderModel":
            return bool(single_file_utils.is_t5_in_single_file(self.outline))
        return part in DENOISERS or bool(single_file_utils.is_clip_model_in_single_file(kind, self.outline))

    def load_part(self, entry: list[str], folder: Path, part: str, dtype: Any, device: str, quantize: bool) -> Any:
        import diffusers
        from diffusers.loaders.single_file import load_single_file_sub_model

        if part in DENOISERS:
            return self.load(parts.class_of(entry), parts.place(folder, part), part, dtype, device, quantize)
        # Only the denoiser can stay quantised, and it is most of the file, so its tensors are left as they are.
        tensors = {k: v if "diffusion_model." in k else dequantised(v) for k, v in self.read("cpu").items()}
        try:
            model = load_single_file_sub_model(
                *entry, part, tensors, diffusers.pipelines, False, str(folder), torch_dtype=dtype
            )
        except Exception as error:
            raise UserError(f"{self.path} does not fit this model's {part}: {describe(error)}") from error
        if hasattr(model, "tie_weights"):
            model.tie_weights()
        parts.check_complete(model, self.path, part)
        return (int8.quantize_rest(model) if quantize else model).eval().to(device)
