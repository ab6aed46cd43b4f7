#include "aten/program/positions.h"

sy_node *sy_window_positions(sy_node *vectors, sy_ints indexed, sy_ints sizes, const int64_t *strides, sy_dtype dtype) {
  sy_ints batch = {(int)sy_max64(vectors->type.rank - 1, 0), vectors->type.dims};
  sy_node *sum = sy_splat_int(vectors->func, dtype, batch, 0), *inside = sy_splat_int(sum->func, SY_BOOL, batch, true);
  for (int i = 0; i < indexed.n; i++) {
    sy_node *coordinate = sy_reshape(sy_slice_along(vectors, batch.n, i, 1), batch);
    sy_node *below = sy_compare(SY_LT, coordinate, sy_like_int(coordinate, sizes.v[indexed.v[i]]));
    inside = sy_and(inside, sy_and(sy_is(coordinate, SY_GE, 0), below));
    sum = sy_add(sum, sy_mul(sy_convert(coordinate, dtype), sy_like_int(sum, strides[indexed.v[i]])));
  }
  return sy_select(inside, sum, sy_like_int(sum, -1));
}

// The dimensions of a scatter's updates.
typedef struct update_dims {
  int64_t strides[SY_MAX_RANK]; // in the operand; 0 for a dimension of the batch
  sy_list inner;                // those that make up a run, from the innermost out
  int64_t length;               // of a run
} update_dims;

static update_dims find_runs(const sy_node *scatter, const int64_t *strides) {
  const int64_t *sizes = scatter->args[2]->type.dims;
  sy_ints window = scatter->attrs[SY_SCATTER_WINDOW_DIMS];
  update_dims dims = {.length = 1};
  for (int d = 0, next = 0; d < scatter->type.rank; d++) {
    if (!sy_contains(scatter->attrs[SY_SCATTER_INSERTED_DIMS], d)) dims.strides[window.v[next++]] = strides[d];
  }
  for (int pass = 0; pass < window.n; pass++) {
    for (const int64_t *d = window.v; d < window.v + window.n; d++) {
      if (sizes[*d] == 1 || dims.strides[*d] != dims.length) continue;
      sy_push(&dims.inner, *d);
      dims.length *= sizes[*d];
    }
  }
  return dims;
}

int64_t sy_count_scatter_runs(const sy_node *scatter, const int64_t *strides) {
  if (scatter->op != SY_OP_SCATTER || scatter->nargs != 3 || sy_type_count(&scatter->args[2]->type) == 0) return 0;
  const sy_ints *attrs = scatter->attrs;
  if (!sy_ints_equal(attrs[SY_SCATTER_INSERTED_DIMS], attrs[SY_SCATTER_INDEX_MAP]) ||
      sy_attr(scatter, SY_SCATTER_INDEX_VECTOR_DIM) != scatter->args[1]->type.rank - 1) {
    return 0;
  }
  return sy_type_count(&scatter->args[2]->type) / find_runs(scatter, strides).length;
}

sy_runs sy_scatter_runs(const sy_node *scatter, const int64_t *strides, sy_node *offset) {
  sy_node *updates = scatter->args[2];
  sy_dtype dtype = offset->type.dtype;
  update_dims dims = find_runs(scatter, strides);
  sy_list order = {0}, outer = {0}, batch = {0};
  for (int d = 0; d < updates->type.rank; d++) {
    if (sy_contains(SY_VIEW(dims.inner), d)) continue;
    if (!sy_contains(scatter->attrs[SY_SCATTER_WINDOW_DIMS], d)) sy_push(&batch, outer.n);
    sy_push(&order, d);
    sy_push(&outer, updates->type.dims[d]);
  }
  sy_node *windows =
      sy_window_positions(scatter->args[1], scatter->attrs[SY_SCATTER_INDEX_MAP], sy_dims(scatter), strides, dtype);
  windows = sy_broadcast(windows, SY_VIEW(outer), SY_VIEW(batch));
  sy_node *starts = sy_add(windows, offset);
  for (int i = 0; i < outer.n; i++) {
    if (sy_contains(SY_VIEW(batch), i)) continue;
    sy_node *index = sy_iota(offset->func, dtype, SY_VIEW(outer), i);
    starts = sy_add(starts, sy_mul(index, sy_like_int(index, dims.strides[order.v[i]])));
  }
  starts = sy_flatten(sy_select(sy_is(windows, SY_GE, 0), starts, windows));
  for (int i = dims.inner.n - 1; i >= 0; i--) sy_push(&order, dims.inner.v[i]);
  return (sy_runs){starts, sy_reshape(sy_permute(updates, SY_VIEW(order)), SY_INTS(starts->type.dims[0], dims.length))};
}
