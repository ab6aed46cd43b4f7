"""Grouped and quantised products against plain ones of bf16, on one thread: `python -m bench.products`."""

import time
from collections.abc import Callable, Iterator
from itertools import pairwise

from bench.contender import prepare_environment

Work = Callable[[], object]


def milliseconds(work: Work) -> float:
    """The least processor time of a few calls, of which the first compiles."""
    import torch

    times = []
    for _ in range(5):
        start = time.process_time()
        work()
        torch.accelerator.synchronize()
        times.append(time.process_time() - start)
    return min(times) * 1e3


def routed(rows: int, experts: int = 32, inputs: int = 2048, outputs: int = 768) -> Iterator[tuple[str, Work, Work]]:
    import torch

    x, gradient = (torch.randn(rows, width).bfloat16().to("tpu") for width in (inputs, outputs))
    weights = torch.randn(outputs, inputs).bfloat16().to("tpu").repeat(experts, 1, 1)
    ends = torch.randint(experts, (rows,)).bincount(minlength=experts).cumsum(0)
    offs = ends.int().to("tpu")
    spans = [(expert, slice(*span)) for expert, span in enumerate(pairwise([0, *ends.tolist()])) if span[0] < span[1]]
    groups = [(x[span].clone(), weights[expert].clone(), gradient[span].clone()) for expert, span in spans]
    yield "`grouped_mm`", lambda: torch._grouped_mm(x, weights.mT, offs), lambda: [a @ w.T for a, w, _ in groups]
    if rows >= 8 * experts:
        name = "its weights' gradient"
        yield name, lambda: torch._grouped_mm(gradient.T, x, offs), lambda: [g.T @ a for a, _, g in groups]


def quantised(rows: int, width: int = 3072) -> Iterator[tuple[str, Work, Work]]:
    import torch

    x, weight = (torch.randn(count, width).mul(30).bfloat16().to("tpu") for count in (rows, width))
    x8, weight8, xf, weightf = (each.to(dtype) for dtype in (torch.int8, torch.float8_e4m3fn) for each in (x, weight))
    weight4 = torch._convert_weight_to_int4pack(weight8[:, ::2].byte(), 8)
    blocks, scales = width // 128, weight[0].clone()
    one, strips, squares = (torch.rand(sizes, device="tpu") for sizes in [(), (rows, blocks), (blocks, blocks)])
    groups = torch.rand(blocks, width, 2, dtype=x.dtype, device="tpu")
    products: dict[str, Work] = {
        "`_int_mm`": lambda: torch._int_mm(x8, weight8.T),
        "`_weight_int8pack_mm`": lambda: torch._weight_int8pack_mm(x, weight8, scales),
        "`_weight_int4pack_mm`": lambda: torch._weight_int4pack_mm(x, weight4, 128, groups),
        "`_scaled_mm`": lambda: torch._scaled_mm(xf, weightf.T, one, one, out_dtype=x.dtype),
        "`_scaled_mm` in blocks": lambda: torch._scaled_mm(xf, weightf.T, strips, squares, out_dtype=x.dtype),
    }
    for name, product in products.items():
        yield name, product, lambda: x @ weight.T


def main() -> None:
    prepare_environment(1)
    print("| Product | Rows | Time | `mm` in bf16 |\n|---|--:|--:|--:|")
    for rows, products in [(8, routed(8)), (2048, routed(2048)), (1, quantised(1)), (256, quantised(256))]:
        for name, ours, plain in products:
            print(f"| {name} | {rows} | {milliseconds(ours):.1f} ms | {milliseconds(plain):.1f} ms |")


if __name__ == "__main__":
    main()
