"""The `info` of a factorization names the step that failed, for each matrix of a batch."""

import math

import pytest
import torch
from torch import linalg

from ops.compare import agree


@pytest.mark.parametrize(
    ("dtype", "upper", "order"), [(torch.float32, False, 7), (torch.complex64, True, 5), (torch.float64, True, 2)]
)
def test_cholesky_names_the_first_minor_that_is_not_definite(dtype, upper, order):
    root = torch.randn(order, order, dtype=dtype)
    batch = (root @ root.mH + torch.eye(order)).repeat(4, order + 1, 1, 1)  # the last of each row stays definite
    for i in range(order):
        batch[0, i, i, i] = -1
        batch[1, i, i, i] = math.nan
        batch[2, i, i, :] = batch[2, i, :, i] = 0
        batch[3, i, i, 0] = batch[3, i, 0, i] = -100
    info = linalg.cholesky_ex(batch.to("tpu"), upper=upper).info
    assert info.tolist() == [[*range(1, order + 1), 0]] * 4


def test_cholesky_says_which_minor_when_it_raises():
    with pytest.raises(linalg.LinAlgError, match="order 3"):
        linalg.cholesky(torch.tensor([1.0, 1, -1, 1], device="tpu").diag())


def test_lu_and_its_users_name_the_zero_pivot():
    batch = torch.stack([torch.tensor(d).diag() for d in ([1.0, 2, 3], [1.0, 0, 3], [1.0, 2, 0])] + [torch.ones(3, 3)])
    agree(lambda a: (linalg.lu_factor_ex(a).info, linalg.inv_ex(a).info, linalg.solve_ex(a, a).info), batch)
