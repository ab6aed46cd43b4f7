"""Problems that no sample gives: the size is in a number, two operands grow together, or the values have a structure.

A few of these ops are not in OpInfo. Each `n` is a number of elements.
"""

import collections
import math

import torch
import torch.nn.functional as F
from torch import rand, randn

from conformance.calls import OPS
from growth.problems import Problem

PROBLEMS = collections.defaultdict(list)
# The CPU does not check that their operands fit each other, so a wrong guess at what grows would corrupt its memory.
UNSCALED = {"lu_unpack", "_segment_reduce.lengths", "_segment_reduce.offsets"}
DROPPED = {"cholesky", "qr"}  # by PyTorch 2.14


def _add(names, label, make, function=None, **kwargs):
    for name in names.split():
        if name in DROPPED and name not in OPS:
            continue
        PROBLEMS[name].append(Problem(label, lambda n: (list(make(n)), kwargs), function or OPS[name].op))


def _places(count, limit=None):
    return torch.randint(limit or count, (count,))


def _side(n):
    return math.isqrt(n)


def _factory(names, make, **kwargs):
    _add(names, "more elements", make, device="cpu", **kwargs)


_factory("arange", lambda n: [n])
_factory("empty ones zeros randn", lambda n: [(n,)])
_factory("full", lambda n: [(n,), 2.5])
_factory("randint", lambda n: [9, (n,)])
_factory("empty_strided", lambda n: [(n,), (1,)])
_factory("empty_permuted", lambda n: [(n // 8, 8), (1, 0)])
_factory("linspace logspace", lambda n: [0, 1, n])
_factory("linspace.tensor_overload logspace.tensor_overload", lambda n: [torch.tensor(0.0), 1, n])
_factory("eye", lambda n: [_side(n)])
_factory("tril_indices triu_indices", lambda n: [_side(n), _side(n)])
_factory(" ".join(name for name in OPS if name.startswith("signal.") and "general_cos" not in name), lambda n: [n])
_factory("signal.windows.general_cosine", lambda n: [n], a=[0.5, 0.3, 0.2])
_add("randperm", "more elements", lambda n: [n], torch.randperm, device="cpu")
_add("new_empty new_ones new_zeros", "more elements", lambda n: [rand(2), (n,)])
_add("new_full", "more elements", lambda n: [rand(2), (n,), 2.5])
_add("cartesian_prod", "both sides", lambda n: [rand(_side(n // 2)), rand(_side(n // 2))])
_add(
    "_segment_reduce.lengths",
    "more segments",
    lambda n: [rand(n // 4 * 4), torch.full((n // 4,), 4)],
    lambda x, lengths: torch.segment_reduce(x, "sum", lengths=lengths),
)
_add(
    "_segment_reduce.offsets",
    "more segments",
    lambda n: [rand(n), torch.arange(0, n, 4)],
    lambda x, offsets: torch.segment_reduce(x, "sum", offsets=offsets),
)
_add("poisson", "low and high rates", lambda n: [30 * rand(n)], torch.poisson)
_add("_standard_gamma", "more draws", lambda n: [3 * rand(n)], torch._standard_gamma)
_add("_sample_dirichlet", "more classes", lambda n: [3 * rand(4, n // 4)], torch._sample_dirichlet)
_add("multinomial", "many draws", lambda n: [rand(n), n, True])
_add("multinomial", "many distinct draws", lambda n: [rand(n), n // 100])

_add("isin", "both sides", lambda n: [_places(n // 2), _places(n // 2)])
_add("searchsorted", "both sides", lambda n: [rand(n // 2).sort().values, rand(n // 2)])
_add("bucketize", "both sides", lambda n: [rand(n // 2), rand(n // 2).sort().values])
_add("topk", "k grows too", lambda n: [randn(n), n // 100])
_add("topk", "rising values", lambda n: [torch.arange(float(n)), 50])
_add("kthvalue", "k grows too", lambda n: [randn(n), n // 3])
_add("quantile nanquantile", "many quantiles", lambda n: [randn(n), rand(n // 10)])
_add("histc", "more bins", lambda n: [randn(n), n // 10])
_add("bincount", "more bins", lambda n: [_places(n)])
_add("unique unique_consecutive", "long rows", lambda n: [_places(n // 64 * 64, 2).view(64, -1)], dim=0)
_add("repeat_interleave", "uneven counts", lambda n: [rand(n // 2), _places(n // 2, 4)])
_add("nn.functional.one_hot", "more classes", lambda n: [_places(_side(n)), _side(n)])
_add("cdist", "both sides", lambda n: [rand(_side(n), 64), rand(_side(n), 64), 1.0])
_add("nn.functional.nll_loss nn.functional.cross_entropy", "more classes", lambda n: [randn(64, n // 8), _places(64)])
_add(
    "nn.functional.multilabel_margin_loss",
    "more classes",
    lambda n: [randn(16, n // 64), F.pad(_places(64).view(16, 4), (0, n // 64 - 4), value=-1)],
)
_add("cat stack", "more tensors", lambda n: [[rand(256) for _ in range(n // 512)]])
_add("block_diag", "more tensors", lambda n: [rand(8, 8) for _ in range(_side(n) // 8)])
_add("split_with_sizes_copy", "more tensors", lambda n: [rand(n // 512 * 512), [512] * (n // 512)])
_add("unbind_copy", "more tensors", lambda n: [rand(n // 512, 512)])

_add(
    "nn.functional.max_pool1d nn.functional.avg_pool1d",
    "a wider window",
    lambda n: [randn(1, 8, n // 8), n // 512],
)
_add(
    "nn.functional.max_pool2d nn.functional.avg_pool2d",
    "a wider window",
    lambda n: [randn(1, 1, _side(n), _side(n)), _side(n) // 4],
)
_add(
    "nn.functional.adaptive_avg_pool1d nn.functional.adaptive_max_pool1d",
    "both lengths",
    lambda n: [randn(1, 2, n // 2), n // 7],
)
_add(
    "nn.functional.interpolate.linear", "both lengths", lambda n: [randn(1, 1, n // 3)], scale_factor=2.3, mode="linear"
)
_add("nn.functional.interpolate.nearest", "both lengths", lambda n: [randn(1, 1, n // 3)], scale_factor=2.3)
_add("unfold_copy", "a wider window", lambda n: [randn(n // 3), 0, n // 64, n // 128])
_add("nn.functional.embedding", "both sides", lambda n: [randn(n // 32, 16), _places(n // 32)])
_add(
    "nn.functional.embedding_bag",
    "more bags",
    lambda n: [randn(1000, 4), _places(n // 4, 1000), torch.arange(0, n // 4, 8)],
)
_add("nn.functional.scaled_dot_product_attention", "more tokens", lambda n: [randn(1, 1, _side(8 * n), 32)] * 3)


def _table(n):
    """Large, so that a copy of it stands out against the cost of a launch."""
    return [torch.zeros(n // 16, 64), torch.tensor([1, 5, 9]), rand(3, 64)]


def _wide(index):
    return index[:, None].expand(-1, 64)


for _name, _function in {
    "index_copy": lambda x, index, rows: x.index_copy_(0, index, rows),
    "index_add": lambda x, index, rows: x.index_add_(0, index, rows),
    "index_fill": lambda x, index, rows: x.index_fill_(0, index, 2),
    "index_put": lambda x, index, rows: x.index_put_((index,), rows),
    "index_reduce.amax": lambda x, index, rows: x.index_reduce_(0, index, rows, "amax"),
    "scatter": lambda x, index, rows: x.scatter_(0, _wide(index), rows),
    "scatter_add": lambda x, index, rows: x.scatter_add_(0, _wide(index), rows),
    "scatter_reduce.amax": lambda x, index, rows: x.scatter_reduce_(0, _wide(index), rows, "amax"),
    "put": lambda x, index, rows: x.put_(index, rows[:, 0]),
    "slice_scatter": lambda x, index, rows: x[4:7].copy_(rows),
    "select_scatter": lambda x, index, rows: x[4].add_(1),
}.items():
    _add(_name, "a few rows in place", _table, lambda *args, write=_function: write(*args) is None)


for _name, _function in {
    "index_select": lambda x, index, rows: x.index_select(0, index),
    "gather": lambda x, index, rows: x.gather(0, _wide(index)),
    "__getitem__": lambda x, index, rows: x[:, 3:][index],
    "take": lambda x, index, rows: x.take(index),
    "searchsorted": lambda x, index, rows: torch.searchsorted(x.view(-1), rows),
    "nn.functional.embedding": lambda x, index, rows: F.embedding(index, x, max_norm=1.0),
    "nn.functional.embedding_bag": lambda x, index, rows: F.embedding_bag(index[None], x),
}.items():
    _add(_name, "a few rows of bf16", lambda n: [x.bfloat16() if x.dim() > 1 else x for x in _table(2 * n)], _function)


def _matrix(n):
    return randn(_side(n // 8), _side(n // 8))


def _definite(n):
    x = randn(_side(n), _side(n))
    return x + x.T + len(x) * torch.eye(len(x))


_add(
    "linalg.det linalg.slogdet logdet linalg.inv linalg.inv_ex linalg.lu linalg.lu_factor",
    "a larger matrix",
    lambda n: [_matrix(n)],
)
_add("linalg.lu_factor_ex lu linalg.qr qr geqrf", "a larger matrix", lambda n: [_matrix(n)])
_add("linalg.solve linalg.solve_ex", "a larger matrix", lambda n: [_matrix(n), _matrix(n)])
_add("linalg.tensorsolve", "a larger matrix", lambda n: [_matrix(n), _matrix(n)[0]])
_add("lu_unpack", "a larger matrix", lambda n: torch.linalg.lu_factor(_definite(n // 4)))
_add("linalg.tensorinv", "a larger matrix", lambda n: [_matrix(n), 1])
_add("linalg.cholesky linalg.cholesky_ex cholesky cholesky_inverse", "a larger matrix", lambda n: [_definite(n // 4)])
_add("linalg.solve_triangular", "a larger matrix", lambda n: [_definite(n // 4), _definite(n // 4)], upper=True)
