"""Views share their storage and cost nothing, whatever their strides."""

import copy
import io
import pickle
import random

import pytest
import torch

from ops.compare import agree, cases, counting, noise

# Small views are packed by a program of their own and large ones are read in place, so both sizes are tried.
sizes = pytest.mark.parametrize("size", [6, 90])


@sizes
@cases(
    transposed=lambda x: x.permute(2, 0, 1),
    sliced=lambda x: x[1:, 2:5],
    selected=lambda x: x[..., 3],
    stepped=lambda x: x[::2, 1::2, ::3],
    diagonal=lambda x: x.diagonal(1, 1, 2),
    flat_range=lambda x: x.view(-1)[5:-2],
    off_the_grid=lambda x: x.view(-1)[7 : 7 + x[0].numel()].view(x[0].shape)[:, 1:],
    irregular=lambda x: x.as_strided((x.size(1), 2, x.size(1) // 3), (x.size(2) * 2 + 1, x.size(2) - 1, 2), 1),
    one_element=lambda x: x[2, 1, 4],
    nothing=lambda x: x[1:1],
)
def test_reading_and_writing_through_a_view(function, size):
    def use(x):
        view, sibling = function(x), x.view(-1)
        before = view * 2
        view.add_(10)
        copied = view.cpu().to(x.device, copy=True)
        view.copy_(before.cpu() + 1)
        return before, copied, sibling, view

    agree(use, noise(3, size, size + 1), strides=False)


@sizes
def test_views_that_repeat_elements(size):
    agree(
        lambda x: (x[1].expand(4, size, size) + 1, x.unfold(1, 3, 2) * 2, x[:1].expand(5, size).fill_(2)),
        noise(size, size),
        strides=False,
    )


@pytest.mark.parametrize("seed", range(12))
def test_random_chains_of_views_and_writes(seed):
    def chain(x):
        choices, results = random.Random(seed), []
        for _ in range(3):
            view = x
            for _ in range(choices.randint(1, 4)):
                dim = choices.randrange(view.dim())
                view = view.movedim(dim, choices.randrange(view.dim()))
                view = view[choices.randrange(len(view) // 2 + 1) :: choices.choice([1, 1, 2, 3])]
            results.append(view.mul_(2).flatten() + 1)
        return results

    agree(chain, noise(12, 10, 6, 15))


def test_taking_views_launches_nothing():
    x = noise(4, 6).to("tpu")
    with counting() as grown:
        x.t()[1:].unsqueeze(0).expand(3, 5, 4).chunk(2, -1)
        x.view(2, 12).view(torch.int32).unfold(1, 2, 1).detach()
    assert grown["launches"] == 0


def test_an_operand_may_share_storage_with_the_result():
    agree(lambda x: (x[0].add_(x[1]), x.mul_(x), x[2].copy_(x[0]), torch.cat([x, x[:1]])), noise(3, 2000))


def test_a_write_does_not_reach_earlier_results():
    agree(lambda x: (x.clone(), x + 0, x.to(x.dtype, copy=True), x.zero_()), noise(300, 300))


@pytest.mark.parametrize("width", [8, 4000])
def test_a_moving_offset_stops_compiling(width):
    want = noise(30, width)
    table, written = want.to("tpu"), torch.zeros(30, width, device="tpu")

    def move(rows):
        for row in rows:
            written[row] = table[row] * 2

    move(range(2))
    with counting() as grown:
        move(range(2, 30))
    assert grown["programs"] == 0
    assert torch.equal(written.cpu(), want * 2)


def test_the_consumer_of_a_small_view_does_not_see_its_base():
    (noise(5).to("tpu")[1] * 3).cpu()
    before = torch.tpu.compiled_ops()
    (noise(123).to("tpu")[77] * 3).cpu()
    assert {op for op, count in torch.tpu.compiled_ops().items() if count != before.get(op)} <= {"pack_view"}


def test_viewing_bytes_as_another_type():
    def reinterpret(raw):
        halves = raw[:, :2].view(torch.int16)
        halves.add_(1)
        raw.view(-1)[:8].view(torch.float32).fill_(1.5)
        return (
            halves,
            raw[:, 2:].view(torch.int8) * 2,
            raw.view(-1)[8:16].view(torch.int64) + 1,
            (raw > 9).view(torch.uint8) + 1,
        )

    agree(reinterpret, noise(5, 6, dtype=torch.uint8), strides=False)


def test_complex_tensors_are_stored_as_pairs():
    def use(x):
        torch.view_as_real(x)[..., 1].mul_(2)
        return x.t().contiguous(), x[1:], x.real + x.imag

    agree(use, torch.randn(3, 4, dtype=torch.complex64))
    z = torch.randn(4, dtype=torch.complex128)
    assert torch.equal(z.conj().to("tpu").cpu(), z.conj())


def test_resizing_keeps_the_contents_and_the_views():
    want = noise(6)
    x = want.to("tpu")
    view = x[2:4]
    x.resize_(3, 4)[2].fill_(1)
    view.zero_()
    assert x.view(-1)[:6].tolist() == [*want[:2].tolist(), 0, 0, *want[4:].tolist()]
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="has only 0"):
        x + 1
    x.untyped_storage().resize_(48)
    assert x.fill_(2).sum().item() == 24


def test_addresses_tell_storages_apart():
    first, second = torch.empty(100, device="tpu"), torch.empty(100, device="tpu")
    address = first.data_ptr()
    assert abs(address - second.data_ptr()) >= 400
    assert first.fill_(1)[3:].data_ptr() == address + 12


def test_copies_and_checkpoints_keep_views_together():
    want = noise(4, 6)
    base, file = want.to("tpu"), io.BytesIO()
    torch.save((base, base[2]), file)
    file.seek(0)
    for restored, row in (torch.load(file), copy.deepcopy((base, base[2]))):
        row.fill_(5)
        assert torch.equal(restored.cpu(), want.index_fill(0, torch.tensor([2]), 5))
    assert torch.equal(pickle.loads(pickle.dumps(base[1:, ::2])).cpu(), want[1:, ::2])


def test_moving_a_module_keeps_its_parameters_tied():
    first, second = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
    weight = second.weight = first.weight
    model = torch.nn.Sequential(first, second).to("tpu")
    assert first.weight is second.weight is weight and weight.is_tpu
    assert model.cpu()[1].weight is weight and weight.is_cpu


@pytest.mark.parametrize("mode", torch.tpu.EagerMode)
def test_writing_bools_into_part_of_a_storage_keeps_the_rest(mode):
    def write(x):
        x.view(torch.bool)[4:8].fill_(True)
        return x + 1

    with torch.tpu.set_eager_mode(mode):
        agree(write, noise(6, dtype=torch.int32))
