"""The ops that an engine works out in C, against PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import systolic
from systolic import _C


def views(x):
    n = x.shape[0]
    yield from (x.view(-1, 3, 2), x.transpose(0, 2).reshape(4, -1), x.flatten(1), x.unflatten(2, (-1, 2)), x.ravel())
    yield from (x[:, ::2, 1:-1], x[-1], x[n // 2 :], x[:, 7:], x.narrow(1, -2, 2), x[:, None].expand(-1, 2, 4, 6))
    yield from (
        x.mT,
        x[0].t(),
        x[0].T,
        x.movedim(2, 0),
        x.movedim((0, 1), (2, 0)),
        x.permute(1, -1, 0),
        x[:, :1].squeeze(1),
    )
    yield from (x.diagonal(1, 1, 2), x.diagonal(-1, 2, 1), x.unfold(2, 3, 2), x.view(torch.int16), x.view(torch.int64))
    pairs = torch.view_as_complex(x.unflatten(2, (3, 2)))
    yield from (pairs.imag, pairs.real, torch.view_as_real(pairs * pairs), pairs, x.expand_as(x), x, x)
    yield from (*x.split(4, 2), *x.chunk(3, 1), *x.split([1, 0, 3], 1), *x.unbind(1))


def conjugates(x):
    z = torch.view_as_complex(x.unflatten(2, (3, 2)))
    yield from (z.conj(), z.conj().imag, z.conj().resolve_conj() * z, x.conj(), torch._neg_view(x) + 1)


def arrangements(x):
    yield from (*torch.meshgrid(x[:, 0, 0], x[0, 0], indexing="xy"), *torch.broadcast_tensors(x[:, :1], x[0]))
    yield from (x.repeat_interleave(2, 1), x.repeat_interleave(2), x.tile(2), torch.concat([x, x], -1))
    yield from (F.pixel_shuffle(x[..., None], 2), F.pixel_unshuffle(x[:, None], 2))
    yield from (x.slice_scatter(x[:, :2], 1, 1, 3), x.select_scatter(x[:, 0], 1, 3))
    yield from (F.pad(x[None], (1, 2, 0, 1), mode) for mode in ("constant", "reflect", "replicate", "circular"))


def writes(x):
    y = x * 2
    row = y[:, 1]
    row += 1
    y[:, :, ::2] = x[:, :, 1::2]
    y[0].clamp_(min=0).mul_(x.shape[0])
    y[:, 3].zero_()
    y[:, 2].pow_(2).floor_divide_(0.25).transpose_(0, 1)[0].neg_()
    mask = x > 0
    mask &= y < 1
    yield from (y, row, mask, y.clone().masked_fill_(mask, 5).unsqueeze_(0), torch.where(mask, 1.0, x), mask | ~mask)


def factories(x):
    n = x.shape[0]
    yield from (torch.zeros(n, 2), torch.ones(n, dtype=torch.int8), torch.full((n,), 3), torch.full((2,), 0.5))
    yield from (x.new_ones(n), x.new_full((n, 1), n), torch.zeros_like(x.mT), torch.full_like(x, 2, dtype=torch.half))
    yield from (
        torch.arange(n),
        torch.arange(1, n + 4, 2),
        torch.arange(0.5, 3),
        torch.linspace(0, 1, 5),
        torch.eye(3, 4),
    )
    yield from (x.to(torch.bfloat16), x.type_as(x > 0), x.mT.contiguous(), x.to("cpu", torch.double), x.to(x.long()))
    yield from (
        x * ((-n) // 2),
        x * (-n % 3),
        x / (n / 4),
        x + n**2,
        x * torch.sym_max(n, 3),
        x * torch.sym_float(n) ** 0.5,
    )


def products(x):
    v, m = x[0, 0], x[0]
    yield from (
        v @ v,
        m @ v,
        v @ m.T,
        m @ m.T,
        x @ v,
        x @ m.T,
        v @ x.mT,
        m @ x.mT,
        x[:, None] @ x.mT,
        torch.outer(v, v),
    )
    yield from (torch.einsum(e, x, x) for e in ("bij,bkj->bik", "...j,...j", "bij,bij->b", "aij,bkl->alb", "bij, bkj"))
    yield from (torch.einsum("bii->bi", x[..., :4]), torch.einsum("ij,j,ik->k", m, v, m))
    attend, mask = F.scaled_dot_product_attention, torch.ones(4, 4, dtype=torch.bool).tril()
    q = torch.stack([x, -x, x / 2, x * x], 1)
    yield from (attend(x, x, x), attend(m, m, m, scale=0.3), attend(q, q, q, mask), attend(q, q, q, is_causal=True))
    yield from (attend(q, q[:, :2], q[:, 2:], enable_gqa=True), attend(q, m, m))
    deep = torch.stack([q, -q], 1)
    yield attend(deep, deep, deep, deep[:, :1, :1, :, :4])


def layers(x):
    image, kernel = torch.stack([x, -x], 1), x[0].view(2, 2, 2, 3)
    gain = x[0, 0, :2]
    yield from (F.layer_norm(x, (6,), x[0, 0]), F.rms_norm(x, (4, 6)), F.group_norm(image, 1, gain, gain))
    yield from (F.batch_norm(image, gain, gain.exp()), F.batch_norm(image, None, None, training=True))
    yield from (x.softmax(1), x.log_softmax(-1, torch.double), F.dropout(x, training=False), x.square(), x.var(1))
    yield from (
        F.conv2d(image, kernel, gain, 2, 1),
        F.conv2d(image[0], kernel),
        F.conv2d(image, kernel, padding="same"),
    )
    yield from (F.conv_transpose2d(image, kernel, None, 2, 1, 1), F.conv1d(image[:, :, 0], kernel[:, :, 0]))
    yield from (F.interpolate(image, scale_factor=1.5, mode=mode) for mode in ("nearest", "bilinear", "nearest-exact"))
    yield from (F.interpolate(image, (3, 7), mode="bicubic"), F.max_pool2d(image, 2), F.adaptive_avg_pool2d(image, 2))


class Each(torch.nn.Module):
    def __init__(self, results):
        super().__init__()
        self.results = results

    def forward(self, x):
        return list(self.results(x))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("results", [views, conjugates, arrangements, writes, factories, products, layers])
def test_an_engine_gives_what_pytorch_does(results):
    model = Each(results)
    exported = torch.export.export(model, (torch.randn(5, 4, 6),), dynamic_shapes=({0: Dim.DYNAMIC},))
    ops = {node.target for node in exported.graph.nodes if isinstance(node.target, torch._ops.OpOverload)}
    assert [op.name() for op in ops if not _C.engine_runs(op.name().removeprefix("aten::"))] == []
    x = torch.randn(7, 4, 6)
    got = systolic.compile(exported)(x.to("tpu"))
    torch.testing.assert_close([tensor.cpu() for tensor in got], model(x), rtol=1e-5, atol=2e-5)
