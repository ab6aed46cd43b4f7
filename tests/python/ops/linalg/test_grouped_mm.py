"""grouped_mm against a loop of products in float64."""

import pytest
import torch
import torch.nn.functional as F

from ops.compare import MODES, cases, copy_to, counting, in_mode, noise, thinned
from peak import added_memory, slow_on_xla

FORMS = ["rows", "columns", "inner", "batch"]


def operands(form, length, groups, dtype=torch.float32):
    shapes = {
        "rows": [(length, 7), (groups, 7, 5)],
        "columns": [(groups, 5, 7), (7, length)],
        "inner": [(5, length), (length, 7)],
        "batch": [(groups, length, 7), (groups, 7, 5)],
    }
    return [noise(*shape, dtype=dtype) for shape in shapes[form]]


def offsets(*ends):
    return torch.tensor(ends, dtype=torch.int32)


def grouped(a, b, offs):
    return F.grouped_mm(a, b, offs=offs if 2 in (a.dim(), b.dim()) else None)


def looped(a, b, offs):
    a, b = a.double(), b.double()
    spans = list(map(slice, [0, *offs.tolist()], offs.tolist()))
    if a.dim() == b.dim():
        return a @ b if a.dim() == 3 else torch.stack([a[:, span] @ b[span] for span in spans])
    if a.dim() == 3:
        return looped(b.mT, a.mT, offs).mT
    rest = a.new_zeros(len(a) - offs[-1], b.size(2))
    return torch.cat([*(a[span] @ weight for span, weight in zip(spans, b, strict=True)), rest])


def close(got, want, dtype=torch.float32):
    assert (got.device.type, got.dtype) == ("tpu", dtype)
    tolerance = {"atol": 1e-4, "rtol": torch.finfo(dtype).eps}
    torch.testing.assert_close(got.cpu().double(), want.double(), equal_nan=True, **tolerance)


@pytest.mark.parametrize("form", thinned(FORMS, 2))
def test_every_routing_is_served_by_one_program(form):
    a, b = operands(form, 600, 4)
    routings = [(0, 0, 0, 0), (600, 600, 600, 600), (0, 0, 1, 600), (257, 259, 264, 599)]
    routings += [torch.randint(601, (4,)).sort().values.tolist() for _ in range(20)]
    with counting() as grown:
        for ends in routings:
            close(in_mode("eager", grouped, a, b, offsets(*ends)), looped(a, b, offsets(*ends)))
    assert grown["programs"] <= 1
    assert grown["launches"] == len(routings)


@pytest.mark.parametrize("dtype", thinned([torch.bfloat16, torch.float16], 2))
@pytest.mark.parametrize("form", thinned(FORMS, 2))
def test_transposed_halves_are_rounded_once(form, dtype):
    a, b = (x.mT.contiguous().mT for x in operands(form, 13, 3, dtype))
    offs = offsets(5, 5, 12)
    close(in_mode("eager", grouped, a, b, offs), looped(a, b, offs), dtype)


@slow_on_xla
def test_the_weights_are_not_copied():
    x, offs = noise(64, 512).bfloat16().to("tpu"), torch.arange(1, 65, dtype=torch.int32).to("tpu")
    weights = torch.ones(64, 1024, 512, dtype=torch.bfloat16, device="tpu")
    grouped(x, weights.mT, offs)
    assert added_memory(lambda: grouped(x, weights.mT, offs)) < weights.nbytes / 2


def test_groups_stored_innermost_and_a_wide_result():
    a, b, offs = noise(9, 7).bfloat16(), noise(5, 7, 3).bfloat16().permute(2, 1, 0), offsets(2, 3, 9)
    got = in_mode("eager", lambda a, b, offs: F.grouped_mm(a, b, offs=offs, out_dtype=torch.float32), a, b, offs)
    close(got, looped(a, b, offs))


@pytest.mark.parametrize("form", thinned(FORMS[:3], 2))
def test_a_nan_stays_in_its_group(form):
    a, b = operands(form, 13, 3)
    ragged = {"rows": [a], "columns": [b.mT], "inner": [a.mT, b]}[form]
    for x in ragged:
        x[[4, 12]] = torch.nan
    offs = offsets(3, 6, 12)
    close(in_mode("eager", grouped, a, b, offs), looped(a, b, offs))


