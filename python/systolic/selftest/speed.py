"""A short benchmark, beside PyTorch's own backend: CUDA in bf16 where that works, and otherwise the CPU in f32."""

import functools
import os
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional as F

from systolic.selftest import Checks, Skipped

_SECONDS = 0.3
_HEAD = 128


def _has_gpu() -> bool:
    return bool(torch.cuda.is_available())


def _width() -> int:
    """FLUX's on an accelerator. A CPU gets less, to keep this short."""
    return 768 if torch.get_device_module("tpu").info()["platform"] in {"systolic", "cpu"} else 3072


def _seconds(run: Callable[[], torch.Tensor]) -> float:
    """For one call when many are queued. Reading an element of the last result waits for them all."""

    def batch(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            result = run()
        result[(0,) * result.dim()].item()
        return (time.perf_counter() - start) / count

    batch(1)
    return min(batch(max(1, int(_SECONDS / 2 / batch(2)))) for _ in range(2))


def _attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    heads = (x.unflatten(-1, (-1, _HEAD)).transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)


def _block(x: torch.Tensor, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """In the shape of FLUX's single-stream block."""
    width = x.shape[-1]
    q, k, v, hidden = F.linear(F.layer_norm(x, [width]), first).split([width] * 3 + [4 * width], -1)
    return x + F.linear(torch.cat([_attend(q, k, v), F.gelu(hidden, approximate="tanh")], -1), second)


@torch.no_grad()
def _time(device: str, function: Callable[..., torch.Tensor], sizes: list[tuple[int, ...]], backend: str = "") -> float:
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    inputs = [(torch.randn(each) / each[-1] ** 0.5).to(dtype).to(device) for each in sizes]
    return _seconds(functools.partial(torch.compile(function, backend=backend) if backend else function, *inputs))


def _race(function: Callable[..., torch.Tensor], sizes: list[tuple[int, ...]], show: Callable[[float], str]) -> str:
    peer, label = ("cuda", "PyTorch's CUDA") if _has_gpu() else ("cpu", "PyTorch's CPU in f32")
    return f"{show(_time('tpu', function, sizes))}; {label}: {show(_time(peer, function, sizes))}"


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms"


def _inductor(sizes: list[tuple[int, ...]]) -> str:
    if not _has_gpu():
        raise Skipped("PyTorch has no GPU")
    return _milliseconds(_time("cuda", _block, sizes, "inductor"))


def _attention_in_use(tokens: int, width: int) -> str:
    """Programs are counted when they are new, so this takes a length that no other check has."""
    device = torch.get_device_module("tpu")
    sizes: list[tuple[int, ...]] = [(1, tokens, width)] * 3
    before = device.stats()
    chosen = _milliseconds(_time("tpu", _attend, sizes))
    kernels, fallbacks = (device.stats()[name] - before[name] for name in ("attention_kernels", "attention_fallbacks"))
    platform = device.info()["platform"]
    if not kernels:
        own = "the host plugin's own kernel" if platform == "systolic" else "the plain lowering"
        return f"{own}{', because the flash kernel is unavailable (see stderr)' if fallbacks else ''}: {chosen}"
    with device.compiler.custom_compiler_options({"systolic_attention": "plain"}):
        plain = _milliseconds(_time("tpu", _attend, sizes))
    name = "cuDNN" if platform == "cuda" else "Pallas splash"
    if os.environ.get("SYSTOLIC_ATTENTION", "").lower() == "interpret":
        name = "Pallas splash in interpret mode"
    return f"{name}: {chosen}; the plain lowering: {plain}"


def _copies() -> str:
    x: Any = torch.ones(1 << 24)
    up, down = _seconds(lambda: x.to("tpu")), _seconds(x.to("tpu").cpu)
    return f"{x.nbytes / up / 1e9:.1f} GB/s to the device, {x.nbytes / down / 1e9:.1f} GB/s back"


def checks() -> Checks:
    width = _width()
    tokens = width * 3 // 2
    rows = (1, tokens, width)
    block = [rows, (7 * width, width), (width, 5 * width)]

    def rate(flops: int) -> Callable[[float], str]:
        return lambda seconds: f"{flops / seconds / 1e9:,.0f} GFLOP/s"

    return {
        "a small op": lambda: _race(torch.add, [(8, 8)] * 2, lambda seconds: f"{seconds * 1e6:.1f} us"),
        "copies of 64 MiB": _copies,
        f"linear, {tokens} x {width} x {width}": lambda: _race(
            F.linear, [rows, (width, width)], rate(2 * tokens * width**2)
        ),
        f"attention on {tokens} tokens": lambda: _race(_attend, [rows] * 3, rate(4 * tokens**2 * width)),
        f"the attention in use, on {tokens + 128} tokens": lambda: _attention_in_use(tokens + 128, width),
        f"a block of width {width}, eager": lambda: _race(_block, block, _milliseconds),
        "the block, compiled": lambda: _milliseconds(_time("tpu", _block, block, "tpu")),
        "the block, by Inductor on CUDA": lambda: _inductor(block),
    }
