"""The first and second image of a new process on XLA's CPU plugin, with an empty disk cache: `python -m bench.warmup`.

Like a TPU's or a GPU's, that plugin compiles every new program with XLA. The pipelines are Diffusers' own, in bf16. All
their models have the real widths and seeded weights, but few blocks, and the image is small, so that the figures show
the compiler and not this processor's arithmetic. `compiled` has the transformer under `torch.compile`, and the other
models in eager mode. The last column is the transformer alone, once nothing is left to compile.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from bench.contender import prepare_environment

MODELS = {"flux": "FLUX.1", "sd3": "SD3.5 Medium"}
MODES = ("eager", "fused", "compiled")
SIDE, STEPS, WORDS = 64, 2, 16
ROUNDS = 5


class Image(NamedTuple):
    seconds: float
    compiles: int


def _parts(name: str) -> dict[str, Any]:
    """A function that builds each model of the pipeline."""
    import diffusers
    import transformers

    from systolic.selftest.text import VOCABULARY

    def clip(width: int, kind: Any, **config: Any) -> Any:
        config |= {"hidden_size": width, "projection_dim": width, "intermediate_size": 4 * width}
        config |= {"num_attention_heads": width // 64, "num_hidden_layers": 2, "vocab_size": VOCABULARY}
        return lambda: kind(transformers.CLIPTextConfig(**config, bos_token_id=0, eos_token_id=1, pad_token_id=1))

    def t5() -> Any:
        config: Any = {"d_model": 4096, "d_ff": 10240, "num_heads": 64, "feed_forward_proj": "gated-gelu"}
        return transformers.T5EncoderModel(transformers.T5Config(**config, num_layers=1, vocab_size=VOCABULARY))

    def vae() -> Any:
        config: Any = {"block_out_channels": (128, 256, 512, 512), "layers_per_block": 1, "latent_channels": 16}
        config |= {"down_block_types": ("DownEncoderBlock2D",) * 4, "up_block_types": ("UpDecoderBlock2D",) * 4}
        return diffusers.AutoencoderKL(**config, shift_factor=0.1, use_quant_conv=False, use_post_quant_conv=False)

    if name == "flux":
        return {
            "vae": vae,
            "text_encoder": clip(768, transformers.CLIPTextModel, hidden_act="quick_gelu"),
            "text_encoder_2": t5,
            "transformer": lambda: diffusers.FluxTransformer2DModel(num_layers=1, num_single_layers=2),
        }
    config: Any = {"num_layers": 3, "num_attention_heads": 24, "caption_projection_dim": 1536, "qk_norm": "rms_norm"}
    return {
        "vae": vae,
        "text_encoder": clip(768, transformers.CLIPTextModelWithProjection, hidden_act="quick_gelu"),
        "text_encoder_2": clip(1280, transformers.CLIPTextModelWithProjection, hidden_act="gelu"),
        "text_encoder_3": t5,
        "transformer": lambda: diffusers.SD3Transformer2DModel(**config, dual_attention_layers=(0,)),
    }


def pipeline(name: str) -> Any:
    import diffusers
    import torch

    from bench.workloads import seeded
    from systolic.selftest.text import clip_tokenizer, t5_tokenizer

    parts = {part: seeded(build, torch.bfloat16) for part, build in _parts(name).items()}
    parts |= {"scheduler": diffusers.FlowMatchEulerDiscreteScheduler(), "tokenizer": clip_tokenizer()}
    if name == "flux":
        pipe = diffusers.FluxPipeline(**parts, tokenizer_2=t5_tokenizer())
    else:
        pipe = diffusers.StableDiffusion3Pipeline(**parts, tokenizer_2=clip_tokenizer(), tokenizer_3=t5_tokenizer())
    pipe.set_progress_bar_config(disable=True)
    return pipe


def _image(pipe: Any, side: int, seed: int) -> Image:
    import torch

    from systolic.device import tpu

    settings = {"height": side, "width": side, "num_inference_steps": STEPS, "max_sequence_length": WORDS}
    before, start = tpu.stats()["compiles"], time.perf_counter()
    pipe("a red fox", **settings, generator=torch.Generator().manual_seed(seed), output_type="np")
    return Image(time.perf_counter() - start, tpu.stats()["compiles"] - before)


def _measure(pipe: Any, mode: str, side: int, cache: str, answer: Connection) -> None:
    import torch

    from systolic.device import tpu

    os.environ["SYSTOLIC_CACHE"] = cache
    pipe.to("tpu")
    if mode == "fused":
        tpu.modes.choose(tpu.EagerMode.DEFER_AND_FUSE)
    if mode == "compiled":
        pipe.transformer.forward = torch.compile(pipe.transformer.forward, backend="tpu", fullgraph=True, dynamic=False)
    arguments: dict[str, Any] = {}
    pipe.transformer.register_forward_pre_hook(lambda _, __, given: arguments.update(given), with_kwargs=True)
    tpu.synchronize()
    first, second = _image(pipe, side, 0), _image(pipe, side, 1)

    def step() -> float:
        start = time.perf_counter()
        with torch.no_grad():
            output = pipe.transformer(**arguments)
        output[0].cpu()
        return time.perf_counter() - start

    answer.send((first, second, statistics.median([step() for _ in range(1 + ROUNDS)][1:])))


def in_new_process(pipe: Any, mode: str, side: int) -> tuple[Image, Image, float]:
    """This process never opens the device, so its forked child has the models and no programs."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    with tempfile.TemporaryDirectory(prefix="systolic-warmup-") as cache:
        process = context.Process(target=_measure, args=(pipe, mode, side, cache, theirs))
        process.start()
        theirs.close()
        first, second, step = ours.recv()
        process.join()
    return first, second, step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--side", type=int, default=SIDE, help="of the image, in pixels")
    args = parser.parse_args()
    prepare_environment(threads=1)  # OpenMP's threads would not survive a fork. XLA has its own.
    os.environ.update(SYSTOLIC_PLUGIN="xla-cpu", TOKENIZERS_PARALLELISM="false")
    print("| Model | Mode | First image | Its compiles | Second image | Its compiles | One step |")
    print("|---|---|--:|--:|--:|--:|--:|", flush=True)
    for name in args.models:
        pipe = pipeline(name)
        for mode in args.modes:
            first, second, step = in_new_process(pipe, mode, args.side)
            cells = (f"{first.seconds:.1f} s", first.compiles, f"{second.seconds:.2f} s", second.compiles)
            print("|", *(f"{cell} |" for cell in (MODELS[name], mode, *cells, f"{step * 1000:.0f} ms")), flush=True)


if __name__ == "__main__":
    main()
