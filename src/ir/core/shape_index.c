// Shape rules of gather and scatter. Their dimension numbers mirror each other and lie in the same places.
#include "ir/core/shape.h"

// The slices are a gather's result, or a scatter's updates.
typedef struct layout {
  sy_dim_set dropped; // dimensions of the operand that the slices lack
  sy_dim_set window;  // dimensions of the slices that run over the operand
  sy_type slices;     // with the sizes of the other dimensions, which run over the indices
} layout;

static sy_error *take_sorted_dims(sy_ints dims, int rank, sy_dim_set *set, const char *what) {
  for (int i = 1; i < dims.n; i++) SY_NEED(dims.v[i - 1] <= dims.v[i], "%s must be in ascending order", what);
  return sy_take_dims(dims, rank, set, what);
}

static sy_error *check_batching(const sy_node *node, const sy_type *indices, sy_dim_set taken) {
  const sy_type *operand = &node->args[0]->type;
  sy_ints in_operand = node->attrs[SY_GATHER_OPERAND_BATCHING], in_indices = node->attrs[SY_GATHER_INDICES_BATCHING];
  SY_TRY(sy_need_length(in_indices, in_operand.n, "batching dimensions"));
  SY_TRY(sy_take_dims(in_indices, indices->rank, &taken, "batching dimensions"));
  for (int i = 0; i < in_operand.n; i++) {
    SY_NEED(operand->dims[in_operand.v[i]] == indices->dims[in_indices.v[i]], "batching dimensions differ in size");
  }
  return NULL;
}

static sy_error *check_indexing(const sy_node *node, const sy_type *indices, layout *out) {
  const sy_ints *attrs = node->attrs;
  int rank = node->args[0]->type.rank;
  int64_t vector_dim = sy_attr(node, SY_GATHER_INDEX_VECTOR_DIM);
  SY_NEED(sy_is_integer(indices->dtype), "the indices must be integers");
  SY_NEED(vector_dim >= 0 && vector_dim <= indices->rank, "index_vector_dim is out of range");
  SY_NEED(attrs[SY_GATHER_INDEX_MAP].n == (vector_dim < indices->rank ? indices->dims[vector_dim] : 1),
          "the index map must have one entry for each part of an index");

  *out = (layout){0};
  SY_TRY(take_sorted_dims(attrs[SY_GATHER_OPERAND_BATCHING], rank, &out->dropped, "batching dimensions"));
  SY_TRY(sy_take_dims(attrs[SY_GATHER_INDEX_MAP], rank, &(sy_dim_set){out->dropped}, "index map"));
  SY_TRY(take_sorted_dims(attrs[SY_GATHER_COLLAPSED_DIMS], rank, &out->dropped, "collapsed dimensions"));
  SY_TRY(check_batching(node, indices, 1U << vector_dim));

  sy_ints window = attrs[SY_GATHER_OFFSET_DIMS];
  SY_TRY(sy_need_length(window, rank - __builtin_popcount(out->dropped), "window dimensions"));
  sy_type batch = {0};
  SY_TRY(sy_append_dims(&batch, indices, 1U << vector_dim));
  out->slices.rank = batch.rank + window.n;
  SY_NEED(out->slices.rank <= SY_MAX_RANK, "the slices have more than %d dimensions", SY_MAX_RANK);
  SY_TRY(take_sorted_dims(window, out->slices.rank, &out->window, "window dimensions"));
  for (int i = 0, next = 0; i < out->slices.rank; i++) {
    if (!sy_has_dim(out->window, i)) out->slices.dims[i] = batch.dims[next++];
  }
  return NULL;
}

sy_error *sy_rule_gather(sy_draft *draft) {
  sy_node *node = &draft->node;
  const sy_type *operand = &node->args[0]->type;
  sy_ints sizes = node->attrs[SY_GATHER_SLICE_SIZES];
  layout shape;
  SY_TRY(check_indexing(node, &node->args[1]->type, &shape));
  SY_TRY(sy_need_length(sizes, operand->rank, "slice sizes"));
  const int64_t *window = node->attrs[SY_GATHER_OFFSET_DIMS].v;
  for (int i = 0; i < sizes.n; i++) {
    bool dropped = sy_has_dim(shape.dropped, i);
    SY_NEED(sizes.v[i] >= 0 && sizes.v[i] <= sy_min64(operand->dims[i], dropped ? 1 : INT64_MAX),
            "slice size %" PRId64 " does not suit dimension %d", sizes.v[i], i);
    if (!dropped) shape.slices.dims[*window++] = sizes.v[i];
  }
  node->type = shape.slices;
  node->type.dtype = operand->dtype;
  SY_TRY(sy_type_check(&node->type));
  SY_NEED(sy_product(sizes.n, sizes.v) || !sy_type_count(&node->type), "cannot take elements from empty slices");
  return NULL;
}

sy_error *sy_rule_scatter(sy_draft *draft) {
  sy_node *node = &draft->node;
  int count = node->nargs / 2;
  SY_NEED(count && node->nargs % 2, "the operands must be inputs, indices and as many updates as inputs");
  SY_TRY(sy_need_combiner(node, count));
  layout shape;
  SY_TRY(check_indexing(node, &node->args[count]->type, &shape));
  sy_node *const *updates = node->args + count + 1;
  SY_NEED(updates[0]->type.rank == shape.slices.rank, "the updates must have rank %d", shape.slices.rank);
  const int64_t *window = node->attrs[SY_SCATTER_WINDOW_DIMS].v;
  for (int i = 0; i < node->type.rank; i++) {
    if (sy_has_dim(shape.dropped, i)) continue;
    int64_t dim = *window++, size = updates[0]->type.dims[dim];
    SY_NEED(size <= node->type.dims[i], "a window of %" PRId64 " does not fit in dimension %d", size, i);
    shape.slices.dims[dim] = size;
  }
  for (int i = 0; i < count; i++) {
    shape.slices.dtype = node->args[i]->type.dtype;
    SY_NEED(sy_type_equal(&updates[i]->type, &shape.slices), "update %d does not match its input and the indices", i);
  }
  return NULL;
}
