"""Ops over thousands of tensors or indices take compiling and memory in proportion to their job."""

import pytest
import torch
import torch.nn.functional as F

from ops.compare import agree, cases, counting, noise
from peak import MIB, added_memory, slow_on_xla


@cases(
    cat=torch.cat,
    stack=lambda parts: torch.stack(parts, -1),
    with_empty_parts=lambda parts: torch.cat([parts[0].new_empty(0), *parts, parts[0][:, :0]], 1),
    promoted=lambda parts: torch.cat([(parts[0] * 999).long(), parts[1].bfloat16(), *parts[1:40] * 2, parts[0]]),
    out=lambda parts: torch.cat(parts, 1, out=parts[0].new_empty(0)),
    channels_last=lambda parts: torch.cat([part.view(1, 2, 2, 2).permute(0, 3, 1, 2) for part in parts[:70]], 1),
)
@slow_on_xla
def test_joining_many_tensors(function):
    agree(lambda x: function(x.unbind()[::-1]), noise(1100, 2, 4))


def test_a_mistake_in_a_long_list_is_named():
    with pytest.raises(RuntimeError, match="tensor 99 has size"):
        torch.cat([torch.ones(2, 2, device="tpu")] * 99 + [torch.ones(2, 3, device="tpu")])


def test_a_longer_list_needs_few_new_programs():
    want = noise(3000, 5)
    parts = [row.to("tpu") for row in want]
    torch.cat(parts[:2100])
    with counting() as grown:
        assert torch.equal(torch.cat(parts).cpu(), want.flatten())
    assert grown["programs"] <= 3


def bag_and_gradients(mode, table, index, offsets, weights):
    leaves = [x.detach().requires_grad_() for x in ((table, weights) if mode == "sum" else (table,))]
    y = F.embedding_bag(
        index, leaves[0], offsets, mode=mode, per_sample_weights=leaves[1] if mode == "sum" else None, padding_idx=3
    )
    return y.detach(), *torch.autograd.grad(y, leaves, y.detach().sign())


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@slow_on_xla
def test_long_bags_hold_no_vector_for_each_index(mode):
    def inputs(count):
        offsets = torch.tensor([0, 9, 9, 3000])
        return noise(50, 512).mul(4).round(), torch.randint(50, (count,)), offsets, torch.randint(3, (count,)).float()

    agree(lambda *given: bag_and_gradients(mode, *given), *inputs(5001), atol=1e-4, rtol=1e-4)
    ours = [x.to("tpu") for x in inputs(2**16)]  # 128 MiB of vectors
    bag_and_gradients(mode, *ours)
    assert added_memory(lambda: bag_and_gradients(mode, *ours)) < 64 * MIB
