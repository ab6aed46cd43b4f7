"""`torch.tpu.ops`: TorchTPU's names for its kernels."""

from typing import Any

import torch

__all__ = ["splash_sdpa"]

# These only tune TorchTPU's kernel.
_TUNING = ("block_", "use_fused_bwd_kernel", "use_vmap_bwd", "q_layout", "k_layout", "v_layout", "enable_gqa")


def splash_sdpa(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    *,
    scale: float | None = None,
    is_causal: bool = True,
    **options: Any,
) -> torch.Tensor:
    """`scaled_dot_product_attention`, which is splash attention on a TPU already. Block sizes are ignored."""
    for name, value in options.items():
        if value is not None and not name.startswith(_TUNING):
            raise NotImplementedError(f"splash_sdpa does not take {name}; give scaled_dot_product_attention a mask")
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal, scale=scale, enable_gqa=True)
