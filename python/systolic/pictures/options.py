"""What is loaded, and how. These choices hold for every request."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

DTYPES = {"bf16": "bfloat16", "f16": "float16", "f32": "float32"}
QUANTIZATIONS = ("int8",)
SCHEDULERS = ("ddim", "dpm", "euler", "euler-a", "heun", "lcm", "unipc")
TEXT_ENCODERS = ("text_encoder", "text_encoder_2", "text_encoder_3")


def is_quantizable(part: str) -> bool:
    """Denoisers and text encoders hold nearly all the linear weights. An error in a VAE would show in the picture."""
    return part.startswith(("transformer", "unet", "controlnet", "text_encoder"))


class LoraOption(NamedTuple):
    name: str  # Requests choose a LoRA by this name.
    path: Path
    strength: float = 1.0

    def __str__(self) -> str:
        return str(self.path) if self.strength == 1 else f"{self.path}:{self.strength}"


@dataclass(frozen=True)
class ModelOptions:
    model: str  # A folder, a name on the Hub, or a single-file checkpoint.
    config: str | None = None  # The pipeline that supplies whatever a single-file checkpoint lacks.
    dtype: str | None = None  # A key of DTYPES.
    quantize: str | None = None  # One of QUANTIZATIONS.
    variant: str | None = None
    offload: bool = False
    compile: bool = False
    shards: int = 1  # If above 1, this process is one of so many ranks that share the model.
    context_ranks: int = 1  # If above 1, it is one of so many that each hold the model and share the tokens.

    transformer: Path | None = None
    text_encoders: Mapping[str, Path] = field(default_factory=dict)  # The keys are among TEXT_ENCODERS.
    vae: str | None = None
    controlnet: str | None = None
    ip_adapter: str | None = None
    image_encoder: str | None = None
    loras: tuple[LoraOption, ...] = ()

    # These serve the requests that do not choose for themselves.
    scheduler: str | None = None
    karras: bool = False
    step_cache: str | None = None
