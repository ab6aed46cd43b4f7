// Products with 4-bit weights. They are packed as CUDA packs them, so that a checkpoint made there means the same here.
//
// An int32 word holds eight values of one row, from a run of 32 columns that it shares with three other lanes. Its
// nibble 4 * parity + i is column 8 * i + 2 * lane + parity of the run. The words lie as
// [tiles of 8 rows, tiles of a few runs, row in the tile, lane, run in the tile], with the row and lane merged.
#include "aten/ops/common/tables.h"
#include "aten/program/promote.h"
#include "ir/algorithms/loop.h"

enum { TILE_ROWS = 8, LANES = 4, NIBBLES = 8, RUN = LANES * NIBBLES };
enum { BLOCK_TILES = 32 }; // the weight is widened so many tiles of rows at a time

static sy_node *low_nibble(sy_node *x) { return sy_and(x, sy_like_int(x, 15)); }

// Each byte of the input has an even column in its high half, and the next in its low half.
static void lower_pack(sy_lowering *l, const sy_arg *a) {
  sy_ints sizes = sy_sizes_of(&a[0]);
  int64_t runs = a[1].integer / 2;
  SY_EXPECT(l, sizes.n == 2 && sy_dtype_of(&a[0]) == SY_U8, "expected a 2-D tensor of uint8, but got %d-D and %s",
            sizes.n, sy_dtype_name(sy_dtype_of(&a[0])));
  SY_EXPECT(l, a[1].integer == 2 || a[1].integer == 4 || a[1].integer == 8,
            "innerKTiles must be 2, 4 or 8, but got %" PRId64, a[1].integer);
  SY_EXPECT(l, 2 * sizes.v[1] % (runs * RUN) == 0, "a row's %" PRId64 " values must be a multiple of 16 * innerKTiles",
            2 * sizes.v[1]);
  int64_t down = sy_ceil_div(sizes.v[0], TILE_ROWS), across = 2 * sizes.v[1] / (runs * RUN);
  sy_node *bytes = sy_pad_along(sy_read_as(l, &a[0], SY_U32), 0, 0, down * TILE_ROWS - sizes.v[0], 0);
  bytes = sy_reshape(bytes, SY_INTS(down, TILE_ROWS, across, runs, NIBBLES / 2, LANES));
  sy_node *even = sy_binary(SY_OP_SHIFT_RIGHT_LOGICAL, bytes, sy_like_int(bytes, 4));
  sy_node *both = sy_or(even, sy_binary(SY_OP_SHIFT_LEFT, low_nibble(bytes), sy_like_int(bytes, 16)));
  sy_node *shifts = sy_times(sy_iota(both->func, SY_U32, sy_dims(both), 4), 4);
  sy_node *words =
      sy_permute(sy_reduce_by(SY_OP_OR, sy_binary(SY_OP_SHIFT_LEFT, both, shifts), SY_INTS(4)), SY_INTS(0, 2, 1, 4, 3));
  sy_yield(l, sy_bitcast(sy_reshape(words, SY_INTS(down, across, (int64_t)TILE_ROWS * LANES, runs)), SY_I32));
}

// Returns the weight's rows in f32, with their columns in the order [nibble, run, lane], in which the words unpack
// fastest. `scales` is [groups, rows, 2], and holds a scale and the value of the code 8.
static sy_node *widen(sy_node *words, sy_node *scales) {
  const int64_t *tiles = words->type.dims, rows = tiles[0] * TILE_ROWS, count = tiles[1] * tiles[3] * LANES;
  words =
      sy_permute(sy_reshape(words, SY_INTS(tiles[0], tiles[1], TILE_ROWS, LANES, tiles[3])), SY_INTS(0, 2, 1, 4, 3));
  sy_ints sizes = SY_INTS(rows, NIBBLES, count);
  words = sy_broadcast(sy_reshape(words, SY_INTS(rows, count)), sizes, SY_INTS(0, 2));
  sy_node *shifts = sy_broadcast_along(sy_times(sy_iota(words->func, SY_I32, SY_INTS(NIBBLES), 0), 4), sizes, 1);
  sy_node *codes = sy_convert(low_nibble(sy_binary(SY_OP_SHIFT_RIGHT_LOGICAL, words, shifts)), SY_F32), *terms[2];
  for (int i = 0; i < 2; i++) {
    int64_t groups = scales->type.dims[0];
    sy_node *term =
        sy_permute(sy_reshape(sy_widen(sy_slice_along(scales, 2, i, 1)), SY_INTS(groups, rows)), SY_INTS(1, 0));
    terms[i] = sy_broadcast(sy_repeat_each(term, 1, count / groups), sizes, SY_INTS(0, 2));
  }
  return sy_reshape(sy_add(sy_mul(sy_plus(codes, -8), terms[0]), terms[1]), SY_INTS(rows, NIBBLES * count));
}

