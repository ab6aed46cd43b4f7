#include "runtime/target/cuda.h"

#include "ir/core/build.h"
#include "ir/core/copy.h"

static sy_node *rewrite_node(sy_node_copy *copy) {
  const sy_node *node = copy->original;
  if (node->op != SY_OP_CONVOLUTION) return NULL;
  sy_dtype operands = node->args[0]->type.dtype;
  if (operands != SY_BF16 && operands != SY_F16) return NULL;
  copy->key.type.dtype = operands;
  return sy_convert(sy_intern(copy->into, &copy->key), node->type.dtype);
}

void sy_rewrite_for_cuda(const sy_func *func, sy_func *into) {
  sy_func_copy(func, into, &(sy_rewrite){.node = rewrite_node, .nested = true}, NULL);
}
