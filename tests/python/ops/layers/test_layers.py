"""Products, convolution, attention, norms and resampling."""

import contextlib
import math

import pytest
import torch
import torch.nn.functional as F

from ops.compare import FLOATS, accurate, agree, cases, counting, noise

every_float = pytest.mark.parametrize("dtype", FLOATS)
both_layouts = pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])


@every_float
@cases(
    linear=lambda x, w, b: F.linear(x, w, b[:, 0]),
    linear_strided=lambda x, w, b: F.linear(x.transpose(0, 1)[1:], w),
    one_row=lambda x, w, b: F.linear(x[0, 0], w),
    mm=lambda x, w, b: x[0] @ w.t(),
    mv=lambda x, w, b: w @ x[0, 0],
    bmm=lambda x, w, b: x @ x.mT,
    addmm=lambda x, w, b: torch.addmm(b, w, x[0].t(), beta=0.5, alpha=2),
    baddbmm_skips_nan=lambda x, w, b: torch.baddbmm(x[..., :19] * math.nan, x, x.mT, beta=0),
)
def test_products(function, dtype):
    accurate(function, noise(3, 19, 70, dtype=dtype), noise(45, 70, dtype=dtype), noise(45, 1, dtype=dtype))


def test_integer_and_empty_products():
    agree(torch.mm, noise(5, 7, dtype=torch.int64), noise(7, 3, dtype=torch.int64))
    a, b = noise(2, 5, 7, dtype=torch.int64) << 40, noise(2, 7, 3, dtype=torch.int64)
    agree(lambda a, b: (a @ b, F.linear(a, b[0].T), a[0, 0] @ a[1, 1], b[0, :5].addbmm(a, b)), a, b)
    agree(lambda a, b: (a @ b, b @ a.new_ones(4, 2)), noise(3, 0), noise(0, 4))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@both_layouts
@cases(
    padded=lambda x, w, b: F.conv2d(x, w, b, padding=1),
    pointwise=lambda x, w, b: F.conv2d(x, w[..., :1, :1]),
    strided=lambda x, w, b: F.conv2d(x, w, b, stride=(2, 3), padding=(0, 2), dilation=(2, 1)),
    grouped=lambda x, w, b: F.conv2d(x, w[:, :3], b, groups=2),
    transposed=lambda x, w, b: F.conv_transpose2d(x, w[:6, :5], b, stride=2, padding=1, output_padding=1, groups=2),
    one_dimension=lambda x, w, b: F.conv1d(x[:, :, 0], w[:, :, 0], b, padding="same"),
    three_dimensions=lambda x, w, b: F.conv3d(x.unflatten(1, (2, 3)), w.unflatten(1, (2, 3)), b, padding=1),
)
def test_convolutions(function, layout, dtype):
    x = noise(2, 6, 11, 13, dtype=dtype).contiguous(memory_format=layout)
    accurate(function, x, noise(10, 6, 3, 3, dtype=dtype), noise(10, dtype=dtype))


@every_float
@cases(
    plain=lambda q, k, v, bias: F.scaled_dot_product_attention(q, k, v),
    causal=lambda q, k, v, bias: F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.1),
    biased=lambda q, k, v, bias: F.scaled_dot_product_attention(q, k, v[..., :9], bias),
    masked=lambda q, k, v, bias: F.scaled_dot_product_attention(q, k, v, bias > 0),
    grouped=lambda q, k, v, bias: F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], enable_gqa=True),
    no_heads=lambda q, k, v, bias: F.scaled_dot_product_attention(q[0], k[0], v[0]),
)
def test_attention(function, dtype):
    q, k, v = (noise(2, length, 4, 24, dtype=dtype).transpose(1, 2) for length in (33, 77, 77))
    # The weights are rounded to the inputs' type before the second product, and then the result is.
    accurate(function, q, k, v, noise(33, 77, dtype=dtype), roundings=2)


def test_a_query_that_sees_no_key_gives_zeros():
    mask = torch.ones(2, 1, 6, 6, dtype=torch.bool).tril()
    mask[0, :, 3:] = False
    agree(F.scaled_dot_product_attention, *noise(3, 2, 2, 6, 16), mask, strides=False)


