"""The TPU's attention kernel in interpret mode, with the padding and masking that a TPU would get around it."""

import functools

import pytest
import torch
from torch.nn import functional as F

from chip_kernels.problems import Problem, counting
from systolic.selftest import pipelines

pytestmark = pytest.mark.usefixtures("interpreted")
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture
def interpreted():
    with torch.tpu.compiler.custom_compiler_options({"systolic_attention": "interpret"}):
        yield


@pytest.mark.parametrize(
    "problem",
    [
        Problem(size=40, key_heads=2, causal=True, mask="padding"),
        slow(Problem(queries=256, keys=256, size=128)),
        slow(Problem(queries=1, keys=1100, size=80, key_heads=1)),
        slow(Problem(queries=1100, keys=700, size=72, heads=1, key_heads=1, causal=True)),
        slow(Problem(queries=70, keys=200, causal=True)),
        slow(Problem(size=128, mask="padding")),
        slow(Problem(mask="nothing seen")),
        slow(Problem(size=96, mask="lowest")),
        slow(Problem(mask="f32 bias")),
        slow(Problem(size=160, dtype=torch.float16, mask="lowest")),
        slow(Problem(size=512, heads=1, key_heads=1, dtype=torch.float32)),
    ],
    ids=str,
)
def test_forward_and_backward(problem):
    with counting() as counts:
        problem.check()
    assert counts == [2, 0]


@pytest.mark.slow
def test_fused_and_compiled():
    problem = Problem(size=48, key_heads=2, causal=True, mask="padding")
    with counting() as counts, torch.tpu.set_eager_mode(torch.tpu.EagerMode.DEFER_AND_FUSE):
        problem.check()
    assert counts == [2, 0]
    with counting() as counts:
        problem.check(torch.compile(backend="tpu", fullgraph=True))
    assert counts == [2, 0]


@pytest.mark.parametrize(
    ("problem", "reason"),
    [(Problem(mask="dense"), "differs between queries"), (Problem(size=520), "heads of at most 512")],
)
def test_what_the_kernel_cannot_take_is_counted_and_said_once(problem, reason, capfd):
    with counting() as counts:
        problem.check()
    assert counts == [0, 2]
    assert capfd.readouterr().err.count(reason) == 1


@pytest.mark.slow
def test_torch_tpus_name_for_it_is_causal_by_default():
    q, k = torch.randn(1, 4, 20, 8), torch.randn(1, 2, 20, 8)
    y = torch.tpu.ops.splash_sdpa(q.to("tpu"), k.to("tpu"), k.to("tpu"), block_q=256)
    torch.testing.assert_close(y.cpu(), F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True))


@pytest.mark.slow
def test_a_bias_that_needs_a_gradient_gets_the_plain_backward_pass():
    inputs = [torch.randn(1, 2, 9, 8) for _ in range(3)] + [torch.randn(1, 2, 1, 9)]

    def gradients(device):
        leaves = [x.to(device, copy=True).requires_grad_() for x in inputs]
        return [x.cpu() for x in torch.autograd.grad(F.scaled_dot_product_attention(*leaves).square().sum(), leaves)]

    with counting() as counts:
        torch.testing.assert_close(gradients("tpu"), gradients("cpu"), rtol=1e-4, atol=1e-5)
    assert counts == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["flux, bf16", "flux, compiled", "sd3, bf16", "flux2, bf16", "sd, f32"])
def test_small_pipelines(name):
    torch.tpu.empty_cache()
    with counting() as counts:
        pipelines.checks()[name]()
    assert counts[0] > 0
