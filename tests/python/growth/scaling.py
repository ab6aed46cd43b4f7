"""Turns OpInfo's samples, which have a few dozen elements, into problems of any size.

One dimension of the first tensor grows. What must grow with it is found by trying: the first guess that the CPU
accepts is taken.
"""

import dataclasses
import itertools
import math
import sys
import time

import torch
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils._pytree import tree_leaves, tree_structure, tree_unflatten

from conformance import calls
from growth.problems import SIZE, Problem, tensors

DTYPES = (torch.float32, torch.int64, torch.complex64)
LONG = 0.02  # seconds on the CPU, past which a call is taken to lie between the small and the large one
MOST_TRIED = 12  # samples of an op, for each dimension that is to grow


def _tiled(x, dims, factor):
    """Floats are shaken within their range, so that the copies do not tie."""
    y = x.repeat([factor if dim in dims else 1 for dim in range(x.dim())])
    if not y.is_floating_point() or not y.numel():
        return y
    return y.mul_(torch.empty_like(y).uniform_(1, 1.1)).clamp_(x.min(), x.max())


@dataclasses.dataclass
class _Stretch:
    leaves: list
    structure: object
    dims: dict  # by the place of a tensor among the leaves, its dimensions that grow
    numbers: tuple  # the places of the integers that grow

    def __call__(self, factor):
        leaves = list(self.leaves)
        for place, dims in self.dims.items():
            leaves[place] = _tiled(leaves[place], dims, factor) if dims else leaves[place]
        for place in self.numbers:
            leaves[place] *= factor
        return tree_unflatten(leaves, self.structure)


def _guesses(leaves, dim):
    """Which dimensions of each tensor might have to grow with `dim` of the first."""
    places = [place for place, leaf in enumerate(leaves) if torch.is_tensor(leaf)]
    lead = leaves[places[0]]
    alike = {place: [d for d, size in enumerate(leaves[place].shape) if size == lead.shape[dim]] for place in places}
    for choose in (
        lambda dims, x: [d for d in dims if d - x.dim() == dim - lead.dim()],
        lambda dims, x: [d for d in dims if d == dim],
        lambda dims, x: dims[:1],
        lambda dims, x: dims[-1:],
        lambda dims, x: [],
    ):
        yield {place: choose(alike[place], leaves[place]) for place in places} | {places[0]: [dim]}
    yield alike


def _stretches(arguments, dim):
    leaves, structure = tree_leaves(arguments), tree_structure(arguments)
    numbers = [place for place, leaf in enumerate(leaves) if type(leaf) is int and leaf > 0]
    guesses = [dims for dims, _ in itertools.groupby(_guesses(leaves, dim))]
    for count in range(3):
        for chosen, dims in itertools.product(itertools.combinations(numbers[:8], count), guesses):
            yield _Stretch(leaves, structure, dims, chosen)


def _sized(stretch, function):
    """The stretch as a function of a number of elements. It raises if the CPU refuses it.

    Results count too, and may grow as a power of the factor. A call that is slow on the CPU stays smaller.
    """
    factor, probes = 3, []
    while True:
        args, kwargs = stretch(factor)
        start = time.process_time()
        results = function(*args, **kwargs)
        slow = time.process_time() - start > LONG
        probes.append((factor, sum(x.numel() for x in tensors((args, kwargs, results)))))
        if len(probes) > 1 and (slow or probes[-1][1] > SIZE / 16):
            break
        factor *= 2 if len(probes) < 2 else 4
    (before, fewer), (factor, count) = probes[-2:]
    power = max(1, math.ceil(math.log(count / fewer, factor / before) - 0.1))
    count = 3 * SIZE if slow else count
    # Sizes stay multiples of each other where they can, since the cost of a Fourier transform depends on its factors.
    usual = factor * (SIZE / count) ** (1 / power)
    usual = round(usual, -1) if usual > 100 else usual
    return lambda elements: stretch(max(1, round(usual * (elements / SIZE) ** (1 / power))))


def _first_that_grows(op, samples, pick):
    for index, arguments in samples[:MOST_TRIED]:
        dim = pick(tensors(arguments)[0].dim())
        for stretch in _stretches(arguments, dim):
            try:
                make = _sized(stretch, op.op)
            except Exception:
                continue
            return Problem(f"sample {index}, dimension {dim}", make, op.op)
    return None


def _arguments(op, sample):
    kwargs = sample.kwargs | {"device": "cpu"} if op.is_factory_function else sample.kwargs
    return [list(x) if isinstance(x, torch.Size) else x for x in (sample.input, *sample.args)], kwargs


def problems(op, most=3):
    """The first and last dimension of a sample of high rank, and the last of one of low rank."""
    dtype = next((dtype for dtype in DTYPES if op.supports_dtype(dtype, "cpu")), None)
    samples = (
        [(index, _arguments(op, sample)) for index, sample in calls.samples(op, dtype, sys.maxsize)] if dtype else []
    )
    samples = [
        (index, arguments)
        for index, arguments in samples
        if (given := tensors(arguments))
        and given[0].dim()
        and given[0].numel() > 1
        and all(x.numel() and x.layout == torch.strided for x in given)
    ]
    rising = sorted(samples, key=lambda pair: tensors(pair[1])[0].dim())
    choices = [(rising, lambda rank: rank - 1)]
    if not isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo):
        choices += [(rising[::-1], lambda rank: 0), (rising[::-1], lambda rank: rank - 1)]
    found = itertools.islice(filter(None, (_first_that_grows(op, *choice) for choice in choices)), most)
    return list({problem.label: problem for problem in found}.values())
