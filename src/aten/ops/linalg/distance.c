// Ops on the norms of rows: cdist, pdist and embedding_renorm.
#include "aten/ops/linalg/distance.h"

#include "aten/ops/common/indices.h"
#include "aten/ops/common/tables.h"
#include "aten/ops/reductions/reduction.h"
#include "aten/program/promote.h"
#include "base/util.h"
#include "ir/algorithms/loop.h"
#include "ir/algorithms/matrices.h"

enum { DIFFERENCES_PER_BLOCK = 1 << 21 };

sy_node *sy_over_pairs(sy_pair_formula *formula, int count, sy_node **args, double order) {
  sy_ints batch = sy_batch(args[0]);
  int64_t length = sy_row_count(args[1]),
          per_row = sy_product(batch.n, batch.v) * sy_row_count(args[0]) * sy_column_count(args[0]);
  int64_t rows = sy_max64(DIFFERENCES_PER_BLOCK / sy_max64(per_row, 1), 1);
  if (length <= rows || length > INT32_MAX) return formula(args, order);
  sy_blocks blocks = sy_blocks_begin(args[0]->func, length, sy_ceil_div(length, sy_ceil_div(length, rows)));
  args[0] = sy_loop_carry(&blocks.loop, args[0]);
  for (int i = 1; i < count; i++) args[i] = sy_blocks_take(&blocks, args[i], sy_batch(args[i]).n);
  sy_node *part = formula(args, order), *whole = sy_blocks_put(&blocks, part, sy_batch(part).n);
  sy_loop_end(&blocks.loop);
  return sy_loop_result(&blocks.loop, whole);
}

// Returns the distances between two sets of points that have the same batch.
static sy_node *norms_of_differences(sy_node *const *args, double order) {
  int rows = sy_batch(args[0]).n;
  sy_list sizes = sy_batch_of(args[0], SY_INTS(sy_row_count(args[1]), sy_row_count(args[0]), sy_column_count(args[0])));
  sy_node *y = sy_expand(sy_unsqueeze(args[0], rows), SY_VIEW(sizes));
  return sy_vector_norm(sy_sub(sy_expand(sy_unsqueeze(args[1], rows + 1), SY_VIEW(sizes)), y), order,
                        SY_INTS(rows + 2));
}

static sy_node *distances(sy_lowering *l, const sy_arg *first, const sy_arg *second, double order) {
  sy_node *x = sy_read_wide(l, first), *y = sy_read_wide(l, second);
  if (!sy_is_float(x->type.dtype) || sy_dtype_of(first) != sy_dtype_of(second)) {
    return sy_fail(l, SY_INVALID, "distances are only supported between tensors of one floating-point dtype");
  }
  if (x->type.rank < 2 || y->type.rank < 2 || x->type.dims[x->type.rank - 1] != y->type.dims[y->type.rank - 1]) {
    return sy_fail(l, SY_INVALID, "expected matrices with the same number of columns, but got %s and %s",
                   sy_show(sy_dims(x)).text, sy_show(sy_dims(y)).text);
  }
  if (!(order >= 0)) return sy_fail(l, SY_INVALID, "only non-negative p values are supported");
  sy_list batch = sy_broadcast_sizes(l, sy_batch(x), sy_batch(y));
  sy_node *both[] = {y, x};
  for (int i = 0; i < 2; i++) {
    sy_list sizes = batch;
    sy_extend(&sizes, 2, (int64_t[]){sy_row_count(both[i]), sy_column_count(both[i])});
    both[i] = sy_expand(both[i], SY_VIEW(sizes));
  }
  if (sy_failed(l)) return x;
  sy_node *norms = sy_over_pairs(norms_of_differences, 2, both, order);
  return sy_convert(sy_column_count(x) ? norms : sy_like(norms, 0), sy_dtype_of(first));
}

static void lower_cdist(sy_lowering *l, const sy_arg *a) {
  sy_yield(l, distances(l, &a[0], &a[1], sy_fixed_or(&a[2], 2)));
}

static void lower_pdist(sy_lowering *l, const sy_arg *a) {
  SY_EXPECT(l, sy_sizes_of(&a[0]).n == 2, "pdist only supports 2D tensors");
  sy_node *all = distances(l, &a[0], &a[0], sy_fixed_or(&a[1], 2));
  int64_t rows = all->type.dims[0];
  // The pairs are those above the diagonal. At the start of row i, their place in the matrix skips i + 1 entries.
  sy_dtype dtype = sy_index_dtype(2 * rows * rows);
  sy_node *row = sy_iota(sy_main(l), dtype, SY_INTS(rows), 0);
  sy_node *starts = sy_over(sy_mul(row, sy_sub(sy_like_int(row, 2 * rows - 1), row)), 2);
  sy_node *steps = sy_splat_int(sy_main(l), dtype, SY_INTS(rows * (rows - 1) / 2), 1);
  steps = sy_put(steps, 0, starts, sy_plus(row, 1), SY_OP_ADD);
  sy_yield(l, sy_take(sy_flatten(all), 0, sy_plus(sy_scan_by(SY_OP_ADD, steps, 0), -1)));
}

static void lower_embedding_renorm(sy_lowering *l, const sy_arg *a) {
  sy_node *table = sy_read(l, &a[0]);
  sy_dtype dtype = table->type.dtype;
  SY_EXPECT(l, table->type.rank == 2 && sy_is_float(dtype), "the weight must be a matrix of floats");
  sy_node *index = sy_flatten(sy_read_indices(l, &a[1], table->type.dims[0], true));
  sy_node *rows = sy_convert(sy_take(table, 0, index), sy_compute_dtype(dtype));
  sy_node *norms = sy_vector_norm(rows, sy_fixed_or(&a[3], 2), SY_INTS(1)),
          *bound = sy_like(norms, sy_fixed_or(&a[2], 0));
  sy_node *scales = sy_select(sy_compare(SY_GT, norms, bound), sy_div(bound, sy_plus(norms, 1e-7)), sy_like(norms, 1));
  rows = sy_convert(sy_mul(rows, sy_broadcast_along(scales, sy_dims(rows), 0)), dtype);
  sy_yield(l, sy_put(table, 0, index, rows, SY_OP_PARAMETER));
}

const sy_aten_op sy_distance_ops[] = {
    {"_cdist_forward", "Tensor x1, Tensor x2, float p, int? compute_mode", .lower = lower_cdist},
    {"_pdist_forward", "Tensor self, float p", .lower = lower_pdist},
    {"embedding_renorm_", "Tensor! self, Tensor indices, float max_norm, float norm_type",
     .lower = lower_embedding_renorm},
    {0},
};
