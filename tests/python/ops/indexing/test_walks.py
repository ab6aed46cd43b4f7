"""Gathers and scatters that are large enough for the host plugin to follow iotas and to use its threads."""

import pytest
import torch
import torch.nn.functional as F

from ops.compare import agree, cases, noise


@pytest.mark.parametrize("dim", [0, 1, 2])
@pytest.mark.parametrize("sizes", [(7, 30, 1100), (900, 20, 3)], ids=["long rows", "short rows"])
def test_elements_along_each_dimension(sizes, dim):
    """The index is smaller than the tensor, and sums of integers are the same in any order."""
    x = noise(*sizes, dtype=torch.int32).float()
    index = torch.randint(sizes[dim], [size - 1 for size in sizes])
    agree(lambda x, index: (x.gather(dim, index), x.scatter_add(dim, index, x), x.scatter(dim, index, x)), x, index)


@cases(
    add=lambda x, index, rows: x.index_add(0, index, rows),
    greatest=lambda x, index, rows: x.index_reduce(0, index, rows, "amax"),
    columns=lambda x, index, rows: x.T.contiguous().index_add(1, index, rows.T),
)
@pytest.mark.filterwarnings("ignore:index_reduce")
def test_many_rows_meet_in_few(function):
    x, rows = (noise(count, 300, dtype=torch.int32).float() for count in (37, 2000))
    agree(function, x, torch.randint(37, (2000,)), rows, strides=False)


@cases(
    outer=lambda x, rows, columns: x[:, rows[:, None], columns],
    pairs=lambda x, rows, columns: x[:, rows, columns],
    patches=lambda x, rows, columns: F.unfold(x[None], 3, dilation=2, padding=1, stride=(2, 1)),
    sums=lambda x, rows, columns: x[0].index_put((rows[:, None], columns), x[1, :40, :40], accumulate=True),
)
def test_coordinates_that_vary_along_different_dimensions(function):
    x = noise(3, 50, 60, dtype=torch.int32).float()
    agree(function, x, torch.randint(-50, 50, (40,)), torch.randint(60, (40,)), strides=False)


@pytest.mark.parametrize("bad", [40, -41, 2**32 + 1, -(2**32)])
def test_a_row_with_a_bad_index_is_reported(bad):
    x, rows = torch.zeros(40, 40, device="tpu"), torch.tensor([[0], [bad]], device="tpu")
    with pytest.raises(IndexError, match="out of range"):
        x[rows, torch.arange(40, device="tpu")].cpu()
