"""Measures what `systolic.quantize` costs on trained models, with the rest of each model in f32. The error of a text
model is the relative L2 distance of its output from that of PyTorch's CPU in f32, over eight sentences. The demo's
pictures are compared with those that the device makes in f32 from the same seeds. No trained diffusion transformer is
measured.

The models are downloaded from the Hugging Face Hub. With --figure, all sixteen of the demo's pictures are made, and
written beside their f32 ones.
"""

import argparse
import contextlib
import math
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy
import PIL.Image
import PIL.ImageDraw
import torch
import transformers

import systolic
from systolic.cli import main as command_line

SENTENCES = (
    "A red fox stands in fresh snow at the edge of a birch forest, in the low light of a winter morning.",
    "Translate to German: The committee will publish its findings before the end of the year.",
    "An oil painting of a fishing boat, 1890, thick brush strokes, stormy sky",
    "Why does ice float on water, when most solids sink in their own liquid?",
    "The train to Lisbon leaves at 7:45 from platform 3, and tickets cost 24.50 euros.",
    "She had never seen the sea, so on her eightieth birthday her grandchildren drove her to the coast.",
    "def mean(values): return sum(values) / len(values)",
    "Summarize: The bridge was closed on Monday after engineers found cracks in two of its pillars. Repairs will take "
    "six weeks, and a ferry will carry commuters across the river until they are finished.",
)
# Each model, with its class and the largest error that counts as right.
TEXT_MODELS = {
    "google/flan-t5-base": (transformers.T5EncoderModel, 0.03),
    "FacebookAI/roberta-base": (transformers.AutoModel, 0.036),
}
DEMO = ("google/ddpm-cifar10-32", "--scheduler=dpm", "--steps=25", "--dtype=f32", "--enlarge=3")
SEEDS = (7, 19, 23, 65, 53, 47, 39, 15, 26, 62, 32, 31, 56, 29, 40, 11)
_MARGIN = 20


@torch.no_grad()
def text_error(name: str, kind: Any) -> float:
    tokenizer, model = transformers.AutoTokenizer.from_pretrained(name), kind.from_pretrained(name, dtype=torch.float32)
    tokens = [tokenizer(sentence, return_tensors="pt").input_ids for sentence in SENTENCES]

    def outputs(device: str) -> torch.Tensor:
        return torch.cat([model(ids.to(device)).last_hidden_state[0].cpu() for ids in tokens])

    want = outputs("cpu")
    systolic.quantize(model.to("tpu"))
    return float((outputs("tpu") - want).norm() / want.norm())


def demo(seeds: tuple[int, ...], *options: str) -> PIL.Image.Image:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        file = Path(folder, "demo.png")
        if command_line(["generate", *DEMO, f"--seed={','.join(map(str, seeds))}", f"--output={file}", *options]):
            sys.exit("the demo failed")
        return PIL.Image.open(file).convert("RGB")


def psnr(a: PIL.Image.Image, b: PIL.Image.Image) -> float:
    difference = numpy.asarray(a, dtype=float) - numpy.asarray(b, dtype=float)
    return 10 * math.log10(255**2 / numpy.mean(difference**2))


def side_by_side(pictures: dict[str, PIL.Image.Image]) -> PIL.Image.Image:
    width, height = next(iter(pictures.values())).size
    figure = PIL.Image.new("RGB", (len(pictures) * (width + _MARGIN) - _MARGIN, height + _MARGIN), "white")
    for place, (caption, picture) in enumerate(pictures.items()):
        figure.paste(picture, (place * (width + _MARGIN), _MARGIN))
        PIL.ImageDraw.Draw(figure).text((place * (width + _MARGIN), 2), caption, fill="black", font_size=14)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figure", type=Path, metavar="FILE")
    figure = parser.parse_args().figure
    print("| Model | With 8-bit layers | Target |\n|---|--:|--:|")
    missed = []
    for name, (kind, target) in TEXT_MODELS.items():
        error = text_error(name, kind)
        print(f"| {name}, the encoder's output | error {error:.3f} | {target} |", flush=True)
        missed += [name] * (not error <= target)
    seeds = SEEDS if figure else SEEDS[:4]
    plain, quantised = demo(seeds), demo(seeds, "--quantize=int8")
    decibels = f"PSNR {psnr(plain, quantised):.1f} dB"
    print(f"| {DEMO[0]}, {len(seeds)} of the demo's pictures | {decibels} | |")
    if figure:
        side_by_side({"f32": plain, f"--quantize int8: {decibels}": quantised}).save(figure, optimize=True)
    if missed:
        sys.exit(f"beyond the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