@every_float
@both_layouts
@cases(
    layer=lambda x, w, b: F.layer_norm(x, (12,), w, b),
    layer_plain=lambda x, w, b: F.layer_norm(x, (5, 12)),
    rms=lambda x, w, b: F.rms_norm(x, (12,), w, 1e-6),
    group=lambda x, w, b: F.group_norm(x, 3, w, b),
    group_plain=lambda x, w, b: F.group_norm(x, 12),
    batch=lambda x, w, b: F.batch_norm(x, b, w.abs(), w, b),
    softmax=lambda x, w, b: x.softmax(-1),
    softmax_inner=lambda x, w, b: x.softmax(1),
    log_softmax=lambda x, w, b: x.log_softmax(2),
)
def test_norms(function, layout, dtype):
    accurate(function, noise(2, 12, 5, 12, dtype=dtype).contiguous(memory_format=layout), *noise(2, 12, dtype=dtype))


def test_half_precision_norms_keep_wide_statistics():
    accurate(lambda x: F.group_norm(x, 2), (noise(1, 8, 32, 32) * 900).half())
    accurate(lambda x: F.layer_norm(x, (32, 32)), (noise(1, 8, 32, 32) + 40).bfloat16())


def test_batch_norm_in_training_updates_its_statistics():
    agree(lambda x, mean, var: F.batch_norm(x, mean, var, training=True), noise(4, 3, 5), noise(3), torch.rand(3))


@both_layouts
@cases(
    convolution=lambda x: F.conv2d(x, x.new_ones(2, 3, 1, 1)),
    group_norm=lambda x: F.group_norm(x, 1),
    nearest=lambda x: (F.interpolate(x, scale_factor=2), F.interpolate(x, size=(5, 27))),
    nearest_exact=lambda x: F.interpolate(x, scale_factor=1.7, mode="nearest-exact"),
    bilinear=lambda x: [F.interpolate(x, (13, 4), mode="bilinear", align_corners=flag) for flag in (False, True)],
    bicubic=lambda x: F.interpolate(x, scale_factor=1.5, mode="bicubic"),
    average=lambda x: (F.avg_pool2d(x, 2), F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False)),
    maximum=lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
)
def test_spatial_ops_keep_the_layout(function, layout):
    agree(function, noise(2, 3, 8, 9).contiguous(memory_format=layout))


LAYERS = {
    "linear": (F.linear, [(2, 5, 8), (6, 8), (6,)]),
    "attention": (F.scaled_dot_product_attention, [(1, 2, 5, 8)] * 3),
    "convolution": (F.conv2d, [(1, 3, 6, 6), (4, 3, 3, 3), (4,)]),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (8,), w, b), [(5, 8), (8,), (8,)]),
    "rms_norm": (lambda x, w: F.rms_norm(x, (8,), w), [(5, 8), (8,)]),
    "group_norm": (lambda x, w, b: F.group_norm(x, 2, w, b), [(1, 4, 3, 3), (4,), (4,)]),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, contextlib.nullcontext])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_one_launch(name, mode):
    function, shapes = LAYERS[name]
    inputs = [noise(*shape).to("tpu").requires_grad_() for shape in shapes]
    with mode(), counting() as grown:
        function(*inputs)
    assert grown["launches"] == 1


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        *(pytest.param(*LAYERS[name], id=name) for name in LAYERS if name != "group_norm"),
        pytest.param(
            lambda *inputs: F.conv2d(*inputs, stride=(2, 3), padding=(1, 0), dilation=(1, 2), groups=2),
            [(2, 4, 8, 9), (6, 2, 3, 2), (6,)],
            id="strided_convolution",
        ),
        pytest.param(
            lambda *inputs: F.conv_transpose1d(*inputs, stride=3, padding=1, output_padding=2, groups=2),
            [(2, 4, 5), (4, 3, 2)],
            id="transposed_convolution",
        ),
        pytest.param(
            lambda *inputs: F.scaled_dot_product_attention(*inputs, enable_gqa=True),
            [(2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 3), (5, 7)],
            id="grouped_attention_with_bias",
        ),
    ],
)
def test_fused_layers_have_gradients(function, shapes):
    def gradients(*inputs):
        leaves = [x.clone().requires_grad_() for x in inputs]
        return torch.autograd.grad((function(*leaves) / 4).sin().sum(), leaves)

    agree(gradients, *(noise(*shape) for shape in shapes), strides=False)
