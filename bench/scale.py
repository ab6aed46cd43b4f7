"""Whole models at their real size, with seeded weights: time and peak memory, as rows of a Markdown table.

python -m bench.scale CASE
"""

import argparse
import contextlib
import gc
import json
import re
import shutil
import string
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import diffusers
import gguf
import numpy as np
import safetensors.torch
import torch
import transformers

from bench.contender import prepare_environment, usable_cpus
from bench.workloads import flux, noise, seeded
from systolic.pictures.loading.files import WeightFile
from systolic.pictures.loading.int8 import load_folder

TPU = torch.get_device_module("tpu")
DTYPE = torch.bfloat16
FLUX_DEPTH = 19  # double blocks; there are twice as many single ones
HEADER = """\
| Case | Time | Peak memory | With mapped files | On the device | Notes |
|---|---:|---:|---:|---:|---|"""


def _status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


@contextlib.contextmanager
def peaks() -> Iterator[list[int]]:
    """Gives a list that holds, after the block, the three figures of HEADER.

    Linux keeps only the peak that includes the pages of mapped files, which it can drop. The one without is sampled.
    """
    gc.collect()
    TPU.empty_cache()
    TPU.reset_peak_memory_stats()
    Path("/proc/self/clear_refs").write_text("5")
    found, done = [0], threading.Event()

    def sample() -> None:
        while not done.wait(0.02):
            found[0] = max(found[0], _status("RssAnon"))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield found
    finally:
        done.set()
        sampler.join()
    found += [_status("VmHWM"), TPU.max_memory_allocated()]


def timed(work: Callable[[], torch.Tensor]) -> float:
    start = time.perf_counter()
    output = work().cpu()
    seconds = time.perf_counter() - start
    if not output.isfinite().all():
        sys.exit("the output is not finite")
    return seconds


def row(case: str, seconds: float, memory: list[int], notes: str) -> str:
    return " | ".join(
        ["", case, f"{seconds:.1f} s", *(f"{each / 2**30:.1f} GiB" for each in memory), notes, ""]
    ).strip()


def count(*models: torch.nn.Module) -> str:
    return f"{sum(weight.numel() for model in models for weight in model.parameters()) / 1e9:.1f} billion parameters"


def deepened(tensors: dict[str, Any], depth: int) -> Iterator[dict[str, Any]]:
    """The tensors of the flux workload's three blocks under the names of `depth` times as many, and then the rest."""
    blocks = {name: re.fullmatch(r"(\w*transformer_blocks)\.(\d)\.(.*)", name) for name in tensors}
    for level in range(depth):
        yield {
            f"{found[1]}.{int(found[2]) + level * (1 + name.startswith('single'))}.{found[3]}": tensors[name]
            for name, found in blocks.items()
            if found
        }
    yield {name: tensors[name] for name, found in blocks.items() if not found}


def configure(model: Any, tensors: dict[str, Any], folder: Path, depth: int) -> int:
    """Writes the configuration for the depth that the disk has room for, and returns that."""
    level, rest = (sum(each.nbytes for each in part.values()) for part in deepened(tensors, 1))
    room = (shutil.disk_usage(folder).free - rest - 2**30) // level
    if room < 1:
        sys.exit(f"there is no room for the weights in {folder.parent}: give another --folder")
    if room < depth:
        print(f"{folder.parent} has room for only {3 * room} of {3 * depth} blocks", file=sys.stderr)
        depth = room
    model.register_to_config(num_layers=depth, num_single_layers=2 * depth)
    model.save_config(folder / "transformer")
    return int(depth)


def write_shards(folder: Path, depth: int) -> tuple[int, dict[str, Any]]:
    model, inputs = flux(DTYPE)
    tensors = model.state_dict()
    depth = configure(model, tensors, folder, depth)
    files: dict[str, str] = {}
    for number, shard in enumerate(deepened(tensors, depth), 1):
        name = f"diffusion_pytorch_model-{number:05}-of-{depth + 1:05}.safetensors"
        safetensors.torch.save_file(shard, folder / "transformer" / name, {"format": "pt"})
        files |= dict.fromkeys(shard, name)
    index = folder / "transformer" / "diffusion_pytorch_model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": files}))
    return depth, inputs


