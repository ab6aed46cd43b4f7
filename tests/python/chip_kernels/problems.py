"""Attention problems, and their answers in f64 on the CPU."""

import contextlib
from dataclasses import dataclass

import torch
from torch.nn import functional as F


@dataclass(frozen=True)
class Problem:
    queries: int = 130
    keys: int = 77
    size: int = 64
    key_heads: int = 4
    causal: bool = False
    mask: str = ""
    dtype: torch.dtype = torch.bfloat16
    batch: int = 2
    heads: int = 4

    def make_mask(self):
        """The first sample hides its first keys, so that causal queries there see nothing, and the second its last."""
        key = torch.arange(self.keys)
        seen = torch.stack([key >= 3, key < self.keys // 2])[:, None, None]
        return {
            "": lambda: None,
            "padding": lambda: seen,
            "nothing seen": lambda: seen & torch.tensor([False, True])[:, None, None, None],
            "lowest": lambda: (~seen).to(self.dtype) * torch.finfo(self.dtype).min,
            "f32 bias": lambda: 100 + torch.randn(self.batch, self.heads, 1, self.keys),
            "dense": lambda: torch.rand(self.queries, self.keys) < 0.7,
        }[self.mask]()

    def make_inputs(self):
        def heads_first(length, heads):
            return torch.randn(self.batch, length, heads, self.size).to(self.dtype).transpose(1, 2)

        q, dy = (heads_first(self.queries, self.heads) for _ in range(2))
        return q, heads_first(self.keys, self.key_heads), heads_first(self.keys, self.key_heads), dy

    def attend(self, q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=self.causal, enable_gqa=True)

    def reference(self, q, k, v, mask):
        k, v = (x.repeat_interleave(self.heads // self.key_heads, 1) for x in (k, v))
        scores = q @ k.mT / self.size**0.5
        if mask is not None:
            scores = scores.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
        if self.causal:
            scores = scores.masked_fill(~torch.ones(self.queries, self.keys, dtype=torch.bool).tril(), -torch.inf)
        return torch.ops.aten._safe_softmax(scores, -1) @ v

    def check(self, wrap=lambda function: function, backward=True):
        """The error of a 16-bit result may be a few of its roundings: of the scaled q, the weights and itself."""
        *qkv, dy = self.make_inputs()
        mask = self.make_mask()

        def run(function, convert, mask):
            inputs = [convert(x).requires_grad_(backward) for x in qkv]
            y = function(*inputs, mask)
            return [y, *(torch.autograd.grad(y, inputs, convert(dy)) if backward else ())]

        expected = run(self.reference, torch.Tensor.double, mask)
        actual = run(wrap(self.attend), lambda x: x.to("tpu"), None if mask is None else mask.to("tpu"))
        bound = 1e-5 if self.dtype == torch.float32 else torch.finfo(self.dtype).eps
        for name, ours, exact in zip(("y", "dq", "dk", "dv"), actual, expected, strict=False):
            error = (ours.detach().cpu().double() - exact).norm() / exact.norm()
            assert ours.dtype == self.dtype
            assert error <= bound, (name, error)


@contextlib.contextmanager
def counting():
    """Gives a list, which afterwards holds how many attentions got a kernel, and how many fell back."""
    before, counts = torch.tpu.stats(), []
    yield counts
    counts += [torch.tpu.stats()[name] - before[name] for name in ("attention_kernels", "attention_fallbacks")]
