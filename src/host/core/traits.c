#include "host/core/traits.h"

#include "ir/core/composites.h"

sy_type sy_type_of(sy_dtype dtype, sy_ints dims) {
  sy_type type = {.dtype = dtype, .rank = dims.n};
  for (int d = 0; d < dims.n; d++) type.dims[d] = dims.v[d];
  return type;
}

sy_special sy_special_of(const sy_node *node) {
  if (!strcmp(node->name, SY_COMPOSITE_ERF)) return SY_SPECIAL_ERF;
  if (!strcmp(node->name, SY_COMPOSITE_ERFC)) return SY_SPECIAL_ERFC;
  if (!strcmp(node->name, SY_COMPOSITE_THREEFRY))
    return sy_node_setting(node, "word", 0) == 0 ? SY_SPECIAL_THREEFRY_FIRST : SY_SPECIAL_THREEFRY_SECOND;
  if (strcmp(node->name, SY_COMPOSITE_GELU) != 0) return SY_SPECIAL_COUNT;
  if (sy_node_setting(node, "tanh", 0) == 0) return SY_SPECIAL_GELU;
  return sy_node_setting(node, "linear", 0) == 0 ? SY_SPECIAL_GELU_TANH : SY_SPECIAL_GELU_CUBIC;
}

bool sy_is_pointwise(const sy_node *node) {
  if (node->op == SY_OP_BITCAST) return sy_dtype_bytes(node->type.dtype) == sy_dtype_bytes(node->args[0]->type.dtype);
  if (node->op != SY_OP_COMPOSITE) return sy_ops[node->op].traits & SY_POINTWISE;
  if (sy_special_of(node) == SY_SPECIAL_COUNT || node->nresults != 1) return false;
  for (int i = 0; i < node->nargs; i++) {
    if (!sy_type_equal(&node->type, &node->args[i]->type)) return false;
  }
  if (!strcmp(node->name, SY_COMPOSITE_THREEFRY)) return node->nargs == 3 && node->type.dtype == SY_U32;
  return node->nargs == 1 && sy_is_kernel_dtype(node->type.dtype);
}

sy_op sy_operator_of(const sy_node *reduction) {
  const sy_node *result = reduction->body->results[0];
  if (reduction->nresults != 1 || !(sy_ops[result->op].traits & SY_COMMUTES) || result->args[0] == result->args[1] ||
      result->args[0]->op != SY_OP_PARAMETER || result->args[1]->op != SY_OP_PARAMETER) {
    return SY_OP_COUNT;
  }
  return result->op;
}
