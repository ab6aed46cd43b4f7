"""The op `systolic::gguf_linear`, a linear layer whose weight is the bytes of GGUF's blocks.

Only the tpu device has it, through src/aten's gguf_linear.c, and it has no derivative.
"""

from collections.abc import Callable

import torch
from torch import Tensor

BLOCKS = {8: (32, 34), 12: (256, 144)}  # By GGUF's numbers for Q8_0 and Q4_K, the values and the bytes of a block.
FLOATS = (torch.float32, torch.bfloat16, torch.float16)


def _meta(x: Tensor, blocks: Tensor, bias: Tensor | None, kind: int) -> Tensor:
    if kind not in BLOCKS or x.dim() < 1 or blocks.dim() != 2:
        raise RuntimeError("gguf_linear: expected an input of at least one dimension, and a matrix of Q8_0 or Q4_K")
    values, size = BLOCKS[kind]
    if x.shape[-1] * size != blocks.shape[1] * values:
        shapes = f"{list(x.shape)} and {list(blocks.shape)} in bytes"
        raise RuntimeError(f"gguf_linear: input and weight shapes cannot be multiplied ({shapes})")
    return x.new_empty(*x.shape[:-1], blocks.shape[0])


_library = torch.library.Library("systolic", "FRAGMENT")
_library.define("gguf_linear(Tensor input, Tensor blocks, Tensor? bias, int format) -> Tensor")
_library.impl("gguf_linear", _meta, "Meta")

gguf_linear: Callable[[Tensor, Tensor, Tensor | None, int], Tensor] = torch.ops.systolic.gguf_linear.default
