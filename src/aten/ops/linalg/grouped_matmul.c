// Products in groups whose sizes are data, as the experts of a routed model have.
//
// One dimension is ragged: `offs` cuts it into groups. A loop visits each group that is not empty, and covers it with
// tiles of a few fixed lengths. So one program serves every routing, and its work follows the groups' true sizes.
#include "aten/ops/common/tables.h"
#include "aten/ops/linalg/matmul.h"
#include "aten/program/promote.h"
#include "ir/algorithms/loop.h"

// A group takes the longest tile as often as it needs, and then the shortest one that covers the rest. Each tile reads
// the group's whole matrix, so a few tiles that are too long beat an exact fit.
static const int64_t TILES[] = {256, 192, 128, 96, 64, 32, 16, 4, 1};

typedef enum ragged_dim { ROWS, COLUMNS, INNER } ragged_dim; // ROWS and COLUMNS also name the factor that is cut

typedef struct grouped {
  ragged_dim ragged;
  int64_t length; // of the ragged dimension
  sy_precision precision;
} grouped;

// The values of one group, inside whichever loop is being built.
typedef struct group {
  sy_factor factors[2];
  sy_node *start, *count; // of the places along the ragged dimension that are still to be done
  sy_node *index;         // its place among the groups
  sy_node *result;        // of all the groups, or while `accumulates` the f32 accumulator of this one
  bool accumulates;
} group;

static sy_node *entry(sy_node *vector, sy_node *index) {
  return sy_reshape(sy_slice_at(vector, 0, index, 1), SY_NO_INTS);
}

// Which elements of a tile that begins at `first` belong to the group.
static sy_node *in_group(const group *g, const sy_node *tile, int dim, sy_node *first) {
  sy_node *places = sy_add(sy_iota(tile->func, SY_I32, SY_INTS(tile->type.dims[dim]), 0), first);
  sy_node *inside = sy_and(sy_compare(SY_GE, places, g->start), sy_compare(SY_LT, places, sy_add(g->start, g->count)));
  return sy_broadcast_along(inside, sy_dims(tile), dim);
}

// Returns the start of a tile that ends where the rest of the group ends, or 0 if the tile is too long for that.
static sy_node *tile_start(const group *g, int64_t length) {
  return sy_max(sy_plus(sy_add(g->start, g->count), (double)-length), sy_like(g->start, 0));
}

static sy_node *widen_fp8(sy_node *x) { return sy_is_fp8(x->type.dtype) ? sy_convert(x, SY_BF16) : x; }

static sy_node *multiply_tile(const grouped *job, const group *g, int64_t length) {
  sy_node *first = tile_start(g, length), *tiles[2];
  for (int side = 0; side < 2; side++) {
    sy_factor x = g->factors[side];
    if (job->ragged == INNER) { // both are masked, since zero times another group's infinity would be NaN
      sy_node *tile = widen_fp8(sy_slice_at(x.node, x.inner, first, length));
      tiles[side] = sy_select(in_group(g, tile, x.inner, first), tile, sy_like(tile, 0));
    } else {
      tiles[side] = widen_fp8(side == (int)job->ragged ? sy_slice_at(x.node, 1 - x.inner, first, length) : x.node);
    }
  }
  sy_dot_dims dims = {.lhs_contract = SY_INTS(g->factors[0].inner), .rhs_contract = SY_INTS(g->factors[1].inner)};
  return sy_dot(tiles[0], tiles[1], &dims, SY_F32, job->precision);
}

static sy_node *store_matrix(const group *g, sy_node *accumulator) {
  return sy_update_at(g->result, 0, g->index, sy_unsqueeze(sy_cast(accumulator, g->result->type.dtype), 0));
}

// Returns the result after the product of one more tile has been added.
static sy_node *add_tile(const grouped *job, const group *g, int64_t length) {
  sy_node *accumulator = multiply_tile(job, g, length), *first = tile_start(g, length);
  if (job->ragged == INNER) return g->accumulates ? sy_add(accumulator, g->result) : store_matrix(g, accumulator);
  int dim = (int)job->ragged;
  sy_node *old = sy_slice_at(g->result, dim, first, length);
  sy_node *tile = sy_select(in_group(g, old, dim, first), sy_cast(accumulator, old->type.dtype), old);
  return sy_update_at(g->result, dim, first, tile);
}

// Carries every value of a group into a loop, except its count.
static group carry_group(sy_loop *loop, group g) {
  sy_node **values[] = {&g.factors[0].node, &g.factors[1].node, &g.start, &g.index, &g.result};
  for (int i = 0; i < SY_COUNT(values); i++) *values[i] = sy_loop_carry(loop, *values[i]);
  return g;
}

