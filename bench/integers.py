"""Prints how much of trained models' products stays on 16-bit integers.

SYSTOLIC_PLUGIN must be the path of the plugin that counting.c makes.
"""

import argparse
import collections
import ctypes
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import diffusers
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from torch.overrides import TorchFunctionMode

from bench.workloads import WORKLOADS

Workload = tuple[Any, dict[str, Any]]


def text_model(name: str) -> Workload:
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.bfloat16)
    text = " ".join((Path(__file__).parents[1] / "LICENSE").read_text().split())
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text, truncation=True, max_length=256).input_ids
    return model.encoder if model.config.is_encoder_decoder else model, {"input_ids": torch.tensor([tokens])}


def smooth_noise(images: int, side: int) -> torch.Tensor:
    return F.interpolate(torch.randn(images, 3, side // 8, side // 8), side, mode="bicubic").bfloat16()


def image_model(name: str) -> Workload:
    return transformers.AutoModel.from_pretrained(name, dtype=torch.bfloat16), {"pixel_values": smooth_noise(1, 224)}


def denoiser(name: str) -> Workload:
    sample = (smooth_noise(2, 32) / 2 + torch.randn(2, 3, 32, 32).bfloat16()) * 0.7
    return diffusers.UNet2DModel.from_pretrained(name, dtype=torch.bfloat16), {"sample": sample, "timestep": 250}


def autoencoder(name: str) -> Workload:
    picture = Image.open(Path(__file__).parents[1] / "docs/demo.png").convert("RGB").resize((256, 256))
    sample = diffusers.image_processor.VaeImageProcessor().preprocess(picture).bfloat16()
    return diffusers.AutoencoderKL.from_pretrained(name, dtype=torch.bfloat16), {"sample": sample}


MODELS: dict[str, Callable[[str], Workload]] = {
    "google/flan-t5-small": text_model,
    "distilbert/distilgpt2": text_model,
    "sentence-transformers/all-MiniLM-L6-v2": text_model,
    "facebook/dinov2-small": image_model,
    "google/ddpm-cifar10-32": denoiser,
    "stabilityai/sd-vae-ft-mse": autoencoder,
}
KINDS = {
    F.linear: "linear",
    torch.addmm: "linear",
    F.scaled_dot_product_attention: "attention",
    F.conv2d: "convolution",
}


class Count(TorchFunctionMode):
    """Adds up the multiply-adds of each kind of layer, and those of them that ran on integers."""

    def __init__(self) -> None:
        super().__init__()
        plugin = ctypes.CDLL(os.environ["SYSTOLIC_PLUGIN"])
        self.counter = ctypes.c_int64.in_dll(plugin, "integer_products")
        self.refused = ctypes.c_int64.in_dll(plugin, "refused_products")
        self.all: collections.Counter[str] = collections.Counter()
        self.on_integers: collections.Counter[str] = collections.Counter()

    def __torch_function__(
        self, func: Any, types: Collection[type], args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func not in KINDS:
            return func(*args, **kwargs)
        torch.accelerator.synchronize()
        self.counter.value = self.refused.value = 0
        result = func(*args, **kwargs)
        torch.accelerator.synchronize()
        kind, second = KINDS[func], args[1] if len(args) > 1 else kwargs["key"]
        if kind == "convolution":  # Winograd's method needs fewer than the sizes tell
            self.all[kind] += self.counter.value + self.refused.value
        else:
            self.all[kind] += result.numel() * (2 * second.shape[-2] if kind == "attention" else second.shape[-1])
        self.on_integers[kind] += self.counter.value
        return result

    def share(self, kind: str) -> str:
        return f"{self.on_integers[kind] / self.all[kind]:.0%}" if self.all[kind] else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS), help=f"of {[*MODELS, *WORKLOADS]}")
    print("| Model | Linear layers | Attention | Convolutions |\n|---|--:|--:|--:|")
    for name in parser.parse_args().names:
        torch.manual_seed(0)
        model, inputs = MODELS[name](name) if name in MODELS else WORKLOADS[name](torch.bfloat16)
        model.to("tpu")
        inputs = {key: value.to("tpu") if torch.is_tensor(value) else value for key, value in inputs.items()}
        with torch.no_grad(), Count() as count:
            model(**inputs)
        print(f"| `{name}` |", *(f"{count.share(kind)} |" for kind in dict.fromkeys(KINDS.values())), flush=True)


if __name__ == "__main__":
    main()
