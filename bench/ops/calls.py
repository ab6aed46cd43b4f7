"""Calls of common ops at the sizes that models and their pipelines use, for `bench.ops`."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, rand, randn

Call = tuple[Callable[..., Any], Callable[[], tuple[Any, ...]]]  # a function, and what makes its arguments on the CPU


def _one(*sizes: int, dtype: torch.dtype = torch.float32) -> Callable[[], tuple[Tensor]]:
    return lambda: (randn(sizes).to(dtype),)


def _two(*sizes: int) -> Callable[[], tuple[Tensor, Tensor]]:
    return lambda: (randn(sizes), randn(sizes))


def _gradient(function: Callable[..., Tensor]) -> Callable[..., Any]:
    """Runs the function forward and backward, with respect to its first argument."""

    def run(x: Tensor, *rest: Any) -> Any:
        x = x.detach().requires_grad_()
        y = function(x, *rest)
        return torch.autograd.grad(y, x, y.detach())

    return run


def _resize(size: int, mode: str, antialias: bool = False) -> Callable[[Tensor], Tensor]:
    return lambda x: F.interpolate(x, (size, size), mode=mode, antialias=antialias)


def _warp(channels: int, side: int) -> Callable[[], tuple[Tensor, Tensor]]:
    def make() -> tuple[Tensor, Tensor]:
        grid = F.affine_grid(torch.tensor([[[0.9, 0.2, 0], [-0.2, 0.9, 0]]]), [1, channels, side, side], False)
        return randn(1, channels, side, side), grid

    return make


def _sample(x: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(x, grid, align_corners=False)


def _rows() -> tuple[Tensor, Tensor, Tensor]:
    return randn(8192, 512), torch.randint(8192, (4096,)), randn(4096, 512)


def _elements() -> tuple[Tensor, Tensor, Tensor]:
    return randn(1024, 1024), rand(1024, 1024).argsort(1), randn(1024, 1024)


def _masked() -> tuple[Tensor, Tensor]:
    return randn(1024, 1024), rand(1024, 1024) < 0.5


def _definite() -> tuple[Tensor]:
    x = randn(512, 512)
    return (x @ x.T / 512 + torch.eye(512),)


def _spectrum() -> tuple[Tensor, Tensor]:
    return torch.stft(randn(4, 160000), 1024, window=torch.hann_window(1024), return_complex=True), torch.hann_window(
        1024
    )


TOKENS, FEATURES, PHOTO, LOGITS = _one(2048, 1024), _one(1, 128, 128, 128), _one(1, 3, 1024, 1024), _one(16, 50000)
PAIR, MATRIX, SIGNAL = _two(2048, 1024), _one(1024, 1024), _one(1 << 20)

CALLS: dict[str, Call] = {
    "add": (torch.add, PAIR),
    "multiply by a column": (lambda x, y: x * y[:, :1], PAIR),
    "where": (lambda x, y: torch.where(x > 0, x, y), PAIR),
    "clamp": (lambda x: x.clamp(-1, 1), TOKENS),
    "exp": (torch.exp, TOKENS),
    "log": (lambda x: x.abs().log(), TOKENS),
    "sin": (torch.sin, TOKENS),
    "tanh": (torch.tanh, TOKENS),
    "erf": (torch.erf, TOKENS),
    "pow": (lambda x: x.abs() ** 2.2, TOKENS),
    "atan2": (torch.atan2, PAIR),
    "remainder": (lambda x: x % 0.3, TOKENS),
    "gelu": (F.gelu, TOKENS),
    "silu": (F.silu, TOKENS),
    "softplus": (F.softplus, TOKENS),
    "to bfloat16": (lambda x: x.bfloat16(), TOKENS),
    "to uint8": (lambda x: (x.clamp(0, 1) * 255).round().byte(), PHOTO),
    "to int64": (lambda x: x.long(), TOKENS),
    "int64 arithmetic": (lambda x: x * 3 + x // 7, lambda: (torch.randint(1000, (1024, 1024)),)),
    "complex product": (torch.mul, lambda: (randn(1024, 1024, dtype=torch.cfloat), randn(1024, dtype=torch.cfloat))),
    "sum of rows": (lambda x: x.sum(1), TOKENS),
    "sum of columns": (lambda x: x.sum(0), TOKENS),
    "std": (lambda x: x.std(1), TOKENS),
    "norm": (lambda x: x.norm(dim=1), TOKENS),
    "amax": (lambda x: x.amax(1), TOKENS),
    "argmax": (lambda x: x.argmax(1), LOGITS),
    "max over channels": (lambda x: x.max(1), FEATURES),
    "any": (lambda x, mask: mask.any(1), _masked),
    "count of a mask": (lambda x, mask: mask.sum(1), _masked),
    "cumsum": (lambda x: x.cumsum(1), LOGITS),
    "logsumexp": (lambda x: x.logsumexp(1), LOGITS),
    "softmax": (lambda x: x.softmax(1), TOKENS),
    "log_softmax": (lambda x: x.log_softmax(1), LOGITS),
    "cross_entropy, gradient": (_gradient(F.cross_entropy), lambda: (randn(64, 32000), torch.randint(32000, (64,)))),
    "layer_norm": (lambda x: F.layer_norm(x, [1024]), TOKENS),
    "layer_norm, gradient": (_gradient(lambda x, y: F.layer_norm(x, [1024], y[0])), PAIR),
    "group_norm": (lambda x: F.group_norm(x, 32), FEATURES),
    "batch_norm": (lambda x: F.batch_norm(x, None, None, training=True), _one(16, 128, 32, 32)),
    "sort": (lambda x: x.sort(1), LOGITS),
    "sort of short rows": (lambda x: x.sort(1), _one(8192, 64)),
    "topk of logits": (lambda x: x.topk(50), LOGITS),
    "topk of experts": (lambda x: x.topk(8), _one(8192, 64)),
    "topk of rows": (lambda x: x.topk(10), MATRIX),
    "median": (torch.median, SIGNAL),
    "median of rows": (lambda x: x.median(1), MATRIX),
    "median filter": (lambda x: x.median(1), _one(100000, 9)),
    "kthvalue": (lambda x: x.kthvalue(100, 1), MATRIX),
    "quantile": (lambda x: x.quantile(0.995, 1), _one(4, 200000)),
    "unique": (torch.unique, lambda: (torch.randint(30000, (1 << 19,)),)),
    "searchsorted": (torch.searchsorted, lambda: (randn(1000).sort().values, randn(1 << 19))),
    "bincount": (torch.bincount, lambda: (torch.randint(256, (1 << 20,)),)),
    "histc": (lambda x: x.histc(256, -4, 4), SIGNAL),
    "embedding": (lambda x, index, rows: F.embedding(index, x), _rows),
    "embedding, gradient": (_gradient(lambda x, index, rows: F.embedding(index, x)), _rows),
    "embedding_bag": (lambda x, index, rows: F.embedding_bag(index.view(-1, 16), x), _rows),
    "index_add": (lambda x, index, rows: x.index_add(0, index, rows), _rows),
    "index_select of columns": (lambda x, index, source: x.index_select(1, index[0]), _elements),
    "gather": (lambda x, index, source: x.gather(1, index), _elements),
    "scatter": (lambda x, index, source: x.scatter(1, index, source), _elements),
    "scatter_add": (lambda x, index, source: x.scatter_add(1, index, source), _elements),
    "masked_fill": (lambda x, mask: x.masked_fill(mask, 0), _masked),
    "index by a mask": (lambda x, mask: x[mask], _masked),
    "nonzero": (lambda x, mask: mask.nonzero(), _masked),
    "one_hot": (lambda index: F.one_hot(index, 256), lambda: (torch.randint(256, (4096,)),)),
    "cat": (lambda x, y: torch.cat([x, y], 1), PAIR),
    "transpose": (lambda x: x.T.contiguous(), TOKENS),
    "to channels last": (lambda x: x.permute(0, 2, 3, 1).contiguous(), PHOTO),
    "repeat_interleave": (lambda x: x.repeat_interleave(2, 1), MATRIX),
    "flip": (lambda x: x.flip(1), TOKENS),
    "roll": (lambda x: x.roll(7, 1), TOKENS),
    "tril": (torch.tril, MATRIX),
    "reflection padding": (lambda x: F.pad(x, [1] * 4, "reflect"), FEATURES),
    "pixel_shuffle": (lambda x: F.pixel_shuffle(x, 2), FEATURES),
    "unfold": (lambda x: F.unfold(x, 3, padding=1), _one(1, 64, 64, 64)),
    "max_pool2d": (lambda x: F.max_pool2d(x, 3, 2, 1), FEATURES),
    "avg_pool2d": (lambda x: F.avg_pool2d(x, 2), FEATURES),
    "adaptive_avg_pool2d": (lambda x: F.adaptive_avg_pool2d(x, 7), FEATURES),
    "nearest resizing": (_resize(200, "nearest"), FEATURES),
    "bilinear enlarging": (_resize(256, "bilinear"), _one(1, 64, 128, 128)),
    "bilinear shrinking": (_resize(384, "bilinear"), PHOTO),
    "bilinear resizing, gradient": (_gradient(_resize(128, "bilinear")), _one(1, 128, 64, 64)),
    "bicubic resizing": (_resize(768, "bicubic"), PHOTO),
    "antialiased bilinear resizing": (_resize(224, "bilinear", True), PHOTO),
    "antialiased bicubic resizing": (_resize(384, "bicubic", True), PHOTO),
    "grid_sample of a picture": (_sample, _warp(3, 512)),
    "grid_sample of features": (_sample, _warp(64, 128)),
    "grid_sample, gradient": (_gradient(_sample), _warp(64, 128)),
    "stft": (
        lambda x, w: x.stft(400, 160, window=w, return_complex=True),
        lambda: (randn(480000), torch.hann_window(400)),
    ),
    "istft": (lambda x, w: x.istft(1024, window=w), _spectrum),
    "rfft": (torch.fft.rfft, MATRIX),
    "fft2": (torch.fft.fft2, _one(64, 64, 64)),
    "fft of one signal": (torch.fft.fft, _one(1 << 18)),
    "cdist": (torch.cdist, _two(1024, 128)),
    "solve": (torch.linalg.solve, lambda: (*_definite(), randn(512, 16))),
    "cholesky": (torch.linalg.cholesky, _definite),
    "qr": (torch.linalg.qr, _definite),
    "randn": (torch.randn_like, TOKENS),
    "rand": (torch.rand_like, TOKENS),
    "randint": (lambda x: torch.randint_like(x, 1000, dtype=torch.int64), MATRIX),
    "dropout": (lambda x: F.dropout(x, 0.1), TOKENS),
    "multinomial": (lambda x: x.softmax(1).multinomial(1), LOGITS),
}
ALWAYS_SHOWN = {
    "antialiased bilinear resizing",
    "antialiased bicubic resizing",
    "bilinear enlarging",
    "bilinear shrinking",
    "stft",
    "topk of logits",
    "topk of experts",
    "median",
    "median of rows",
    "grid_sample of a picture",
    "grid_sample of features",
    "embedding, gradient",
    "randn",
}
RANDOM = {"randn", "rand", "randint", "dropout", "multinomial"}  # their results differ between the devices
