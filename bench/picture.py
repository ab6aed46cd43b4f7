"""`systolic generate` makes one Stable Diffusion 1.5 picture of 512x512 in 4 guided steps, in bf16. The model has its
real size, and seeded weights that are saved in f16 as the published ones are. Its files are in the page cache. The
time for imports is that of another process, which only imports PyTorch and the pipeline's class. Peak memory counts
the pages of mapped files too. The last column is the time that the system takes to supply as much new memory as the
weights fill. That is part of the rest, and is long on a virtual machine whose host takes free pages back.

    python -m bench.picture [--model FOLDER]
"""

import argparse
import mmap
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.contender import prepare_environment, usable_cpus

IMPORTS = "import os, torch; from diffusers import StableDiffusionPipeline; os._exit(0)"
SETTINGS = ["--prompt", "a red fox in snow", "--size", "512", "--steps", "4", "--seed", "1", "--scheduler", "euler"]


def save_model(folder: Path) -> None:
    import diffusers
    import torch
    import transformers

    from bench.workloads import seeded
    from systolic.selftest.text import clip_tokenizer

    text = transformers.CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12)
    vae = {"block_out_channels": (128, 256, 512, 512), "layers_per_block": 2, "sample_size": 512}
    vae |= {"down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4}
    schedule = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear", "steps_offset": 1}
    tokenizer = clip_tokenizer()
    tokenizer.model_max_length = text.max_position_embeddings
    diffusers.StableDiffusionPipeline(
        vae=seeded(lambda: diffusers.AutoencoderKL(**vae), torch.float16),
        text_encoder=seeded(lambda: transformers.CLIPTextModel(text), torch.float16),
        tokenizer=tokenizer,
        unet=seeded(lambda: diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768), torch.float16),
        scheduler=diffusers.PNDMScheduler(**schedule, skip_prk_steps=True),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(folder)


def timed(*arguments: str) -> tuple[float, str]:
    """Runs Python with these arguments, and returns the seconds and the standard output."""
    start = time.perf_counter()
    output = subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout
    return time.perf_counter() - start, output


def settle(file: Path) -> None:
    """Leaves the file in the page cache, with no part of it waiting to be written."""
    with file.open("rb", buffering=0) as opened:
        os.fsync(opened.fileno())
        buffer = bytearray(1 << 20)
        while opened.readinto(buffer):
            pass


def first_touch(size: int, threads: int) -> float:
    """Returns the seconds that it takes to write once to each page of so many new bytes, mapped as the plugin does."""
    import numpy

    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory, ThreadPoolExecutor(threads) as pool:
        memory.madvise(mmap.MADV_HUGEPAGE)
        start = time.perf_counter()
        shares = numpy.array_split(numpy.frombuffer(memory, numpy.uint8)[:: mmap.PAGESIZE], threads)
        list(pool.map(lambda share: numpy.add(share, 1, out=share).size, shares))
        del shares
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="keep the model in this folder, or take it from there")
    args = parser.parse_args()
    prepare_environment(usable_cpus())
    with tempfile.TemporaryDirectory(prefix="systolic-picture-") as scratch:
        model = args.model or Path(scratch, "model")
        if not model.exists():
            save_model(model)
        weights = sum(file.stat().st_size for file in model.rglob("*.safetensors"))
        imports = timed("-c", IMPORTS)[0]
        for file in model.rglob("*.safetensors"):
            settle(file)
        total, line = timed("-m", "systolic", "generate", str(model), *SETTINGS, "-o", f"{scratch}/out.png")
        imports = min(imports, timed("-c", IMPORTS)[0])
        # As in the command, the memory has now been free for as long as the imports take.
        touch = first_touch(weights, min(usable_cpus(), 4))  # The loader has at most as many threads.
    [(generating, peak)] = re.findall(r"([\d.]+) s of it generating; peak memory (.+) in the process", line)
    print("| Whole command | Generating | Importing the libraries | The rest | Weights | Peak memory | New pages |")
    print("|---:|---:|---:|---:|---:|---:|---:|")
    seconds = (total, float(generating), imports, total - float(generating) - imports)
    print("|", *(f"{each:.1f} s |" for each in seconds), f"{weights / 2**30:.2f} GiB | {peak} | {touch:.1f} s |")


if __name__ == "__main__":
    main()
