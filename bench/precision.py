"""Prints the error of products at each level of precision, against float64 on the CPU."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F

from systolic.device.tpu.modes import Precision, precision

Product = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

PRODUCTS: dict[str, tuple[Product, tuple[int, ...], tuple[int, ...]]] = {
    "`linear`, 256 x 3072 x 1024": (F.linear, (256, 3072), (1024, 3072)),
    "`conv2d`, 3x3, 128 channels, 64 x 64": (F.conv2d, (1, 128, 66, 66), (128, 128, 3, 3)),
}


def product_error(function: Product, a: torch.Tensor, b: torch.Tensor) -> float:
    """The worst row's, as a share of the RMS of sqrt(sum((a_k b_k)^2))."""
    error = function(a.to("tpu"), b.to("tpu")).cpu() - function(a.double(), b.double())
    scale = function(a.double().square(), b.double().square())
    return float((error.square().mean(-1) / scale.mean(-1)).max().sqrt())


def attention_error(operands: torch.Tensor) -> float:
    """As a share of the result's RMS."""
    want, got = (
        F.scaled_dot_product_attention(x[0], x[1], x[2]).cpu() for x in (operands.double(), operands.to("tpu"))
    )
    return float((got - want).norm() / want.norm())


def print_row(name: str, measure: Callable[..., float], *arguments: object) -> None:
    cells = []
    for level in Precision:
        with precision(level):
            cells.append(f"2^{math.log2(measure(*arguments)):.1f}")
    print(f"| {name} | {' | '.join(cells)} |")


def main() -> None:
    torch.manual_seed(0)
    print("| f32 operands |", " | ".join(f"`{level.name}`" for level in Precision), "|\n|---|---|---|---|")
    for name, (function, *sizes) in PRODUCTS.items():
        print_row(name, product_error, function, *map(torch.randn, sizes))
    print_row("attention, 4 heads of 128, 1,024 tokens", attention_error, torch.randn(3, 1, 4, 1024, 128))


if __name__ == "__main__":
    main()
