"""An op without a lowering runs as PyTorch's decomposition of it: one program, and no Python after the first call."""

import sys

import pytest
import torch
from torch.nn import functional

from ops.compare import agree, cases, counting, noise


@pytest.fixture(params=torch.tpu.EagerMode, ids=lambda mode: mode.name)
def any_mode(request):
    with torch.tpu.set_eager_mode(request.param):
        yield


@cases(
    functional=lambda x, y: torch.logaddexp(x.T, y.T),
    in_place=lambda x, y: x[1:, ::2].heaviside_(y[:3, 1:4]),
    out=lambda x, y: torch.logaddexp(x[2], y, out=y),
    out_resized=lambda x, y: torch.logaddexp(x.T, y.T, out=x.new_empty(0)),
    out_wider=lambda x, y: torch.logaddexp(x, y, out=x.double()).float(),
    number=lambda x, y: torch.xlogy(2.0, y.abs()),
    with_dtype=lambda x, y: torch.nansum(x, 1, dtype=torch.float64),
    offsets=lambda x, y: [torch.logaddexp(x[i], y[3 - i]) for i in range(4)],
    same_tensor=lambda x, y: (torch.logaddexp(x, y), torch.logaddexp(x, x)),
    empty=lambda x, y: torch.logaddexp(x[:0], y[:0]),
    take=lambda x, y: torch.take(x.T, (y * 5).long()),
    bucketize=lambda x, y: torch.bucketize(x, y[0].sort().values, right=True),
    rrelu=lambda x, y: functional.rrelu(x, 0.25, 0.25, training=True),
    window=lambda x, y: functional.unfold(x[None, None], 2),
)
def test_it_agrees_with_the_cpu(function, any_mode):
    agree(function, noise(4, 6), noise(4, 6))


def test_a_second_call_is_one_launch_and_runs_no_python():
    x, y = noise(50, 40).to("tpu"), noise(50, 40).to("tpu")
    torch.logaddexp(x, y)
    frames = []
    with counting() as grown:
        sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
        torch.logaddexp(y, x)
        sys.setprofile(None)
    assert (frames, grown["launches"], grown["programs"]) == ([], 1, 0)


def test_another_number_compiles_nothing():
    x = noise(7).abs()
    agree(lambda x: torch.xlogy(2.5, x), x)
    with counting() as grown:
        agree(lambda x: torch.xlogy(3.5, x), x)
    assert grown["programs"] == 0


def test_it_joins_the_program_of_a_compiled_graph():
    function = torch.compile(lambda x: torch.logaddexp(x.sin(), x).cos(), backend="tpu", fullgraph=True)
    x = noise(9, 3)
    function(x.to("tpu"))
    with counting() as grown:
        result = function(x.to("tpu"))
    assert grown["launches"] == 1
    torch.testing.assert_close(result.cpu(), torch.logaddexp(x.sin(), x).cos())


def test_gradients_pass_through_it(any_mode):
    def gradient(x):
        leaf = x.clone().requires_grad_()
        return torch.autograd.grad(functional.unfold(leaf, 2).square().sum(), leaf)

    agree(gradient, noise(1, 2, 4, 5))


def test_the_callers_modes_do_not_reach_into_it():
    x = noise(6)
    with torch.autocast("tpu"), torch.device("meta"), torch.inference_mode():
        result = torch.ops.aten.trace(torch.outer(x, x).to("tpu"))
    torch.testing.assert_close(result.cpu(), x.square().sum())


def test_it_draws_from_the_generator_that_it_is_given():
    def draw(generator):
        return torch.empty(20, device="tpu").cauchy_(generator=generator).tolist()

    generator = torch.Generator("tpu").manual_seed(1)
    assert draw(generator) == draw(torch.Generator("tpu").manual_seed(1)) != draw(generator)


@cases(
    integers=lambda x: functional.glu(x.long()),
    index=lambda x: x.take(torch.tensor([4], device=x.device)).cpu(),
    narrower_out=lambda x: torch.logaddexp(x, x, out=x.long()),
    broadcast_in_place=lambda x: x.heaviside_(x[:, None]),
)
def test_it_refuses_what_the_cpu_refuses(function):
    for device in ("cpu", "tpu"):
        with pytest.raises((RuntimeError, IndexError)) as raised:
            function(torch.ones(4, device=device))
        assert "SYSTOLIC_FALLBACK" not in str(raised.value)


@cases(
    plain=lambda attend, mask: attend(),
    causal=lambda attend, mask: attend(is_causal=True, scale=0.3),
    masked=lambda attend, mask: attend(attn_mask=mask),
)
def test_the_cpus_attention_op_gives_its_logsumexp_and_gradients(function):
    def call(query, key, value, mask):
        op = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        operands = [x.detach().requires_grad_() for x in (query, key, value)]
        output, logsumexp = function(lambda **options: op(*operands, **options), mask)
        return output.detach(), logsumexp, *(x.contiguous() for x in torch.autograd.grad(output, operands, query))

    mask = noise(1, 1, 3, 6).index_fill(2, torch.tensor(1), -torch.inf)
    agree(call, noise(2, 4, 3, 8), noise(2, 2, 6, 8), noise(2, 2, 6, 8), mask)
