#include "aten/ops/indices.h"

#include "aten/nodes.h"
#include "aten/promote.h"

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
  sy_fail_if(l, sy_or(sy_is(index, SY_LT, 0), sy_compare(SY_GE, index, limit)), SY_OUT_OF_RANGE,
             "index out of range for a dimension of size %" PRId64, size);
  // Narrowing must not turn a bad index into a good one, which a scatter would then write to.
  return sy_convert(index->type.dtype == narrow ? index : sy_clip(index, -1, (double)size), narrow);
}

sy_node *sy_index_vectors(int count, sy_node **coordinates, sy_ints sizes) {
  sy_dtype dtype = SY_I32;
  for (int i = 0; i < count; i++) {
    if (coordinates[i]->type.dtype == SY_I64) dtype = SY_I64;
  }
  for (int i = 0; i < count; i++) {
    sy_node *whole = sy_expand(sy_convert(coordinates[i], dtype), sizes);
    coordinates[i] = sy_unsqueeze(whole, whole->type.rank);
  }
  return sy_concatenate(count, coordinates, sizes.n);
}
