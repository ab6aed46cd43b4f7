"""`flex_attention` and its block masks, against the whole matrix of scores in float64."""

import os

import pytest
import torch
from torch.nn.attention import flex_attention as library
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, create_block_mask, flex_attention

from adapters.unadapted import without
from ops.compare import counting, noise

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")
slow = pytest.mark.slow
slow_on_xla = [slow] if os.environ.get("SYSTOLIC_PLUGIN") == "xla-cpu" else []


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def earlier(b, h, i, j):
    """The first query sees nothing."""
    return i > j


def window(b, h, i, j):
    return (i >= j) & (i - j < 100)


def whole(q, k, v, score_mod=None, mask_mod=None):
    k, v = (x.repeat_interleave(q.size(1) // k.size(1), 1) for x in (k, v))
    scores = q @ k.mT / q.size(3) ** 0.5
    indices = torch.meshgrid(*map(torch.arange, scores.shape), indexing="ij")
    scores = score_mod(scores, *indices) if score_mod else scores
    scores = scores.where(mask_mod(*indices), -torch.inf) if mask_mod else scores
    blind = scores.isneginf().all(3, keepdim=True)
    logsumexp = scores.masked_fill(blind, 0).logsumexp(3, keepdim=True)
    return (scores - logsumexp).exp() @ v, logsumexp.masked_fill(blind, -torch.inf)[..., 0], scores.amax(3).detach()


def assert_accurate(got, want, roundings=0):
    """Scores of about 10 carry f32's error into each weight's exponent, and long sums add to that."""
    for mine, exact in zip(got, want, strict=True):
        bound = roundings * torch.finfo(mine.dtype).eps / 2 + 64 * torch.finfo(torch.float32).eps
        assert mine.is_tpu
        assert mine.isneginf().cpu().equal(exact.isneginf())
        assert (mine.cpu().double() - exact).nan_to_num(0).norm() <= bound * exact.nan_to_num(neginf=0).norm()


def with_gradients(results, leaves):
    y, *statistics = results
    loss = (y * (torch.arange(y.size(3), device=y.device) - 2)).sum()
    loss = loss + sum(x.clamp(min=-50).sum() for x in statistics[:1])
    return *results, *torch.autograd.grad(loss, leaves)


def operands(queries, keys, key_batch=2):
    return noise(2, 2, queries, 8), noise(key_batch, 1, keys, 8), noise(key_batch, 1, keys, 6)


def both(inputs):
    return [x.to("tpu").requires_grad_() for x in inputs], [x.double().requires_grad_() for x in inputs]


@pytest.mark.parametrize(
    ("how", "queries", "keys"),
    [
        ("eager", 530, 600),
        pytest.param("tpu", 20, 30, marks=slow_on_xla),
        pytest.param("inductor", 600, 530, marks=slow),
    ],
)
def test_captured_tensors_and_statistics(how, queries, keys):
    def mods(slopes, table, gain):
        documents = (torch.arange(2 * 600, device=table.device) // 170).view(2, -1)
        return (
            lambda score, b, h, i, j: (score * gain).tanh() * 4 + slopes[h] * (i - j) + table[i + j],
            lambda b, h, i, j: (documents[b, i] == documents[b, j]) & (i - h != j) & (i != 3),
        )

    ours, exact = both([*operands(queries, keys), torch.rand(2) / 100, noise(queries + keys), torch.tensor(0.3)])
    score_mod, mask_mod = mods(*ours[3:])
    mask = create_block_mask(mask_mod, 2, 2, queries, keys, "tpu", (48, 100))
    attend = flex_attention if how == "eager" else torch.compile(flex_attention, backend=how, fullgraph=True)
    y, statistics = attend(*ours[:3], score_mod, mask, enable_gqa=True, return_aux=AuxRequest(True, True))
    assert_accurate(with_gradients((y, *statistics), ours), with_gradients(whole(*exact[:3], *mods(*exact[3:])), exact))


@pytest.mark.parametrize(
    ("mask_mod", "queries", "keys", "key_batch"),
    [
        (None, 20, 30, 2),
        pytest.param(earlier, 1024, 700, 1, marks=slow_on_xla),
        pytest.param(lambda b, h, i, j: i < 0, 600, 600, 2, marks=slow),
        pytest.param(lambda b, h, i, j: j % 3 == b, 1, 2000, 2, marks=slow),
    ],
    ids=["unmasked", "shared_keys", "all_hidden", "one_query"],
)
def test_a_mask_alone(mask_mod, queries, keys, key_batch):
    ours, exact = both(operands(queries, keys, key_batch))
    mask = mask_mod and create_block_mask(mask_mod, 2, None, queries, keys, "tpu")
    y = flex_attention(*ours, block_mask=mask, enable_gqa=True)
    assert_accurate(with_gradients([y], ours), with_gradients(whole(*exact, None, mask_mod)[:1], exact))


def test_autocast_and_a_mask_on_the_cpu():
    inputs = [x.bfloat16().float() for x in operands(20, 30)]
    with torch.autocast("tpu"):
        mask = create_block_mask(earlier, None, None, 20, 30, "cpu")
        y = flex_attention(*(x.to("tpu") for x in inputs), block_mask=mask, enable_gqa=True)
    assert y.dtype == torch.bfloat16
    assert_accurate([y], whole(*(x.double() for x in inputs), None, earlier)[:1], roundings=2)


def test_only_listed_blocks_count_and_full_ones_are_not_masked():
    counts, indices = torch.ones(1, 1, 2, dtype=torch.int32), torch.tensor([[[[0, 99, 99], [1, 99, 99]]]]).int()
    lists = (x.to("tpu") for x in (counts, indices.clamp(max=2), counts, (indices + 1).clamp(max=2)))
    mask = BlockMask.from_kv_blocks(*lists, BLOCK_SIZE=4, mask_mod=earlier)
    inputs = operands(8, 12)
    y = flex_attention(*(x.to("tpu") for x in inputs), block_mask=mask, enable_gqa=True)

    def meant(b, h, i, j):
        return (i // 4 == j // 4) & (i > j) | (i // 4 + 1 == j // 4)

    assert_accurate([y], whole(*(x.double() for x in inputs), None, meant)[:1])


@pytest.mark.parametrize("kernel", ["AUTO", pytest.param("FLASH", marks=slow)])
def test_logsumexp_of_the_fused_op(kernel):
    ours, exact = both(operands(20, 30))
    y, statistics = flex_attention(
        *ours, enable_gqa=True, kernel_options={"BACKEND": kernel}, return_aux=AuxRequest(True)
    )
    assert_accurate(with_gradients((y, statistics.lse), ours), with_gradients(whole(*exact)[:2], exact))


@slow
def test_dynamic_lengths_are_traced_once():
    attend = torch.compile(flex_attention, backend="tpu", fullgraph=True, dynamic=True)
    for length in (300, 700):
        inputs, mask = operands(length, length + 9), create_block_mask(window, None, None, length, length + 9, "tpu")
        with torch.compiler.set_stance("default" if length == 300 else "fail_on_recompile"):
            y = attend(*(x.to("tpu") for x in inputs), block_mask=mask, enable_gqa=True)
        assert_accurate([y], whole(*(x.double() for x in inputs), None, window)[:1])


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=slow)])
def test_a_mask_that_is_made_in_strips(compiled):
    reach = {device: torch.tensor([0, 200], device=device) for device in ("cpu", "tpu")}

    def band(b, h, i, j):
        return (i + reach[i.device.type][b] >= j) & (i - j < 400)

    create = torch.compile(create_block_mask, fullgraph=True) if compiled else create_block_mask
    got, want = create(band, 2, None, 1100, 1000, "tpu"), create_block_mask(band, 2, None, 1100, 1000, "cpu")
    assert got.mask_mod is band
    assert got.kv_indices.is_tpu
    torch.testing.assert_close(got.to("cpu").as_tuple()[:10], want.as_tuple()[:10])
    assert got.BLOCK_SIZE == want.BLOCK_SIZE


def cost(length):
    """Of making a sliding window's mask, and of a forward and a backward pass under it."""
    q = noise(1, 1, length, 8).to("tpu").requires_grad_()
    torch.tpu.synchronize()
    torch.tpu.reset_peak_memory_stats()
    before = torch.tpu.memory_allocated()
    with counting() as grown:
        mask = create_block_mask(window, None, None, length, length, "tpu")
        flex_attention(q, q, q, lambda score, b, h, i, j: score.tanh(), mask).sum().backward()
        q.grad.cpu()
    return grown | {"bytes": torch.tpu.max_memory_allocated() - before}


@pytest.mark.parametrize("length", [pytest.param(4096, marks=slow_on_xla), pytest.param(16384, marks=slow)])
def test_a_window_costs_in_proportion_to_the_length(length):
    cost(1536)  # compiles what does not depend on the length
    short, long = cost(length // 2), cost(length)
    joining = 0 if torch.tpu.info()["plugin"] == "host" else 2  # XLA's plugins join a long list of strips in groups.
    assert long["programs"] <= short["programs"] + joining
    assert long["launches"] < 2.5 * short["launches"]
    assert long["bytes"] < 16 * length * 8 * 4  # so many arrays of the queries' size


def test_torch_flex_attention_is_needed():
    q = noise(1, 1, 4, 8).to("tpu")
    with without("torch_flex_attention"), pytest.raises(ValueError, match="only supported on"):
        library.flex_attention(q, q, q)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_dimension_of_size_one_takes_any_index(compiled):
    def attend(q, bias):
        return flex_attention(q, q, q, score_mod=lambda score, b, h, i, j: score + bias[b, h, i, j])

    def with_gradients(function, device):
        leaves = [x.to(device).requires_grad_() for x in (q.clone(), bias.clone())]
        y = function(*leaves)
        return [x.cpu() for x in (y, *torch.autograd.grad(y.square().sum(), leaves))]

    q, bias = torch.randn(3, 2, 8, 16), torch.randn(1, 2, 1, 8)
    want = with_gradients(lambda q, bias: (q @ q.mT / 4 + bias).softmax(-1) @ q, "cpu")
    got = with_gradients(torch.compile(attend, backend="tpu", fullgraph=True) if compiled else attend, "tpu")
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)
