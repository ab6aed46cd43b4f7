"""Engines make the grouped and quantised products that the device does."""

import torch
import torch.nn.functional as F

from engine.making import by_rows


def test_they_agree_with_eager_mode_at_every_size():
    weights = torch.randn(3, 32, 32, device="tpu")

    def products(x):
        experts = x[:, 0].mul(9).int().remainder(3)
        offs = experts.histc(3, 0, 2).cumsum(0, dtype=torch.int32)
        half, whole, fp8 = x.half(), x.mul(9).char(), x.to(torch.float8_e4m3fn)
        narrow, one, rows = weights.half(), x[0, 0], F.ScalingType.RowWise
        return (
            F.grouped_mm(x, weights, offs=offs),
            F.grouped_mm(x.T, x, offs=offs),
            torch.mm(half, narrow[0], torch.float32),
            torch.baddbmm(x[0], half.expand(3, -1, -1), narrow, torch.float32, beta=2),
            torch._int_mm(whole, weights[0].char()),
            torch._weight_int8pack_mm(x, weights[0].char(), x[0]),
            torch._scaled_mm(fp8, weights[0].to(fp8.dtype).T, one, one, out_dtype=torch.float32),
            F.scaled_mm(fp8, weights[0].to(fp8.dtype).T, x[:, :1], rows, x[:1], rows, output_dtype=torch.float32),
            torch.logspace(0, 1, 5, 3, device="tpu"),
        )

    engine = by_rows(products, torch.randn(5, 32, device="tpu"))
    for count in (2, 9):
        x = torch.randn(count, 32, device="tpu")
        torch.testing.assert_close([y.cpu() for y in engine(x)], [y.cpu() for y in products(x)])
