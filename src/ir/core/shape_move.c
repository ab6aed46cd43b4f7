// Shape rules of the ops that rearrange elements.
#include <stdlib.h>

#include "ir/core/shape.h"

sy_error *sy_rule_broadcast(sy_draft *draft) {
  const sy_node *node = &draft->node;
  const sy_type *from = &node->args[0]->type;
  sy_ints dims = node->attrs[SY_DIMS];
  SY_TRY(sy_need_length(dims, from->rank, "dimensions"));
  SY_TRY(sy_take_dims(dims, node->type.rank, &(sy_dim_set){0}, "dimensions"));
  for (int i = 0; i < dims.n; i++) {
    int64_t size = node->type.dims[dims.v[i]];
    SY_NEED(from->dims[i] == 1 || from->dims[i] == size, "size %" PRId64 " cannot become %" PRId64, from->dims[i],
            size);
  }
  return NULL;
}

sy_error *sy_rule_reshape(sy_draft *draft) {
  int64_t before = sy_type_count(&draft->node.args[0]->type), after = sy_type_count(&draft->node.type);
  SY_NEED(before == after, "%" PRId64 " elements cannot become %" PRId64, before, after);
  return NULL;
}

sy_error *sy_rule_transpose(sy_draft *draft) {
  sy_node *node = &draft->node;
  sy_ints permutation = node->attrs[SY_DIMS];
  SY_TRY(sy_need_length(permutation, node->type.rank, "permutation"));
  SY_TRY(sy_take_dims(permutation, node->type.rank, &(sy_dim_set){0}, "permutation"));
  for (int i = 0; i < permutation.n; i++) node->type.dims[i] = node->args[0]->type.dims[permutation.v[i]];
  return NULL;
}

// Where a slice takes at most one element, its stride becomes 1 and its limit is adjusted. So no stride is longer
// than its dimension.
sy_error *sy_rule_slice(sy_draft *draft) {
  sy_node *node = &draft->node;
  sy_ints *start = &node->attrs[SY_SLICE_START], *limit = &node->attrs[SY_SLICE_LIMIT];
  sy_ints *strides = &node->attrs[SY_SLICE_STRIDES];
  SY_TRY(sy_need_length(*start, node->type.rank, "start"));
  SY_TRY(sy_need_length(*limit, node->type.rank, "limit"));
  SY_TRY(sy_fill_list(strides, node->type.rank, 1, "strides"));
  for (int i = 0; i < node->type.rank; i++) {
    SY_NEED(start->v[i] >= 0 && start->v[i] <= limit->v[i] && limit->v[i] <= node->type.dims[i],
            "%" PRId64 " to %" PRId64 " does not lie within dimension %d", start->v[i], limit->v[i], i);
    SY_NEED(strides->v[i] > 0, "strides must be positive");
    node->type.dims[i] = sy_ceil_div(limit->v[i] - start->v[i], strides->v[i]);
    bool steps = node->type.dims[i] > 1;
    draft->scratch[i] = steps ? strides->v[i] : 1;
    draft->scratch[SY_MAX_RANK + i] = steps ? limit->v[i] : start->v[i] + node->type.dims[i];
  }
  strides->v = draft->scratch;
  limit->v = draft->scratch + SY_MAX_RANK;
  return NULL;
}

sy_error *sy_rule_reverse(sy_draft *draft) {
  return sy_take_dims(draft->node.attrs[SY_DIMS], draft->node.type.rank, &(sy_dim_set){0}, "dimensions");
}

// Interior padding becomes 0 in a dimension of fewer than two elements.
sy_error *sy_rule_pad(sy_draft *draft) {
  sy_node *node = &draft->node;
  SY_NEED(sy_is_scalar(node->args[1], node->type.dtype), "the padding value must be a scalar of the operand's type");
  for (int place = SY_PAD_LOW; place <= SY_PAD_INTERIOR; place++) {
    SY_TRY(sy_fill_list(&node->attrs[place], node->type.rank, 0, "padding"));
  }
  sy_type reach = node->type; // before negative padding cuts it down
  for (int i = 0; i < node->type.rank; i++) {
    int64_t low = node->attrs[SY_PAD_LOW].v[i], high = node->attrs[SY_PAD_HIGH].v[i];
    int64_t interior = node->attrs[SY_PAD_INTERIOR].v[i], size = node->type.dims[i];
    SY_NEED(interior >= 0, "interior padding must not be negative");
    draft->scratch[i] = size > 1 ? interior : 0;
    size = sy_dilated(size, interior + 1);
    node->type.dims[i] = low + size + high;
    reach.dims[i] = llabs(low) + size + llabs(high);
  }
  node->attrs[SY_PAD_INTERIOR].v = draft->scratch;
  return sy_type_check(&reach);
}

sy_error *sy_rule_concatenate(sy_draft *draft) {
  sy_node *node = &draft->node;
  int64_t dim = sy_attr(node, SY_DIM);
  SY_TRY(sy_need_dim(dim, node->type.rank));
  for (int i = 1; i < node->nargs; i++) {
    sy_type part = node->args[i]->type;
    int64_t size = part.dims[dim];
    part.dims[dim] = node->type.dims[dim];
    SY_NEED(sy_type_equal(&part, &node->type), "operand %d differs in more than dimension %" PRId64, i, dim);
    node->type.dims[dim] += size;
    SY_TRY(sy_type_check(&node->type));
  }
  return NULL;
}

// The window of a dynamic slice or update, whose starts are the operands from `first` on.
static sy_error *check_dynamic_window(const sy_node *node, int first, sy_ints sizes) {
  const sy_type *whole = &node->args[0]->type;
  SY_NEED(node->nargs == first + whole->rank, "there must be one start for each dimension");
  SY_TRY(sy_need_length(sizes, whole->rank, "sizes"));
  for (int i = 0; i < whole->rank; i++) {
    sy_dtype dtype = node->args[first]->type.dtype;
    SY_NEED(sy_is_integer(dtype) && sy_is_scalar(node->args[first + i], dtype),
            "the starts must be integer scalars of one type");
    SY_NEED(sizes.v[i] >= 0 && sizes.v[i] <= whole->dims[i], "size %" PRId64 " does not fit in dimension %d",
            sizes.v[i], i);
  }
  return NULL;
}

sy_error *sy_rule_dynamic_slice(sy_draft *draft) {
  sy_node *node = &draft->node;
  sy_ints sizes = node->attrs[SY_SLICE_SIZES];
  SY_TRY(check_dynamic_window(node, 1, sizes));
  for (int i = 0; i < sizes.n; i++) node->type.dims[i] = sizes.v[i];
  return NULL;
}

sy_error *sy_rule_dynamic_update(sy_draft *draft) {
  const sy_node *node = &draft->node;
  SY_NEED(node->nargs >= 2 && node->args[1]->type.dtype == node->type.dtype,
          "the update must have the operand's element type");
  return check_dynamic_window(node, 2, sy_dims(node->args[1]));
}