// Multiplies tiles of one length until at most `left` places of the group remain.
static void multiply_tiles(const grouped *job, group *g, int64_t length, int64_t left) {
  sy_loop loop = sy_loop_count_down(sy_plus(g->count, (double)-(left + 1)), length);
  group inside = carry_group(&loop, *g);
  inside.count = sy_plus(loop.counter, (double)(left + 1));
  sy_loop_set(&loop, inside.result, add_tile(job, &inside, length));
  sy_loop_end(&loop);
  g->count = sy_plus(sy_loop_result(&loop, loop.counter), (double)(left + 1));
  g->result = sy_loop_result(&loop, inside.result);
}

// Multiplies a group that needs several tiles along INNER, and leaves any other group as it is. The accumulator is
// rounded only once.
static void accumulate_long_group(const grouped *job, group *g) {
  sy_loop once = sy_loop_begin(sy_is(g->count, SY_GT, (double)TILES[0]), 1);
  group inside = carry_group(&once, *g), partial = inside;
  sy_node *count = partial.count = sy_loop_carry(&once, g->count);
  partial.result = sy_splat(once.body, SY_F32, (sy_ints){2, g->result->type.dims + 1}, 0);
  partial.accumulates = true;
  multiply_tiles(job, &partial, TILES[0], TILES[0] / 2);
  multiply_tiles(job, &partial, TILES[0] / 4, 0);
  sy_loop_set(&once, inside.result, store_matrix(&inside, partial.result));
  sy_loop_set(&once, count, partial.count);
  sy_loop_end(&once);
  g->count = sy_loop_result(&once, count);
  g->result = sy_loop_result(&once, inside.result);
}

static sy_node *multiply_group(const grouped *job, group g) {
  if (job->ragged == INNER && job->length > TILES[0]) accumulate_long_group(job, &g);
  for (int i = 0; i < SY_COUNT(TILES); i++) {
    int64_t shorter = i + 1 < SY_COUNT(TILES) ? TILES[i + 1] : 0;
    if (shorter < job->length) multiply_tiles(job, &g, sy_min64(TILES[i], job->length), shorter);
  }
  return g.result;
}

// Returns one side's matrix for the loop's current group: all of a 2-D operand, or one matrix of a 3-D operand.
static sy_factor carry_factor(sy_loop *loop, sy_node *operand, int side) {
  int rank = operand->type.rank;
  sy_factor stored = sy_as_stored_factor(operand, rank - 1 - side);
  sy_node *whole = sy_loop_carry(loop, stored.node);
  if (rank == 2) return (sy_factor){whole, stored.inner};
  int along = sy_as_stored_factor(operand, 0).inner;
  sy_list sizes = {0};
  for (int d = 0; d < rank; d++) {
    if (d != along) sy_push(&sizes, whole->type.dims[d]);
  }
  sy_node *matrix = sy_reshape(sy_slice_at(whole, along, loop->counter, 1), SY_VIEW(sizes));
  return (sy_factor){matrix, stored.inner - (stored.inner > along)};
}

// Places that belong to no group keep the zeros of `result`.
static sy_node *multiply_groups(sy_lowering *l, const grouped *job, sy_node *const operands[2], sy_node *ends,
                                sy_node *result) {
  int64_t groups = ends->type.dims[0];
  sy_node *starts = sy_pad_along(ends, 0, 1, -1, 0);
  sy_fail_if(l, sy_or(sy_compare(SY_LT, ends, starts), sy_is(ends, SY_GT, (double)job->length)), SY_INVALID,
             "offs must not be negative, decrease, or exceed %" PRId64, job->length);
  starts = sy_clip(starts, 0, (double)job->length);
  sy_node *counts = sy_sub(sy_clip(ends, 0, (double)job->length), starts);
  // `previous` holds, for each group and for one past the last, the nearest earlier group that is not empty, or -1.
  sy_node *filled = sy_select(sy_is(counts, SY_GT, 0), sy_plus(sy_iota_like(counts, 0), 1), sy_like(counts, 0));
  sy_node *previous = sy_plus(sy_pad_along(sy_scan_by(SY_OP_MAXIMUM, filled, 0), 0, 1, 0, 0), -1);

  sy_loop loop = sy_loop_count_down(sy_reshape(sy_slice_along(previous, 0, groups, 1), SY_NO_INTS), 1);
  sy_loop_set(&loop, loop.counter, entry(sy_loop_carry(&loop, previous), loop.counter));
  group g = {.index = loop.counter};
  for (int side = 0; side < 2; side++) g.factors[side] = carry_factor(&loop, operands[side], side);
  g.start = entry(sy_loop_carry(&loop, starts), loop.counter);
  g.count = entry(sy_loop_carry(&loop, counts), loop.counter);
  g.result = sy_loop_carry(&loop, result);
  sy_loop_set(&loop, g.result, multiply_group(job, g));
  sy_loop_end(&loop);
  return sy_loop_result(&loop, g.result);
}

