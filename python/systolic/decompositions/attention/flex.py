"""`flex_attention` a tile of scores at a time, with a running softmax.

All tiles of a call have one shape, and their place is an input, so they share their programs. The host walks over them,
and passes by those in which the block mask lists nothing.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from systolic import _C
from systolic.decompositions.attention import FORWARD, widen, without_repeats

T = TypeVar("T")
# These take the indices of a tile's sequences, heads, queries and keys as four vectors, after any other arguments.
MaskMod = Callable[..., Tensor]
ScoreMod = Callable[..., Tensor]  # of the scores
ScoreModBackward = Callable[..., Sequence[Tensor | None]]  # of the scores and the result's gradient

HIDDEN, PARTIAL, FULL = range(3)  # what a block mask says of a block
TILE_SCORES = 4 << 20  # over all sequences and heads
SHORTEST_SIDE, LONGEST_SIDE = 128, 512
STRIP_ELEMENTS = 1 << 20  # of a mask, that `create_block_mask` looks at together


@dataclass
class Blocks:
    kinds: Tensor  # [sequences or 1, heads or 1, rows, columns]
    size: tuple[int, int]
    mask_mod: MaskMod


def block_kinds(lists: Sequence[Any], columns: int) -> Tensor:
    """Returns the kind of each block, from a `BlockMask`'s counts and indices of its partial and its full blocks."""
    counts, indices, full_counts, full_indices = lists
    kinds: Tensor = indices.new_zeros(*counts.shape, columns + 1, dtype=torch.int32)
    for kind, count, blocks in ((PARTIAL, counts, indices), (FULL, full_counts, full_indices)):
        if blocks is not None:
            listed = count_to(blocks.size(-1)) < count[..., None]
            kinds = kinds.scatter(-1, blocks.where(listed, columns).clamp(max=columns).long(), kind)
    return kinds[..., :columns].reshape(*[1] * (4 - kinds.dim()), *kinds.shape[:-1], columns).to(torch.int8)


def count_to(count: int) -> Tensor:
    return torch.arange(count, dtype=torch.int32, device="tpu")


def _hide(x: Tensor, visible: Tensor | None, value: float) -> Tensor:
    return x if visible is None else x.where(visible, value)


def launched(function: Callable[..., T], *args: Any, apart: bool) -> T:
    """The function's results, from one program. If `apart`, that has no other work, even in a compiled graph."""
    results: list[T] = []
    if apart:
        _C.flush()
    _C.run_deferred(lambda: results.append(function(*args)))
    if apart:
        _C.flush()
    return results.pop()