static void check_product(sy_lowering *l, const sy_arg *a) {
  sy_dtype dtype = sy_dtype_of(&a[0]);
  sy_ints x = sy_sizes_of(&a[0]), words = sy_sizes_of(&a[1]);
  int64_t group = a[2].integer;
  SY_EXPECT(l, x.n == 2 && (dtype == SY_F32 || sy_is_half(dtype)),
            "expected a 2-D input of f32, bf16 or f16, but got %d-D and %s", x.n, sy_dtype_name(dtype));
  SY_EXPECT(l,
            sy_dtype_of(&a[1]) == SY_I32 && words.n == 4 && words.v[0] <= INT32_MAX / TILE_ROWS &&
                words.v[2] == (int64_t)TILE_ROWS * LANES && words.v[1] * words.v[3] * RUN == x.v[1],
            "expected the weight that _convert_weight_to_int4pack makes of %" PRId64 " columns, but got %s of shape %s",
            x.v[1], sy_dtype_name(sy_dtype_of(&a[1])), sy_show(words).text);
  SY_EXPECT(l, group > 0 && group % RUN == 0 && x.v[1] % group == 0,
            "qGroupSize must be a multiple of 32 that divides %" PRId64 ", but got %" PRId64, x.v[1], group);
  sy_ints scales = SY_INTS(x.v[1] / group, words.v[0] * TILE_ROWS, 2);
  SY_EXPECT(l, sy_dtype_of(&a[3]) == dtype && sy_ints_equal(sy_sizes_of(&a[3]), scales),
            "expected qScaleAndZeros to be %s of shape %s, but got %s of shape %s", sy_dtype_name(dtype),
            sy_show(scales).text, sy_dtype_name(sy_dtype_of(&a[3])), sy_show(sy_sizes_of(&a[3])).text);
}

static void lower_product(sy_lowering *l, const sy_arg *a) {
  check_product(l, a);
  if (sy_failed(l)) return;
  sy_node *x = sy_read(l, &a[0]), *words = sy_read(l, &a[1]), *scales = sy_read(l, &a[3]);
  sy_dtype dtype = x->type.dtype;
  int64_t rows = x->type.dims[0], inner = x->type.dims[1], tiles = sy_sizes_of(&a[1]).v[0];
  if (sy_failed(l) || rows * inner == 0 || tiles == 0) {
    sy_yield(l, sy_splat(x->func, dtype, SY_INTS(rows, tiles * TILE_ROWS), 0));
    return;
  }
  x = sy_permute(sy_reshape(x, SY_INTS(rows, inner / RUN, NIBBLES / 2, LANES, 2)), SY_INTS(0, 4, 2, 1, 3));
  sy_blocks blocks = sy_blocks_begin(x->func, tiles * TILE_ROWS, sy_min64(tiles, BLOCK_TILES) * TILE_ROWS);
  words = sy_slice_at(sy_loop_carry(&blocks.loop, words), 0, sy_over(blocks.start, TILE_ROWS), blocks.rows / TILE_ROWS);
  sy_node *weight = sy_cast(widen(words, sy_blocks_take(&blocks, scales, 1)), dtype);
  sy_dot_dims dims = {.lhs_contract = SY_INTS(1), .rhs_contract = SY_INTS(1)};
  x = sy_loop_carry(&blocks.loop, sy_reshape(x, SY_INTS(rows, inner)));
  sy_node *y = sy_blocks_put(&blocks, sy_cast(sy_dot(x, weight, &dims, SY_F32, sy_precision_for(l, dtype)), dtype), 1);
  sy_loop_end(&blocks.loop);
  sy_yield(l, sy_loop_result(&blocks.loop, y));
}

const sy_aten_op sy_int4_matmul_ops[] = {
    {"_convert_weight_to_int4pack", "Tensor self, int innerKTiles", .lower = lower_pack},
    {"_weight_int4pack_mm", "Tensor self, Tensor mat2, int qGroupSize, Tensor qScaleAndZeros", lower_product,
     .contracts = true},
    {0},
};