static void check_shapes(sy_lowering *l, sy_ints a, sy_ints b, const sy_arg *offs) {
  SY_EXPECT(l, (a.n == 2 || a.n == 3) && (b.n == 2 || b.n == 3), "expected 2-D or 3-D operands, but got %d-D and %d-D",
            a.n, b.n);
  SY_EXPECT(l, (a.n == 2 && b.n == 2) || a.v[a.n - 1] == b.v[b.n - 2],
            "contraction dimension of mat_a and mat_b must match, but got %s and %s", sy_show(a).text, sy_show(b).text);
  SY_EXPECT(l, sy_given(offs) == (a.n == 2 || b.n == 2), "offs must be given if an operand is 2-D, and only then");
  SY_EXPECT(l, !sy_given(offs) || (sy_sizes_of(offs).n == 1 && sy_dtype_of(offs) == SY_I32),
            "offs must be a 1-D tensor of int32, but got %d-D and %s", sy_sizes_of(offs).n,
            sy_dtype_name(sy_dtype_of(offs)));
  int64_t groups = (sy_given(offs) ? sy_sizes_of(offs) : a).v[0];
  SY_EXPECT(l, (a.n == 2 || a.v[0] == groups) && (b.n == 2 || b.v[0] == groups),
            "matrix batch sizes have to match, but got %s and %s for %" PRId64 " groups", sy_show(a).text,
            sy_show(b).text, groups);
}

static sy_node *grouped_product(sy_lowering *l, const sy_arg *operands, const sy_arg *offs, sy_dtype dtype,
                                sy_precision precision) {
  check_shapes(l, sy_sizes_of(&operands[0]), sy_sizes_of(&operands[1]), offs);
  sy_node *a = sy_read(l, &operands[0]), *b = sy_read(l, &operands[1]);
  if (sy_failed(l)) return a;
  if (!sy_given(offs)) {
    sy_dot_dims dims = {SY_INTS(0), SY_INTS(0), SY_INTS(2), SY_INTS(1)};
    return sy_cast(sy_dot(widen_fp8(a), widen_fp8(b), &dims, SY_F32, precision), dtype);
  }
  sy_node *ends = sy_read(l, offs);
  int64_t groups = ends->type.dims[0], rows = a->type.dims[a->type.rank - 2], columns = b->type.dims[b->type.rank - 1];
  grouped job = {INNER, sy_min64(a->type.dims[1], b->type.dims[0]), precision};
  if (b->type.rank == 3) job = (grouped){ROWS, rows, precision};
  if (a->type.rank == 3) job = (grouped){COLUMNS, columns, precision};
  if (job.length > INT32_MAX) return sy_fail(l, SY_INVALID, "offs cannot count to %" PRId64, job.length);
  sy_node *zeros =
      sy_splat(a->func, dtype, job.ragged == INNER ? SY_INTS(groups, rows, columns) : SY_INTS(rows, columns), 0);
  if (sy_failed(l) || groups == 0 || sy_type_count(&a->type) == 0 || sy_type_count(&b->type) == 0) return zeros;
  return multiply_groups(l, &job, (sy_node *[]){a, b}, ends, zeros);
}

static void lower_grouped_mm(sy_lowering *l, const sy_arg *a) {
  sy_dtype dtype = sy_dtype_of(&a[0]);
  SY_EXPECT(l, (dtype == SY_F32 || sy_is_half(dtype)) && dtype == sy_dtype_of(&a[1]),
            "expected both operands to have the same dtype, of f32, bf16 and f16, but got %s and %s",
            sy_dtype_name(dtype), sy_dtype_name(sy_dtype_of(&a[1])));
  SY_EXPECT(l, !sy_given(&a[3]), "a bias is not supported, as on other devices; add it to the result");
  dtype = sy_product_dtype(l, dtype, &a[4]);
  sy_yield(l, grouped_product(l, a, &a[2], dtype, sy_precision_for(l, dtype)));
}

// Returns the group of each index along the ragged dimension. Indices past the last group count as belonging to it.
static sy_node *group_of_each(sy_node *ends, int64_t length) {
  sy_node *borders = sy_slice_along(ends, 0, 0, ends->type.dims[0] - 1);
  sy_node *steps =
      sy_put(sy_splat_int(ends->func, SY_I32, SY_INTS(length), 0), 0, borders, sy_like(borders, 1), SY_OP_ADD);
  return sy_scan_by(SY_OP_ADD, steps, 0);
}