@dataclass
class Axis:
    """The queries or the keys, cut into `count` equal parts. The last may reach past the end."""

    length: int
    side: int

    @classmethod
    def cut(cls, length: int, most: int, multiple: int = SHORTEST_SIDE) -> "Axis":
        if length <= most:
            return cls(length, length)
        count = -(-length // max(most // multiple * multiple, multiple))
        return cls(length, -(-length // (count * multiple)) * multiple)

    @property
    def count(self) -> int:
        return -(-self.length // self.side)

    def places(self, part: int | Tensor) -> tuple[Tensor, Tensor]:
        """Returns the indices of one part, clamped to the last valid one, and a mask of those that were in range."""
        places = count_to(self.side) + part * self.side
        return places.clamp(max=self.length - 1), places < self.length

    def take(self, x: Tensor, places: Tensor) -> Tensor:
        return x if self.count == 1 else x.index_select(2, places)

    def blocks(self, part: int, size: int) -> slice:
        return slice(part * self.side // size, -(-(part + 1) * self.side // size))

    def is_whole(self, part: int) -> bool:
        return (part + 1) * self.side <= self.length

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts), 2)[:, :, : self.length]


@dataclass
class Tile:
    row: int
    column: int
    clear: bool  # nothing in it is hidden


class Tiles:
    def __init__(
        self, q: Tensor, k: Tensor, v: Tensor, scale: float, score_mod: ScoreMod, blocks: Blocks | None
    ) -> None:
        self.q, self.k, self.v, self.scale, self.score_mod, self.blocks = q, k, v, scale, score_mod, blocks
        area = min(max(TILE_SCORES // (q.size(0) * q.size(1)), SHORTEST_SIDE**2), LONGEST_SIDE**2)
        self.rows = Axis.cut(q.size(2), math.isqrt(area))
        self.columns = Axis.cut(k.size(2), area // self.rows.side)
        self._many = self.rows.count * self.columns.count > 1
        self._kinds = blocks.kinds.cpu().flatten(0, 1) if blocks and self._many else None

    def _run(self, function: Callable[..., T], *args: Any) -> T:
        return launched(function, *args, apart=self._many)

    def _tiles_of(self, row: int) -> Iterator[Tile]:
        if row:
            torch.accelerator.synchronize()  # or the queue could hold a partial sum for every tile
        columns = range(self.columns.count)
        listed, full = [True for _ in columns], [self.blocks is None for _ in columns]
        if self.blocks and self._kinds is not None:
            height, width = self.blocks.size
            kinds = self._kinds[:, self.rows.blocks(row, height)].flatten(0, 1)
            most, least = kinds.amax(0).tolist(), kinds.amin(0).tolist()
            listed = [max(most[self.columns.blocks(column, width)]) != HIDDEN for column in columns]
            full = [min(least[self.columns.blocks(column, width)]) == FULL for column in columns]
        for column in columns:
            if listed[column]:
                yield Tile(row, column, full[column] and self.rows.is_whole(row) and self.columns.is_whole(column))

    def _grouped(self, x: Tensor) -> Tensor:
        """Reshapes x so that the rows of all the heads that share a key head follow one another."""
        return x.reshape(x.size(0), self.k.size(1), -1, x.size(3))

    def _by_head(self, x: Tensor) -> Tensor:
        return x.reshape(*self.q.shape[:2], self.rows.side, x.size(3))

    def _open(self, tile: Tile) -> tuple[list[Tensor], list[Tensor], Tensor | None]:
        """Returns a tile's indices, its queries, keys and values, and a mask of its visible scores or None for all."""
        (queries, real_queries), (keys, real_keys) = self.rows.places(tile.row), self.columns.places(tile.column)
        indices = [count_to(self.q.size(0)), count_to(self.q.size(1)), queries, keys]
        operands = [self.rows.take(self.q, queries), self.columns.take(self.k, keys), self.columns.take(self.v, keys)]
        if tile.clear:
            return indices, operands, None
        visible = real_queries[:, None] & real_keys
        if self.blocks:
            height, width = self.blocks.size
            kinds = self.blocks.kinds.index_select(3, keys // width).index_select(2, queries // height)
            chosen = without_repeats(self.blocks.mask_mod(*indices))
            visible = visible & ((kinds == FULL) | (kinds == PARTIAL) & chosen)
        return indices, operands, visible

    def _scores(self, q: Tensor, k: Tensor) -> Tensor:
        return self._by_head(self._grouped(widen(q)) @ widen(k).mT) * self.scale

    def _modified(self, scores: Tensor, indices: list[Tensor], visible: Tensor | None) -> Tensor:
        return _hide(self.score_mod(scores, *indices).to(scores.dtype), visible, -math.inf)

    def _zeros(self, like: Tensor, axis: Axis, *channels: int) -> Tensor:
        return widen(like.new_zeros(*like.shape[:2], axis.side, *channels))

    def _add_tile(self, tile: Tile, fused: bool, y: Tensor, total: Tensor, peak: Tensor) -> tuple[Tensor, ...]:
        indices, (q, k, v), visible = self._open(tile)
        if fused:
            bias = None if visible is None else _hide(q.new_zeros(()), visible, -math.inf)
            mean, logsumexp, *_ = FORWARD(q, *(x.expand(q.size(0), -1, -1, -1) for x in (k, v)), bias, scale=self.scale)
            scores = logsumexp[..., None]  # the tile counts as one key, whose value is its mean
        else:
            scores = self._modified(self._scores(q, k), indices, visible)
        higher = peak.maximum(scores.amax(3))
        base = higher.masked_fill(higher == -math.inf, 0)
        weights, decay = (scores - base[..., None]).exp(), (peak - base).exp()
        term = weights * mean if fused else self._by_head(self._grouped(weights) @ widen(v))
        return y * decay[..., None] + term, total * decay + weights.sum(3), higher

    def forward(self, fused: bool) -> tuple[Tensor, ...]:
        """The output, and each query's logsumexp and highest score.

        With `fused`, tiles go to the fused op. That applies no `score_mod`, and leaves the highest scores undefined.
        """

        def nothing() -> tuple[Tensor, ...]:
            total = self._zeros(self.q, self.rows)
            return self._zeros(self.q, self.rows, self.v.size(3)), total, total - math.inf

        def finish(y: Tensor, total: Tensor, peak: Tensor) -> tuple[Tensor, ...]:
            return (y / total.masked_fill(total == 0, 1)[..., None]).to(self.q.dtype), peak + total.log(), peak

        start, parts = self._run(nothing), []
        for row in range(self.rows.count):
            sums = start
            for tile in self._tiles_of(row):
                sums = self._run(self._add_tile, tile, fused, *sums)
            parts.append(self._run(finish, *sums))
        return tuple(map(self.rows.join, zip(*parts, strict=True)))

    def backward(
        self, y: Tensor, logsumexp: Tensor, dy: Tensor, to_logsumexp: Tensor, score_mod_backward: ScoreModBackward
    ) -> tuple[Tensor | None, ...]:
        """The gradients of the queries, keys and values, and then those of the tensors that `score_mod` captures."""

        def begin() -> tuple[Tensor, ...]:
            return (
                (widen(y) * dy).sum(3) - to_logsumexp,
                logsumexp.masked_fill(logsumexp == -math.inf, 0),
                self._zeros(self.q, self.rows, self.q.size(3)),
                *(self._zeros(x, self.columns, x.size(3)) for x in (self.k, self.v)),
            )

        def add_tile(tile: Tile, dq: Tensor, dk: Tensor, dv: Tensor, *captured: Any) -> tuple[Any, ...]:
            indices, operands, visible = self._open(tile)
            q, k, v = map(widen, operands)
            to_y, own_base, own_expected = (widen(self.rows.take(x, indices[2])) for x in (dy, base, expected))
            scores = self._scores(q, k)
            weights = (self._modified(scores, indices, visible) - own_base[..., None]).exp()
            to_modified = weights * (self._by_head(self._grouped(to_y) @ v.mT) - own_expected[..., None])
            to_scores, *terms = score_mod_backward(scores, to_modified, *indices)
            to_products = self._grouped(
                torch.zeros_like(scores) if to_scores is None else _hide(widen(to_scores), visible, 0) * self.scale
            )
            return (
                dq + self._by_head(to_products @ k),
                dk + (to_products.mT @ self._grouped(q)).sum_to_size(dk.shape),
                dv + (self._grouped(weights).mT @ self._grouped(to_y)).sum_to_size(dv.shape),
                *(
                    None if term is None else widen(term) + total
                    for term, total in zip(terms, captured or [0] * len(terms), strict=True)
                ),
            )

        expected, base, *zeros = self._run(begin)
        dq, dk, dv = [zeros[0]] * self.rows.count, [zeros[1]] * self.columns.count, [zeros[2]] * self.columns.count
        captured: list[Tensor | None] = []
        tiles = (tile for row in range(self.rows.count) for tile in self._tiles_of(row))
        first = next(tiles, Tile(0, 0, clear=False))  # one at least, which finds out what has a gradient
        for tile in itertools.chain([first], tiles):
            sums = dq[tile.row], dk[tile.column], dv[tile.column], *captured
            dq[tile.row], dk[tile.column], dv[tile.column], *captured = self._run(add_tile, tile, *sums)
        return self.rows.join(dq), self.columns.join(dk), self.columns.join(dv), *captured
