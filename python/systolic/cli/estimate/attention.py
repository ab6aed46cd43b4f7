"""The memory that one attention needs on a TPU while it runs, besides its operands and its result.

These are the arrays of src/runtime/kernels/splash.c where that kernel takes the call, and otherwise the scores of the
plain lowering in src/ir/algorithms/attention.c.
"""

from typing import NamedTuple

import torch

_LANES = 128
_LARGEST_HEAD = 512
_SCORE_BYTES = 128 << 20
_F32_BYTES = 4


class Attention(NamedTuple):
    """The operands of `scaled_dot_product_attention`, each as [batch, heads, length, size]."""

    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    mask: torch.Tensor | None

    def _mask_differs_along(self, dim: int) -> bool:
        mask = self.mask
        return mask is not None and mask.dim() >= -dim and mask.shape[dim] > 1 and mask.stride(dim) != 0

    @property
    def uses_kernel(self) -> bool:
        is_grouped = self.query.shape[1] != self.key.shape[1]
        return (
            self.query.dtype in (torch.bfloat16, torch.float16, torch.float32)
            and max(self.query.shape[3], self.value.shape[3]) <= _LARGEST_HEAD
            and not self._mask_differs_along(-2)
            and not (is_grouped and self._mask_differs_along(-3))
        )

    @property
    def scratch(self) -> int:
        return self._kernel_bytes() if self.uses_kernel else self._score_bytes()

    def _kernel_bytes(self) -> int:
        """The kernel works on padded copies, and writes each query's logsumexp to a whole row of lanes.

        Lengths are counted in the smallest blocks. A longer block may add a few percent.
        """
        rows, columns = (each.shape[0] * each.shape[1] * _padded(each.shape[2]) for each in (self.query, self.key))
        sizes = _padded(self.query.shape[3] + (self.mask is not None)) + _padded(self.value.shape[3])
        element = self.query.element_size() if self.query.dtype == torch.bfloat16 else _F32_BYTES
        return (rows + columns) * sizes * element + rows * _LANES * _F32_BYTES

    def _score_bytes(self) -> int:
        """The queries are taken in blocks, and the scores of one block are alive together with their softmax."""
        batch, heads, queries, _ = self.query.shape
        element = max(self.query.element_size(), _F32_BYTES)
        row = batch * heads * _padded(self.key.shape[2])
        block = min(queries, max(1, _SCORE_BYTES // max(row * element * _LANES, 1)) * _LANES)
        return block * row * (element + self.query.element_size())


def _padded(size: int) -> int:
    return -(-size // _LANES) * _LANES
