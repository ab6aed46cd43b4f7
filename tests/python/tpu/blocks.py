"""One transformer block of each model, with the published width and the tokens of a picture of 1024 by 1024."""

import torch
from diffusers.models import attention
from diffusers.models.transformers import transformer_flux, transformer_flux2, transformer_qwenimage, transformer_wan

IMAGE, TEXT = 4096, 512


def _flux(noise):
    rotary = noise(TEXT + IMAGE, 128).float(), noise(TEXT + IMAGE, 128).float()
    inputs = noise(1, IMAGE, 3072), noise(1, TEXT, 3072), noise(1, 3072), rotary
    return lambda: transformer_flux.FluxTransformerBlock(3072, 24, 128), inputs


def _flux2(noise):
    rotary = noise(TEXT + IMAGE, 128).float(), noise(TEXT + IMAGE, 128).float()
    inputs = noise(1, TEXT + IMAGE, 6144), None, noise(1, 3 * 6144), rotary
    return lambda: transformer_flux2.Flux2SingleTransformerBlock(6144, 48, 128), inputs


def _sd3(noise):
    inputs = noise(1, IMAGE, 2432), noise(1, 333, 2432), noise(1, 2432)
    return lambda: attention.JointTransformerBlock(2432, 38, 64, qk_norm="rms_norm"), inputs


def _sdxl(noise):
    inputs = noise(2, IMAGE, 640), None, noise(2, 77, 2048)
    return lambda: attention.BasicTransformerBlock(640, 10, 64, cross_attention_dim=2048), inputs


def _sd(noise):
    inputs = noise(2, IMAGE, 320), None, noise(2, 77, 768)
    return lambda: attention.BasicTransformerBlock(320, 8, 40, cross_attention_dim=768), inputs


def _qwen_image(noise):
    inputs = noise(1, IMAGE, 3072), noise(1, 77, 3072), None, noise(1, 3072)
    return lambda: transformer_qwenimage.QwenImageTransformerBlock(3072, 24, 128), inputs


def _wan(noise):
    rotary = noise(1, IMAGE, 1, 128).float(), noise(1, IMAGE, 1, 128).float()
    inputs = noise(1, IMAGE, 1536), noise(1, TEXT, 1536), noise(1, 6, 1536), rotary
    return lambda: transformer_wan.WanTransformerBlock(1536, 8960, 12, cross_attn_norm=True), inputs


BLOCKS = {"flux": _flux, "flux2": _flux2, "sd3": _sd3, "sdxl": _sdxl, "sd": _sd, "qwen-image": _qwen_image, "wan": _wan}


@torch.no_grad()
def run(name, dtype):
    """Runs it eagerly and compiled. The weights are made on the device, so that they are never held in f32."""
    build, inputs = BLOCKS[name](lambda *sizes: torch.randn(sizes, dtype=dtype, device="tpu"))
    with torch.device("meta"):
        block = build()
    block.to(dtype).to_empty(device="tpu")
    for weight in block.parameters():
        weight.fill_(1e-3)
    block(*inputs)
    torch.compile(block, backend="tpu", fullgraph=True, dynamic=False)(*inputs)
    torch.tpu.synchronize()