def offload(folder: Path, depth: int | None) -> str:
    """FLUX.1 from safetensors, through Diffusers' sequential offload."""
    depth, inputs = write_shards(folder, depth or FLUX_DEPTH)
    with peaks() as memory:
        model = diffusers.FluxTransformer2DModel.from_pretrained(folder / "transformer", dtype=DTYPE)
        absent = dict.fromkeys(["vae", "text_encoder", "tokenizer", "text_encoder_2", "tokenizer_2"])
        pipe = diffusers.FluxPipeline(diffusers.FlowMatchEulerDiscreteScheduler(), transformer=model, **absent)
        pipe.enable_sequential_cpu_offload(device="tpu")
        arguments = {
            "prompt_embeds": inputs["encoder_hidden_states"].to("tpu"),
            "pooled_prompt_embeds": inputs["pooled_projections"].to("tpu"),
        }
        seconds = timed(
            lambda: pipe(**arguments, height=512, width=512, num_inference_steps=1, output_type="latent")[0]
        )
    notes = f"{3 * depth} blocks, {count(model)}"
    return row("FLUX.1 transformer, sequential offload, one step at 512x512", seconds, memory, notes)


def write_gguf(folder: Path, depth: int) -> int:
    model, _ = flux(DTYPE)
    kind = gguf.GGMLQuantizationType.Q8_0
    tensors = {}
    for name, weight in model.state_dict().items():
        if weight.dim() == 1:
            tensors[name] = weight.float().numpy()
        else:
            rows = gguf.quantize(weight[:251].float().numpy(), kind)  # The rest repeat these, which saves minutes.
            tensors[name] = np.resize(rows, (len(weight), rows.shape[1]))
    depth = configure(model, tensors, folder, depth)
    writer = gguf.GGUFWriter(folder / "flux.gguf", "flux")
    for part in deepened(tensors, depth):
        for name, array in part.items():
            writer.add_tensor(name, array, raw_dtype=kind if array.ndim == 2 else None)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return depth


def steps(model: Any, inputs: dict[str, Any], repeats: int) -> list[float]:
    """The times of that many steps, after the one that compiles."""
    model.compile_repeated_blocks(backend="tpu", fullgraph=True, dynamic=False)
    inputs = {name: value.to("tpu") if torch.is_tensor(value) else value for name, value in inputs.items()}
    return [timed(lambda: model(**inputs)[0]) for _ in range(1 + repeats)][1:]


def bf16_steps() -> tuple[list[float], dict[str, Any]]:
    model, inputs = flux(DTYPE)
    return steps(model.to("tpu"), inputs, 3), inputs


