#include "aten/ops/common/indices.h"

#include "aten/ops/common/search.h"
#include "aten/program/promote.h"
#include "ir/algorithms/nodes.h"

sy_node *sy_read_indices(sy_lowering *l, const sy_arg *arg, int64_t size, bool wrap) {
  sy_dtype dtype = sy_dtype_of(arg), narrow = sy_index_dtype(size);
  sy_ints sizes = sy_sizes_of(arg);
  if (sy_product(sizes.n, sizes.v) == 0) return sy_splat_int(sy_main(l), narrow, sizes, 0);
  if (dtype != SY_I64 && dtype != SY_I32) {
    return sy_fail(l, SY_INVALID, "expected indices of type Long or Int, but got %s", sy_dtype_name(dtype));
  }
  if (size == 0) return sy_fail(l, SY_OUT_OF_RANGE, "index is out of bounds for dimension with size 0");
  sy_node *index = sy_read_as(l, arg, narrow == SY_I64 ? SY_I64 : dtype), *limit = sy_like_int(index, size);
  if (wrap) index = sy_select(sy_is(index, SY_LT, 0), sy_add(index, limit), index);
  // Narrowing must not turn a bad index into a good one, which would escape the check.
  index = sy_convert(index->type.dtype == narrow ? index : sy_clip(index, -1, (double)size), narrow);
  // An index is out of range if it is negative, or if its distance from the last place is.
  sy_node *signs = sy_or(index, sy_sub(sy_like_int(index, size - 1), index));
  sy_fail_if(l, sy_is(sy_reduce_all(SY_OP_MINIMUM, signs), SY_LT, 0), SY_OUT_OF_RANGE,
             "index out of range for a dimension of size %" PRId64, size);
  return index;
}

sy_node *sy_read_source(sy_lowering *l, const sy_arg *source, sy_dtype dtype) {
  if (source->kind != SY_ARG_TENSOR || source->tensor.dtype == dtype) return sy_read_as(l, source, dtype);
  return sy_fail(l, SY_INVALID, "expected the source to have dtype %s, but got %s", sy_dtype_name(dtype),
                 sy_dtype_name(source->tensor.dtype));
}

static sy_node *as_counts(sy_node *mask) {
  return sy_convert(sy_flatten(mask), sy_index_dtype(sy_type_count(&mask->type) + 1));
}

sy_node *sy_count_true(sy_node *mask) { return sy_flatten(sy_reduce_all(SY_OP_ADD, as_counts(mask))); }

sy_node *sy_true_before(sy_node *mask) { return sy_sub(sy_scan_by(SY_OP_ADD, as_counts(mask), 0), as_counts(mask)); }

enum { BLOCK = 256, FEWEST_BLOCKS = 256 };

// Finds a few true elements among many. It counts them block by block, finds each one's block by bisection, and looks
// only into those blocks. The elements after the last whole block form one more block.
static sy_node *sparse_true_places(sy_node *mask, int64_t count) {
  int64_t length = sy_type_count(&mask->type), blocks = length / BLOCK;
  sy_dtype dtype = sy_index_dtype(length + BLOCK);
  sy_node *whole = sy_reshape(sy_slice_along(sy_flatten(mask), 0, 0, blocks * BLOCK), SY_INTS(1, blocks, BLOCK));
  sy_node *ends = sy_scan_by(SY_OP_ADD, sy_reduce_by(SY_OP_ADD, sy_convert(whole, dtype), SY_INTS(2)), 1);
  sy_node *rank = sy_iota(mask->func, dtype, SY_INTS(1, count), 1),
          *block = sy_convert(sy_bisect(ends, rank, true), dtype);
  rank = sy_select(sy_is(block, SY_EQ, 0), rank, sy_sub(rank, sy_take_along(ends, 1, sy_plus(block, -1))));
  sy_ints sizes = SY_INTS(count, BLOCK);
  sy_node *first = sy_flatten(sy_times(block, BLOCK));
  sy_node *inside =
      sy_take(sy_flatten(mask), 0, sy_add(sy_broadcast_along(first, sizes, 0), sy_iota(mask->func, dtype, sizes, 1)));
  sy_node *passed = sy_compare(SY_LE, sy_scan_by(SY_OP_ADD, sy_convert(inside, dtype), 1),
                               sy_broadcast_along(sy_flatten(rank), sizes, 0));
  return sy_add(first, sy_reduce_by(SY_OP_ADD, sy_convert(passed, dtype), SY_INTS(1)));
}

sy_node *sy_true_indices(sy_node *mask, int64_t count) {
  if (sy_type_count(&mask->type) / BLOCK >= sy_max64(count, FEWEST_BLOCKS)) return sparse_true_places(mask, count);
  sy_node *rank = sy_true_before(mask), *slots = sy_select(sy_flatten(mask), rank, sy_like_int(rank, count));
  sy_node *places = sy_iota(mask->func, rank->type.dtype, sy_dims(rank), 0);
  return sy_put(sy_splat_int(mask->func, rank->type.dtype, SY_INTS(count), 0), 0, slots, places, SY_OP_PARAMETER);
}