// Broadcasts one side's scales to the sizes of the product y. That side has a scale for each of its rows or columns,
// and a separate set for each group unless those rows or columns are the ragged dimension.
static sy_node *expand_scales(sy_lowering *l, const sy_arg *operands, int side, const sy_arg *scales,
                              const sy_arg *offs, const sy_node *y) {
  int64_t groups = sy_sizes_of(sy_given(offs) ? offs : operands).v[0], outer = y->type.dims[y->type.rank - 2 + side];
  bool flat = sy_sizes_of(&operands[side]).n == 2, ragged = flat && y->type.rank == 2;
  sy_ints wanted = flat ? SY_INTS(ragged ? outer : groups * outer) : SY_INTS(groups, outer);
  if (sy_dtype_of(scales) != SY_F32 || !sy_ints_equal(sy_sizes_of(scales), wanted)) {
    return sy_fail(l, SY_INVALID, "expected scale_%c to be f32 of shape %s, but got %s of shape %s", "ab"[side],
                   sy_show(wanted).text, sy_dtype_name(sy_dtype_of(scales)), sy_show(sy_sizes_of(scales)).text);
  }
  sy_node *x = sy_read(l, scales);
  if (ragged) return sy_broadcast_along(x, sy_dims(y), side);
  if (y->type.rank == 3) return sy_broadcast(sy_reshape(x, SY_INTS(groups, outer)), sy_dims(y), SY_INTS(0, 1 + side));
  if (groups == 0) return sy_like(y, 0);
  return sy_move_dim(sy_take(x, 0, group_of_each(sy_read(l, offs), y->type.dims[1 - side])), 1, side);
}

// `rest` is offs, and then the bias.
static void yield_scaled(sy_lowering *l, const sy_arg *operands, const sy_arg *const scales[2], const sy_arg *rest,
                         const sy_arg *out_dtype) {
  SY_EXPECT(l, sy_is_fp8(sy_dtype_of(&operands[0])) && sy_is_fp8(sy_dtype_of(&operands[1])),
            "expected both operands to be Float8");
  SY_EXPECT(l, !sy_given(&rest[1]), "a bias is not supported, as on other devices; add it to the result");
  SY_EXPECT(l, sy_dtype_or(out_dtype, SY_BF16) == SY_BF16, "out_dtype must be bf16, as on other devices");
  sy_node *y = grouped_product(l, operands, rest, SY_F32, sy_precision_for(l, SY_BF16));
  for (int side = 0; side < 2 && !sy_failed(l); side++)
    y = sy_mul(y, expand_scales(l, operands, side, scales[side], rest, y));
  sy_yield(l, sy_cast(y, SY_BF16));
}

static void lower_scaled_grouped_mm(sy_lowering *l, const sy_arg *a) {
  SY_EXPECT(l, !sy_given(&a[6]), "scale_result is not supported, as on other devices");
  yield_scaled(l, a, (const sy_arg *[]){&a[2], &a[3]}, &a[4], &a[7]);
}

static void lower_scaled_grouped_mm_v2(sy_lowering *l, const sy_arg *a) {
  SY_EXPECT(l, sy_scaling_of(l, &a[2]) == SY_ROW_WISE && sy_scaling_of(l, &a[5]) == SY_ROW_WISE,
            "the recipe must be RowWise");
  sy_check_contraction(l, &a[11]);
  yield_scaled(l, a, (const sy_arg *[]){sy_items(l, &a[2]), sy_items(l, &a[5])}, &a[8], &a[10]);
}

const sy_aten_op sy_grouped_matmul_ops[] = {
    {"_grouped_mm", "Tensor self, Tensor mat2, Tensor? offs, Tensor? bias, ScalarType? out_dtype", lower_grouped_mm,
     .contracts = true},
    {"_scaled_grouped_mm",
     "Tensor self, Tensor mat2, Tensor scale_a, Tensor scale_b, Tensor? offs, Tensor? bias, Tensor? scale_result, "
     "ScalarType? out_dtype, unused bool use_fast_accum",
     lower_scaled_grouped_mm, .contracts = true},
    {"_scaled_grouped_mm_v2",
     "Tensor self, Tensor mat2, Tensor[] scale_a, int[] recipe_a, int[] swizzle_a, Tensor[] scale_b, int[] recipe_b, "
     "int[] swizzle_b, Tensor? offs, Tensor? bias, ScalarType? out_dtype, int[] contraction_dim, "
     "unused bool use_fast_accum",
     lower_scaled_grouped_mm_v2, .contracts = true},
    {0},
};