def quantised(folder: Path, depth: int | None) -> str:
    """FLUX.1 in Q8_0 from a GGUF file, compiled. Three blocks in bf16 are timed before it and after."""
    depth = write_gguf(folder, depth or FLUX_DEPTH)
    before, inputs = bf16_steps()
    with peaks() as memory:
        kind, part = diffusers.FluxTransformer2DModel, "transformer"
        model = WeightFile(folder / "flux.gguf").load(kind, folder / part, part, DTYPE, "tpu")
        seconds = float(np.median(steps(model, inputs, max(1, 3 // depth))))
    del model
    gc.collect()
    plain = float(np.median(before + bf16_steps()[0]))
    notes = f"{3 * depth} blocks; {plain * depth / seconds:.2f} times the speed of bf16, whose 3 take {plain:.2f} s"
    return row("FLUX.1 transformer, Q8_0, compiled, one step at 512x512", seconds, memory, notes)


def int8(folder: Path, depth: int | None) -> str:
    """FLUX.1 from safetensors in bf16, quantised while it loads as by --quantize int8, and compiled."""
    depth, inputs = write_shards(folder, depth or FLUX_DEPTH)
    with peaks() as memory:
        start = time.perf_counter()
        model = load_folder(diffusers.FluxTransformer2DModel, folder / "transformer", None, DTYPE, "tpu", {})
        loading = time.perf_counter() - start
        seconds = float(np.median(steps(model, inputs, 1)))
    notes = f"{3 * depth} blocks, loaded in {loading:.0f} s"
    return row("FLUX.1 transformer, int8, compiled, one step at 512x512", seconds, memory, notes)


def on_device(build: Callable[[], torch.nn.Module]) -> Any:
    return seeded(build, DTYPE).to("tpu")


def image_coder() -> Any:
    return on_device(
        lambda: diffusers.AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=(128, 256, 512, 512),
            layers_per_block=2,
            latent_channels=16,
            scaling_factor=1.5305,
            shift_factor=0.0609,
            use_quant_conv=False,
            use_post_quant_conv=False,
        )
    )


def clip(width: int, layers: int, activation: str) -> Any:
    config = transformers.CLIPTextConfig(
        hidden_size=width,
        intermediate_size=4 * width,
        projection_dim=width,
        num_attention_heads=width // 64,
        num_hidden_layers=layers,
        hidden_act=activation,
        bos_token_id=0,
        eos_token_id=1,
    )
    return on_device(lambda: transformers.CLIPTextModelWithProjection(config))


def sd3_pipeline(most: int) -> Any:
    """Each part moves to the device before the next is built. The tokenizers know only letters."""
    layers = min(most, 24)
    transformer = {
        "num_layers": layers,
        "dual_attention_layers": tuple(range(min(layers - 1, 13))),
        "num_attention_heads": 24,
        "caption_projection_dim": 1536,
        "pos_embed_max_size": 384,
        "qk_norm": "rms_norm",
    }
    t5 = transformers.T5Config(
        d_model=4096, d_ff=10240, num_heads=64, num_layers=layers, feed_forward_proj="gated-gelu"
    )
    words = ["<|startoftext|>", "<|endoftext|>", *(c + end for c in string.ascii_lowercase for end in ("", "</w>"))]
    tokenizer = transformers.CLIPTokenizer({word: i for i, word in enumerate(words)}, [], model_max_length=77)
    pieces = [(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", "▁", *string.ascii_lowercase)]
    return diffusers.StableDiffusion3Pipeline(
        transformer=on_device(lambda: diffusers.SD3Transformer2DModel(**transformer)),
        vae=image_coder(),
        text_encoder=clip(768, min(most, 12), "quick_gelu"),
        text_encoder_2=clip(1280, min(most, 32), "gelu"),
        text_encoder_3=on_device(lambda: transformers.T5EncoderModel(t5)),
        tokenizer=tokenizer,
        tokenizer_2=tokenizer,
        tokenizer_3=transformers.T5Tokenizer(pieces, extra_ids=0),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(shift=3.0),
    )


def sd3(_: Path, depth: int | None) -> str:
    """The Stable Diffusion 3.5 Medium pipeline, all of it on the device."""
    with peaks() as memory:
        pipe = sd3_pipeline(depth or sys.maxsize)
        seconds = timed(lambda: pipe("a red fox", height=512, width=512, num_inference_steps=4, output_type="pt")[0])
    notes = count(*(part for part in pipe.components.values() if isinstance(part, torch.nn.Module)))
    return row("Stable Diffusion 3.5 Medium, eager, prompt to image at 512x512, 4 guided steps", seconds, memory, notes)


def decode(_: Path, depth: int | None) -> str:
    """The image decoder of both. Having no blocks to leave out, it takes a depth as a side of that many 64 pixels."""
    side = 64 * (depth or 16)
    with peaks() as memory:
        vae, latents = image_coder(), noise(1, 16, side // 8, side // 8, dtype=DTYPE).to("tpu")
        seconds = timed(lambda: vae.decode(latents).sample)
    return row(f"Decoding one {side}x{side} image, eager", seconds, memory, "not tiled")


CASES = {case.__name__: case for case in (offload, sd3, decode, quantised, int8)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES, help=" ".join(f"{name}: {run.__doc__}" for name, run in CASES.items()))
    parser.add_argument(
        "--depth", type=int, choices=range(1, 20), metavar="N", help="layers in each stack; default: all"
    )
    parser.add_argument("--folder", type=Path, default=Path("build"), help="on a disk, for files that are then deleted")
    options = parser.parse_args()
    prepare_environment(usable_cpus())
    torch.set_grad_enabled(False)
    options.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scale-", dir=options.folder) as folder:
        print(HEADER, CASES[options.case](Path(folder), options.depth), sep="\n")


if __name__ == "__main__":
    main()
