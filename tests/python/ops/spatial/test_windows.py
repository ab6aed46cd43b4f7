"""Resampling and pooling: the CPU's results, from programs that do not grow with the tensors or the windows."""

import pytest
import torch
import torch.nn.functional as F

from ops.compare import MODES, agree, cases, in_mode, thinned


def with_gradient(function):
    def run(x):
        x = x.detach().requires_grad_()
        results = function(x)
        y = results[0] if isinstance(results, tuple) else results
        weights = (torch.arange(y.numel()) % 7).view(y.shape).to(y)
        return results, torch.autograd.grad(y, x, weights)

    return run


def with_ties(*sizes):
    x = torch.randn(sizes).round()
    x[torch.rand(sizes) < 0.002] = torch.nan
    x[:, 0, ..., : sizes[-1] // 2] = -torch.inf
    return x


def fractional(x):
    samples = torch.linspace(0.1, 0.9, 4).view(1, 2, 2).to(x)
    return F.fractional_max_pool2d(x.view(1, 2, 20, 30), (6, 11), (9, 7), None, True, samples)


POOLS = {
    "overlapping": lambda x: F.max_pool1d(x, 45, 1, 20, return_indices=True),
    "blocks_and_a_rest": lambda x: F.max_pool1d(x, 47, 9, 5, ceil_mode=True, return_indices=True),
    "gaps": lambda x: F.max_pool1d(x, 30, 70, return_indices=True),
    "dilated": lambda x: F.max_pool1d(x, 11, 2, 5, 3, return_indices=True),
    "dilated_and_sparse": lambda x: F.max_pool1d(x, 11, 50, 2, 3, return_indices=True),
    "wider_than_the_input": lambda x: F.max_pool1d(x, 100_000, 200, 50_000, return_indices=True),
    "volume": lambda x: F.max_pool3d(x.view(1, 2, 6, 10, 10), (5, 3, 6), (1, 2, 6), 1, return_indices=True),
    "average": lambda x: F.avg_pool1d(x, 101, 1, 50, count_include_pad=False),
    "average_of_blocks": lambda x: F.avg_pool1d(x, 100, 30, 10, ceil_mode=True),
    "average_with_gaps": lambda x: F.avg_pool2d(x.view(1, 2, 20, 30), (9, 8), (10, 11)),
    "adaptive_average": lambda x: F.adaptive_avg_pool2d(x.view(1, 2, 20, 30), (33, 7)),
    "adaptive_maximum": lambda x: F.adaptive_max_pool2d(x.view(1, 2, 20, 30), (7, 5), return_indices=True),
    "adaptive_wide_average": lambda x: F.adaptive_avg_pool1d(x, 7),
    "adaptive_wide_maximum": lambda x: F.adaptive_max_pool1d(x, 7, return_indices=True),
    "fractional": fractional,
}


@pytest.mark.parametrize("name", thinned(POOLS, 4))
def test_wide_windows(name):
    agree(with_gradient(POOLS[name]), with_ties(1, 2, 600), strides=False)


LONG = {
    "linear": lambda x: F.interpolate(x, scale_factor=3.0, mode="linear"),
    "aligned": lambda x: F.interpolate(x, 58_050, mode="linear", align_corners=True),
    "nearest": lambda x: F.interpolate(x, 110_251),
    "nearest_exact": lambda x: F.interpolate(x, 58_050, mode="nearest-exact"),
    "antialiased": lambda x: F.interpolate(x[None], (1, 29_025), mode="bicubic", antialias=True),
    "adaptive": lambda x: F.adaptive_avg_pool1d(x, 110_251),
}


@pytest.mark.parametrize("name", thinned(LONG, 3))
def test_long_signals(name):
    """Here f32 knows a place only to 1/256 of a sample, and an index times a length passes 2^31.

    The samples are smooth enough for that one rounding at a power of two, which depends on the CPU, not to show.
    """
    x = torch.randn(1, 1, 60_001)
    for power in range(4, 16):
        x[..., 2**power - 2 : 2**power + 2] = 0
    agree(LONG[name], x, strides=False, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@cases(
    line=lambda x: F.interpolate(x.view(1, 1, -1), size=2 * 41 * 37 + 41),
    small_picture=lambda x: F.interpolate(x, scale_factor=(2.02, 1.01)),
    large_picture=lambda x: F.interpolate(x, scale_factor=(2.02, 4.1)),
)
def test_nearest_picks_the_same_pixel(function, dtype):
    agree(with_gradient(function), torch.arange(41 * 37, dtype=dtype).view(1, 1, 41, 37), atol=0, rtol=0)


@pytest.mark.parametrize("mode", MODES)
def test_the_mean_of_ones_is_one(mode):
    def means(x):
        return F.adaptive_avg_pool1d(x, 7), F.avg_pool1d(x, 82, 41)

    assert all(mean.eq(1).all().item() for mean in in_mode(mode, means, torch.ones(1, 1, 285)))


def sample_at_one_point(x):
    return F.grid_sample(x, x.new_zeros(1, 64, 64, 2), align_corners=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@cases(
    nearest=lambda x: F.interpolate(x, (64, 64)),
    bilinear=lambda x: F.interpolate(x, (64, 64), mode="bilinear"),
    adaptive_average=lambda x: F.adaptive_avg_pool2d(x, 64),
    adaptive_maximum=lambda x: F.adaptive_max_pool2d(x, 64),
    grid=sample_at_one_point,
)
def test_gradients_count_past_what_their_type_can(function, dtype):
    x = torch.ones(1, 1, 1, 1, dtype=dtype, device="tpu", requires_grad=True)
    y = function(x)
    assert torch.autograd.grad(y, x, torch.ones_like(y))[0].item() == 4096


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_window_sums_count_past_what_their_type_can(dtype):
    x = torch.ones(1, 1, 1, 8192, dtype=dtype, device="tpu", requires_grad=True)
    y = F.avg_pool2d(x, (1, 4096), 1, divisor_override=1)
    assert y.eq(4096).all().item()
    assert torch.autograd.grad(y, x, torch.ones_like(y))[0].max().item() == 4096


@pytest.mark.parametrize("sizes", [(2, 3, 4, 2), (2, 170, 171, 2)], ids=["few points", "several blocks of points"])
def test_grid_sample(sizes):
    def sample(x, grid):
        return with_gradient(lambda x: F.grid_sample(x, grid, "bicubic", align_corners=False))(x)

    agree(sample, torch.randn(2, 3, 40, 50).double(), torch.rand(sizes).double() * 2.4 - 1.2, strides=False)


@pytest.mark.parametrize("channels", thinned([3, 70], 2))
@pytest.mark.parametrize("padding", thinned(["zeros", "reflection"], 2))
def test_grid_sample_reads_nothing_outside(channels, padding):
    def sample(x, grid):
        return with_gradient(lambda x: F.grid_sample(x, grid, padding_mode=padding, align_corners=False))(x)

    x = torch.randn(2, channels, 8, 16)
    x[0, 0, 0, 0] = torch.inf
    agree(sample, x, (torch.randint(-80, 80, (2, 13, 11, 2)) + 0.5) / 64, strides=False)


@pytest.mark.parametrize("sizes", thinned([(1, 1, 3, 45), (2, 3, 37, 45), (1, 70, 9, 1)], 3))
@pytest.mark.parametrize("form", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("antialias", [False, True])
def test_resizing(sizes, form, antialias):
    """These shapes put few rows, many rows and wide rows on either side of the dimension that is resized."""
    resize = with_gradient(lambda x: F.interpolate(x, (50, 19), mode="bicubic", antialias=antialias))
    # An element of the gradient sums up to 4,000 terms of about 1, in another order than on the CPU.
    agree(resize, torch.randn(sizes).contiguous(memory_format=form), strides=False, rtol=1e-5, atol=1e-4)
