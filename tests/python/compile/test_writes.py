"""Compiled graphs write to their buffers in place, with and without autograd."""

import pytest
import torch

from ops.compare import cases, noise
from peak import MIB, added_memory, slow_on_xla

STEPS = 8


def recurrence(x, weight):
    states = x.new_ones(STEPS + 1, *x.shape)
    for step in range(STEPS):
        states[step + 1] = (states[step] + x) * weight
    return states


def outputs_by_time(x, weight):
    outputs, state = x.new_zeros(len(x), STEPS, x.size(1)), x
    for step in range(STEPS):
        outputs[:, step] = state = (state * weight).tanh()
    return outputs


@cases(recurrence=recurrence, outputs_by_time=outputs_by_time)
@slow_on_xla
def test_gradient_of_a_recurrence(function):
    def gradients(function, device):
        x, weight = (tensor.to(device).requires_grad_() for tensor in (start.clone(), scale.clone()))
        with torch.enable_grad():
            states = function(x, weight)
            return states.cpu(), *(g.cpu() for g in torch.autograd.grad(states.square().sum(), (x, weight)))

    start, scale = noise(8, 40), noise(40)
    compiled = torch.compile(function, backend="tpu", fullgraph=True)
    torch.testing.assert_close(gradients(compiled, "tpu"), gradients(function, "cpu"), atol=1e-4, rtol=1e-4)


# With autograd, a step saves at most one array of its own size.
@pytest.mark.parametrize(("autograd", "buffers"), [(False, 1.5), pytest.param(True, 2.5, marks=pytest.mark.slow)])
def test_a_recurrence_holds_one_buffer(autograd, buffers):
    x, weight = torch.ones(4, 2**18, device="tpu"), torch.ones(1, device="tpu", requires_grad=autograd)
    compiled = torch.compile(recurrence, backend="tpu", fullgraph=True)
    with torch.set_grad_enabled(autograd):
        compiled(x, weight)
        assert added_memory(lambda: compiled(x, weight)) < buffers * (STEPS + 1) * x.nbytes


@pytest.mark.parametrize("autograd", [False, True])
@cases(
    index_copy=lambda cache, at, k: cache[1].index_copy_(1, at, k),
    nested_slices=lambda cache, at, k: cache[1][:, 5:7].copy_(k),
    transposed=lambda cache, at, k: cache[0].transpose(0, 1).index_put_((at,), k.transpose(0, 1)),
    paged=lambda cache, at, k: cache[1].view(-1, 64).index_add_(0, at, k[0]),
)
@slow_on_xla
def test_a_cache_is_written_in_place(function, autograd):
    def decode(cache, at, k, weight):
        function(cache, at, k)
        return cache[:, :, :8].sum() * weight

    compiled = torch.compile(decode, backend="tpu", fullgraph=True)
    inputs = torch.zeros(2, 4, 2**16, 64, dtype=torch.bfloat16), torch.tensor([3, 1]), torch.ones(4, 2, 64).bfloat16()
    ours, weight = [x.to("tpu") for x in inputs], torch.ones((), device="tpu", requires_grad=autograd)
    with torch.set_grad_enabled(autograd):
        assert compiled(*ours, weight).item() == decode(*inputs, 1).item()
        assert torch.equal(ours[0].cpu(), inputs[0])
        assert added_memory(lambda: compiled(*ours, weight)) < 6 * MIB


@pytest.mark.parametrize("dtype", [torch.int32, torch.complex64])
def test_every_step_of_a_recurrence_is_kept(dtype):
    def alternating_sums(x):
        steps = [x[0]]
        for row in x[1:]:
            steps.append(row - steps[-1])
        return torch.stack(steps)

    x = torch.randint(-9, 9, (20, 3)).to(dtype)
    compiled = torch.compile(alternating_sums, backend="tpu", fullgraph=True)
    assert torch.equal(compiled(x.to("tpu")).cpu(), alternating_sums(x))
