"""Each output of a product is accurate by itself, whatever the size of the outputs beside it."""

import pytest
import torch
import torch.nn.functional as F

ROWS, DEPTH, COLUMNS = 96, 384, 192


def unread_outlier():
    a, b = torch.randn(ROWS, DEPTH), torch.randn(DEPTH, COLUMNS)
    a[:, 7], b[7, ::4] = 3000, 0
    return a, b


def graded():
    return torch.randn(ROWS, DEPTH) * 2.0 ** -(torch.arange(DEPTH) // 16)


def one_hot():
    return graded(), torch.eye(DEPTH)[:, torch.randperm(DEPTH)[:COLUMNS]]


def sparse():
    return graded(), torch.randn(DEPTH, COLUMNS) * (torch.rand(DEPTH, COLUMNS) < 0.01)


def block_diagonal():
    return graded(), torch.block_diag(*torch.randn(DEPTH // 16, 16, 8))


def assert_each_is_accurate(got, exact, norms):
    """Four deviations of 2u, and the result's own rounding."""
    assert ((got.cpu().double() - exact).abs() <= 4 * 2**-9 * norms + 2**-8 * exact.abs()).all()


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("operands", [unread_outlier, one_hot, sparse, block_diagonal])
def test_matmul(operands, mirrored):
    a, b = (x.bfloat16().double() for x in operands())
    if mirrored:
        a, b = b.T, a.T
    got = a.bfloat16().to("tpu") @ b.bfloat16().to("tpu")
    assert_each_is_accurate(got, a @ b, (a.square() @ b.square()).sqrt())


def test_the_identity_changes_nothing():
    x = graded().bfloat16()
    assert torch.equal((x.to("tpu") @ torch.eye(DEPTH, dtype=torch.bfloat16, device="tpu")).cpu(), x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("tap", [(1, 1), (0, 2)])
def test_a_filter_that_only_shifts_changes_no_value(dtype, tap):
    x = (torch.randn(1, 64, 24, 24) * (2 * torch.randn(1, 64, 24, 24)).exp()).relu().clamp(max=6e4).to(dtype)
    weight = torch.zeros(64, 64, 3, 3, dtype=dtype)
    weight[:, :, tap[0], tap[1]] = torch.eye(64)
    want = F.pad(x, (1, 1, 1, 1))[..., tap[0] : tap[0] + 24, tap[1] : tap[1] + 24]
    assert torch.equal(F.conv2d(x.to("tpu"), weight.to("tpu"), padding=1).cpu(), want)


def test_strided_convolution_beside_an_unread_outlier():
    x, weight = torch.randn(1, 64, 24, 24).bfloat16(), torch.randn(64, 64, 2, 2).bfloat16()
    x[:, 7], weight[::4, 7] = 3000, 0
    exact, squares = (F.conv2d(x.double() ** power, weight.double() ** power, stride=2) for power in (1, 2))
    assert_each_is_accurate(F.conv2d(x.to("tpu"), weight.to("tpu"), stride=2), exact, squares.sqrt())


@pytest.mark.skipif(torch.tpu.info()["plugin"] != "host", reason="other plugins round the weights to bf16")
def test_attention_to_a_key_with_one_massive_value():
    q, k, v = torch.randn(3, 1, 2, 256, 64).bfloat16()
    bias = torch.zeros(256, 256, dtype=torch.bfloat16)
    v[..., 5, 7], bias[:, 5] = 3000, 6
    weights = (q.double() @ k.double().mT / 8 + bias).softmax(-1)
    got = F.scaled_dot_product_attention(*(x.to("tpu") for x in (q, k, v, bias)))
    assert_each_is_accurate(got, weights @ v.double(), (weights.square() @ v.double().square()).sqrt())
