"""Attention's gradients, its dropout and its memory."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from ops.compare import FLOATS, agree, cases, counting, noise

attention = F.scaled_dot_product_attention


def operands(dtype=torch.float32):
    q, k, v = (noise(2, length, 4, 24, dtype=dtype).transpose(1, 2) for length in (133, 101, 101))
    return q, k, v, noise(133, 101, dtype=dtype)


def gradients(function, *inputs):
    leaves = [x.detach().requires_grad_() for x in inputs]
    y = function(*leaves)
    dy = (torch.arange(y.numel()) % 17 / 8 - 1).view(y.shape).to(y)
    return [x for x in torch.autograd.grad(y, leaves, dy, allow_unused=True) if x is not None]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (2, 0, 1, 3)])
def test_the_result_and_gradients_are_laid_out_like_the_operands(order):
    x = torch.empty_permuted((2, 3, 5, 8), order).normal_()
    agree(lambda x: attention(x, x, x), x)
    ours = x.to("tpu")
    assert [gradient.stride() for gradient in gradients(attention, ours, ours, ours)] == [x.stride()] * 3


def assert_accurate(function, reference, inputs):
    """On the way to a gradient the output and the gradient itself are rounded."""
    dtype = inputs[0].dtype
    bound = 2 * torch.finfo(dtype).eps / 2 + 16 * torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    got = gradients(function, *(x.to("tpu") for x in inputs))
    with sdpa_kernel(SDPBackend.MATH):
        want = gradients(reference, *(x.double() for x in inputs))
    for mine, exact in zip(got, want, strict=True):
        assert (mine.dtype, mine.shape) == (dtype, exact.shape)
        assert (mine.cpu().double() - exact).norm() <= bound * exact.norm()


@cases(
    causal=lambda q, k, v, bias: attention(q, k, v, is_causal=True, scale=0.1),
    biased=lambda q, k, v, bias: attention(q, k, v[..., :9], bias),
    bias_for_each_head=lambda q, k, v, bias: attention(q, k, v, bias[None, :4, None]),
    masked=lambda q, k, v, bias: attention(q, k, v, bias > 0),
    grouped=lambda q, k, v, bias: attention(q, k[:, :2], v[:, :2], enable_gqa=True),
    frozen_keys=lambda q, k, v, bias: attention(q, k.detach(), v, bias.detach()),
    frozen_queries=lambda q, k, v, bias: attention(q.detach(), k, v.detach()),
)
def test_gradients(function):
    assert_accurate(function, function, operands())


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_gradients_in_other_types(dtype):
    assert_accurate(attention, attention, operands(dtype))


@pytest.mark.parametrize("images", [1, 2])
def test_a_bias_with_its_heads_side_by_side(images):
    def function(q, k, v, bias):
        return attention(attention(q, k, v, bias.permute(0, 3, 1, 2)), k, v, bias.permute(0, 3, 1, 2))

    inputs = *operands()[:3], noise(images, 133, 101, 4)
    assert_accurate(function, function, inputs)
    got = torch.compile(function, backend="tpu")(*(x.to("tpu") for x in inputs))
    torch.testing.assert_close(got.cpu(), function(*inputs))


def test_compiled_gradients():
    def function(q, k, v, bias):
        return attention(q, k[:, :2], v[:, :2], bias, enable_gqa=True) + attention(q, k.detach(), v, is_causal=True)

    assert_accurate(torch.compile(function, backend="tpu", fullgraph=True), function, operands())


@pytest.mark.parametrize("hidden", [-torch.inf, torch.finfo(torch.float32).min])
def test_gradients_of_queries_that_see_no_key(hidden):
    q, k, v, bias = operands()
    bias[::3] = hidden
    assert_accurate(attention, attention, (q, k, v, bias))


@pytest.mark.parametrize("compiled", [False, True])
def test_the_backward_pass_is_one_launch(compiled):
    torch.compiler.reset()  # or the sizes of earlier tests would make these dynamic
    function = torch.compile(attention, backend="tpu", dynamic=False) if compiled else attention
    inputs = [x.to("tpu").requires_grad_() for x in operands()]
    y = function(*inputs)
    dy = torch.ones_like(y)
    torch.tpu.synchronize()
    with counting() as grown:
        torch.autograd.grad(y, inputs, dy)
        torch.tpu.synchronize()
    assert grown["launches"] == 1


@pytest.mark.parametrize("compiled", [False, True])
def test_dropout(compiled):
    """With the identity for values, the output shows which weights were kept."""

    def function(q, k, v):
        return attention(q, k, v, dropout_p=0.25, is_causal=True)

    inputs = [noise(2, 3, 64, 8), noise(2, 3, 64, 8), torch.eye(64).repeat(2, 3, 1, 1)]
    leaves = [x.to("tpu").requires_grad_() for x in inputs]
    y = (torch.compile(function, backend="tpu") if compiled else function)(*leaves)
    kept = y.cpu() != 0
    assert kept.sum() / torch.ones_like(kept).tril().sum() == pytest.approx(0.75, abs=0.02)  # five deviations

    q, k, v = (x.requires_grad_() for x in inputs)
    want = (attention(q, k, v.detach(), is_causal=True) * kept / 0.75) @ v
    torch.testing.assert_close(y.cpu(), want)
    got = torch.autograd.grad(y.square().sum(), leaves)
    torch.testing.assert_close([x.cpu() for x in got], torch.autograd.grad(want.square().sum(), inputs))


@pytest.mark.parametrize(
    "bias", [(1, 1, 1, 4300), pytest.param((1, 1, 1000, 4300), marks=pytest.mark.slow)], ids=["keys", "pairs"]
)
def test_scores_that_are_taken_in_blocks(bias):
    """XLA's plugins loop over the queries once the scores pass 128 MiB. The last of these two blocks overlaps."""

    def function(q, k, v, bias):
        return attention(q, k, v, bias, enable_gqa=True) + attention(q, k, v, is_causal=True, enable_gqa=True)

    def by_heads(q, k, v, bias):
        return torch.cat([function(q[:, i : i + 1], k[:, i // 4, None], v[:, i // 4, None], bias) for i in range(8)], 1)

    inputs = noise(1, 8, 1000, 4), *noise(2, 1, 2, 4300, 4), noise(*bias)
    torch.testing.assert_close(function(*(x.to("tpu") for x in inputs)).cpu(), by_heads(*inputs))
    got = gradients(function, *(x.to("tpu") for x in inputs))
    for mine, theirs in zip(got, gradients(by_heads, *inputs), strict=True):
        assert (mine.cpu() - theirs).norm() <= 32 * torch.finfo(torch.float32).eps * theirs.norm()  # 16 on each side


CUDAS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]


@pytest.mark.parametrize("kernels", [*([each] for each in CUDAS), [*CUDAS, SDPBackend.MATH], [SDPBackend.MATH]])
@pytest.mark.parametrize("set_priority", [False, True])
def test_any_of_cudas_kernels_means_the_fused_op(kernels, set_priority):
    inputs = [x.to("tpu").requires_grad_() for x in operands()]
    with sdpa_kernel(kernels, set_priority):
        y = attention(*inputs)
    assert ("Fused" in y.grad_fn.name()) == (kernels != [SDPBackend.MATH])
    torch.testing.assert_close(y.cpu(), attention(*(x.cpu() for x in inputs)))


def test_no_queries():
    agree(lambda *inputs: gradients(attention, *inputs), noise(1, 2, 0, 8), *noise(2, 1, 2, 5, 8), strides=False)


@pytest.mark.skipif(os.environ.get("SYSTOLIC_PLUGIN", "host") != "host", reason="XLA's blocks are larger")
def test_16384_tokens_need_under_100_mb():
    """The scores would take a gigabyte. A new process has no earlier peak, and no free pages to hide this one in."""
    script = """
import torch
q, k, v, dy = (torch.randn(1, 1, 16384, 16).bfloat16().to("tpu").requires_grad_() for _ in range(4))
y = torch.nn.functional.scaled_dot_product_attention(q, k, v)
gradients = torch.autograd.grad(y, (q, k, v), dy)
assert all(x.cpu().isfinite().all() for x in (y, *gradients))
print(torch.tpu.max_memory_reserved() - torch.tpu.memory_allocated())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert 0 < int(done.stdout) < 100e6
