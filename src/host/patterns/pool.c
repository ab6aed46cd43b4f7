// The rule for the gradient of a sum or average pooling whose windows do not overlap. JAX writes it as sums over
// windows of an array that is padded with interior zeros. Each window meets one element, so the whole is a broadcast.
#include "host/patterns/rules.h"

static bool is_zero(const sy_node *node) { return sy_subterm_number((sy_subterm){.node = node}) == 0; }

sy_node *sy_find_unpooling(sy_rewriter *r) {
  const sy_node *node = r->root, *pad = node->args[0];
  if (sy_operator_of(node) != SY_OP_ADD || !is_zero(node->args[1])) return NULL;
  if (pad->op != SY_OP_PAD || !is_zero(pad->args[1]) || sy_type_count(&pad->args[0]->type) == 0) return NULL;
  const sy_type *from = &pad->args[0]->type;
  sy_type expanded = {0}, repeated = *from;
  int64_t places[SY_MAX_RANK], low[SY_MAX_RANK], high[SY_MAX_RANK];
  for (int64_t d = 0; d < from->rank; d++) {
    const int64_t size = node->attrs[SY_WINDOW_SIZES].v[d];
    if (node->attrs[SY_WINDOW_STRIDES].v[d] != 1 || node->attrs[SY_WINDOW_BASE_DILATIONS].v[d] != 1 ||
        node->attrs[SY_WINDOW_DILATIONS].v[d] != 1 || pad->attrs[SY_PAD_INTERIOR].v[d] != size - 1 ||
        pad->attrs[SY_PAD_LOW].v[d] < 0 || pad->attrs[SY_PAD_HIGH].v[d] < 0 || expanded.rank + 2 > SY_MAX_RANK ||
        node->attrs[SY_WINDOW_PADDING].v[2 * d] || node->attrs[SY_WINDOW_PADDING].v[2 * d + 1] ||
        size > node->type.dims[d]) {
      return NULL;
    }
    places[d] = expanded.rank;
    expanded.dims[expanded.rank++] = from->dims[d];
    if (size > 1) expanded.dims[expanded.rank++] = size;
    repeated.dims[d] *= size;
    low[d] = pad->attrs[SY_PAD_LOW].v[d] - (size - 1);
    high[d] = pad->attrs[SY_PAD_HIGH].v[d] - (size - 1);
  }
  sy_node *x = sy_copy_of(r, pad->args[0]), *zero = sy_copy_of(r, pad->args[1]);
  x = sy_add(x, zero); // as the sum does, this turns -0 into 0
  x = sy_reshape(sy_broadcast(x, sy_type_dims(&expanded), (sy_ints){from->rank, places}), sy_type_dims(&repeated));
  return sy_convert(sy_pad(x, zero, (sy_ints){from->rank, low}, (sy_ints){from->rank, high}, SY_NO_INTS),
                    node->type.dtype);
}
