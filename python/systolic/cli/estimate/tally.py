"""Counts the memory and the arithmetic of a model as it runs on PyTorch's meta device, where tensors are only sizes.

The peak of activations is the most bytes in tensors at one time during an eager call, its inputs included. The padded
peak is that of a TPU, so it also has the memory that attention needs there while it runs.

Arithmetic is that of matmuls, convolutions and attention. A TPU pads each product's rows to a multiple of 8, and its
other two sizes to a multiple of 128, so a head of 64 channels doubles the work of attention.
"""

import math
import re
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from systolic import _C
from systolic.adapters.torch_private import TorchDispatchMode, tree_leaves, tree_map_only
from systolic.cli.estimate.attention import Attention

SUBLANES, LANES = 8, 128
# These are counted as the products that PyTorch makes of them. Any other op is one launch, with no inner arrays.
_COMPOSED = {
    "matmul",
    "einsum",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
}
_READS = {"item", "_local_scalar_dense", "is_nonzero", "equal"}


class Product(NamedTuple):
    """Stands for so many products of a [rows, inner] and an [inner, columns] matrix, in each of so many groups."""

    times: int
    rows: int
    inner: int
    columns: int
    groups: int = 1

    @property
    def flops(self) -> int:
        return 2 * math.prod(self)

    def padded(self) -> "Product":
        """Narrow groups, as in a depthwise convolution, lie along the diagonal of one tile."""
        together = max(1, LANES // max(self.inner, self.columns, 1))
        sizes = zip((self.rows, self.inner, self.columns), (SUBLANES, LANES, LANES), strict=True)
        rows, inner, columns = (-(-size // tile) * tile for size, tile in sizes)
        return Product(self.times, rows, inner, columns, -(-self.groups // together))


def _products(name: str, args: Sequence[Any], result: Any) -> list[Product]:
    match name:
        case "linear" | "int8_linear" | "gguf_linear":
            return [Product(1, math.prod(result.shape[:-1]), args[0].shape[-1], result.shape[-1])]
        case "mm" | "bmm" | "addmm" | "baddbmm":
            rows, inner = args[1 if "add" in name else 0].shape[-2:]
            return [Product(math.prod(result.shape[:-2]), rows, inner, result.shape[-1])]
        case "convolution":
            x, weight, transposed, groups = args[0], args[1], args[6], args[8]
            positions = x.shape[0] * math.prod((x if transposed else result).shape[2:])
            taps = math.prod(weight.shape[2:])
            return [Product(taps, positions, x.shape[1] // groups, result.shape[1] // groups, groups)]
        case "scaled_dot_product_attention":
            *heads, queries, channels = args[0].shape
            keys, values = args[2].shape[-2:]
            times = math.prod(heads)
            return [Product(times, queries, channels, keys), Product(times, queries, keys, values)]
    return []


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _attention(query: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """Returns a result with the device's layout, in which the heads of a token lie side by side."""
    batch, heads, queries, _ = query.shape
    return query.new_empty(batch, queries, heads, value.shape[-1]).transpose(1, 2)


class Site(NamedTuple):
    op: str
    module: str  # with * for the number of a block
    sizes: tuple[int, ...]  # of the result


@dataclass
class Usage:
    calls: int = 0
    activations: int = 0  # the most bytes alive at once, weights apart
    padded_activations: int = 0
    flops: int = 0
    written: int = 0  # bytes of all results
    padding_flops: Counter[Site] = field(default_factory=Counter)
    padding_bytes: Counter[Site] = field(default_factory=Counter)
    attention_calls: Counter[str] = field(default_factory=Counter)  # by "kernel" or "plain"
    attention_scratch: int = 0  # the most that one call needs
    # For each amount of padded bytes that were made outside the blocks, the most that the blocks had at the same time.
    in_blocks: Counter[int] = field(default_factory=Counter)

    def shared_activations(self, chips: int) -> int:
        """Returns the padded peak on one of so many chips that share the tokens. Only the blocks count as divided."""
        return max((whole - (-divided // chips) for whole, divided in self.in_blocks.items()), default=0)


class Tally(TorchDispatchMode):
    """Token ids and masks stay real tensors on the CPU until they meet a meta one, so a model may look at them."""

    def __init__(self, model: torch.nn.Module, chip: _C.Chip) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.usage = Usage()
        self._model, self._chip = model, chip
        self._path = [""]
        self._live = self._padded_live = self._live_in_blocks = 0
        self._known = weakref.WeakSet(each.untyped_storage() for each in (*model.parameters(), *model.buffers()))

    @contextmanager
    def call(self, inputs: Any) -> Iterator[None]:
        """Counts what runs within, as one call of the model."""
        self.usage.calls += 1
        for tensor in _tensors(inputs):
            self._hold(tensor)
        with ExitStack() as stack:
            for path, module in self._model.named_modules():
                name = re.sub(r"blocks?\.\d+|layers?\.\d+", lambda found: found[0].split(".")[0] + ".*", path)
                stack.enter_context(module.register_forward_pre_hook(lambda *_, name=name: self._path.append(name)))
                stack.enter_context(module.register_forward_hook(self._leave))
            with self:
                yield

    def _leave(self, *_: Any) -> None:
        self._path.pop()

    def _hold(self, tensor: torch.Tensor) -> tuple[int, int]:
        """Returns the bytes that this tensor adds, without and with padding. A view adds none."""
        storage = tensor.untyped_storage()
        if storage in self._known:
            return 0, 0
        self._known.add(storage)
        plain = storage.nbytes()
        padded = max(plain, self._chip.padded_bytes(tensor.shape, tensor.dtype)) if plain == tensor.nbytes else plain
        is_in_block = "*" in self._path[-1]
        self._change(plain, padded, is_in_block)
        weakref.finalize(storage, self._change, -plain, -padded, is_in_block)
        return plain, padded

    def _change(self, plain: int, padded: int, is_in_block: bool) -> None:
        self._live += plain
        self._padded_live += padded
        self._live_in_blocks += padded * is_in_block
        self._note_peaks()

    def _note_peaks(self, scratch: int = 0, exchanged: int = 0) -> None:
        usage, outside = self.usage, self._padded_live - self._live_in_blocks
        usage.activations = max(usage.activations, self._live)
        usage.padded_activations = max(usage.padded_activations, self._padded_live + scratch)
        usage.in_blocks[outside] = max(usage.in_blocks[outside], self._live_in_blocks + scratch + exchanged)

    def _count_attention(self, call: Attention) -> None:
        """Under context parallelism, a rank also holds the queries, keys and values that it has received."""
        self.usage.attention_calls["kernel" if call.uses_kernel else "plain"] += 1
        self.usage.attention_scratch = max(self.usage.attention_scratch, call.scratch)
        self._note_peaks(call.scratch, sum(self._chip.padded_bytes(each.shape, each.dtype) for each in call[:3]))

    def _count(self, name: str, args: Sequence[Any], result: Any) -> None:
        for tensor in _tensors(result):
            plain, padded = self._hold(tensor)
            self.usage.written += plain
            self.usage.padding_bytes[Site(name, self._path[-1], tuple(tensor.shape))] += padded - plain
        for product in _products(name, args, result):
            self.usage.flops += product.flops
            site = Site(name, self._path[-1], tuple(result.shape))
            self.usage.padding_flops[site] += product.padded().flops - product.flops

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name in _COMPOSED:
            with self:
                return func.decompose(*args, **kwargs)
        if any(tensor.is_meta for tensor in _tensors((args, kwargs))):
            if name in _READS:
                return False if name in {"is_nonzero", "equal"} or args[0].dtype == torch.bool else 0
            args, kwargs = tree_map_only(torch.Tensor, lambda x: x.to("meta") if x.dim() else x, (args, kwargs))
        fused = name == "scaled_dot_product_attention" and args[0].dim() == 4
        result = _attention(args[0], args[2]) if fused else func(*args, **kwargs)
        self._count(name, args, result)
        if fused:
            self._count_attention(Attention(args[0], args[1], args[2], args[3] if len(args) > 3 else None))
        return result