@pytest.mark.parametrize("form", thinned(FORMS, 4))
def test_fp8_with_a_scale_for_each_row_and_column(form):
    (a, b), offs = operands(form, 13, 4, torch.float8_e4m3fn), offsets(0, 5, 5, 12)
    left, right = torch.rand(a.shape[:-1]) + 0.5, torch.rand(b.mT.shape[:-1]) + 0.5
    if form == "inner":
        left, right = torch.rand(4, 5) + 0.5, torch.rand(4, 7) + 0.5
        want = looped(a, b, offs) * left[:, :, None] * right[:, None]
        left, right = left.flatten(), right.flatten()
    else:
        want = looped(a.double() * left.unsqueeze(-1), b.double() * right.unsqueeze(-2), offs)

    def both_ways(a, b, left, right, offs):
        rows, offs = F.ScalingType.RowWise, None if form == "batch" else offs
        with pytest.raises(RuntimeError, match="scale_b"):
            torch._scaled_grouped_mm(a, b, left, right[1:], offs)
        yield torch._scaled_grouped_mm(a, b, left, right, offs)
        yield F.scaled_grouped_mm(a, b, left, rows, right, rows, offs=offs)

    for got in in_mode("eager", both_ways, a, b, left, right, offs):
        close(got, want, torch.bfloat16)


@pytest.mark.parametrize("mode", thinned(MODES, 3))
@pytest.mark.parametrize("form", thinned(FORMS, 4))
def test_gradients(form, mode):
    inputs, offs = [x.requires_grad_() for x in operands(form, 11, 4)], offsets(3, 3, 4, 9)
    ours = [copy_to("tpu", x).requires_grad_() for x in inputs]
    got, want = in_mode(mode, lambda offs: grouped(*ours, offs).sin().sum(), offs), looped(*inputs, offs).sin().sum()
    for mine, reference in zip(torch.autograd.grad(got, ours), torch.autograd.grad(want, inputs), strict=True):
        close(mine, reference)


@pytest.mark.parametrize(
    ("a", "b", "ends", "result"),
    [((0, 4), (2, 4, 3), (0, 0), (0, 3)), ((5, 0), (2, 0, 3), (2, 5), (5, 3)), ((5, 0), (0, 3), (0, 0), (2, 5, 3)),
     ((5, 4), (0, 4, 3), (), (5, 3))],
)  # fmt: skip
def test_empty_operands(a, b, ends, result):
    close(in_mode("eager", grouped, noise(*a), noise(*b), offsets(*ends)), torch.zeros(result))


@cases(
    offs_must_be_given=lambda a, b, offs: F.grouped_mm(a, b),
    only_then=lambda a, b, offs: F.grouped_mm(b.mT, b, offs=offs),
    int32=lambda a, b, offs: F.grouped_mm(a, b, offs=offs.long()),
    batch_sizes=lambda a, b, offs: F.grouped_mm(a, b[:2], offs=offs),
    contraction=lambda a, b, offs: F.grouped_mm(a, b.mT, offs=offs),
    same_dtype=lambda a, b, offs: F.grouped_mm(a.half(), b, offs=offs),
    operands=lambda a, b, offs: F.grouped_mm(a[0], b, offs=offs),
    bias=lambda a, b, offs: F.grouped_mm(a, b, offs=offs, bias=b[:, 0]),
    out_dtype=lambda a, b, offs: F.grouped_mm(a, b, offs=offs, out_dtype=torch.float16),
    decrease=lambda a, b, offs: F.grouped_mm(a, b, offs=offs.flip(0)),
    exceed=lambda a, b, offs: F.grouped_mm(a, b, offs=offs + 9),
    negative=lambda a, b, offs: F.grouped_mm(a, b, offs=offs - 9),
)
def test_a_mistake_is_named(function, request):
    with pytest.raises(RuntimeError, match=request.node.callspec.id.replace("_", ".")):
        in_mode("eager", function, *operands("rows", 13, 3), offsets(3, 6, 12)).cpu()
