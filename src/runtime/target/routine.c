#include "runtime/target/routine.h"

#include "base/util.h"

static bool is_routine_type(const sy_target *target, sy_dtype dtype) {
  if (sy_is_complex(dtype) || (sy_is_float(dtype) && sy_dtype_bytes(dtype) == 1)) return false;
  return sy_dtype_bytes(dtype) < 8 || !target->emulates_64_bits;
}

bool sy_is_routine(const sy_target *target, const sy_func *func) {
  for (int id = 0; id < func->nnodes; id++) {
    const sy_node *node = func->nodes[id];
    if (node->op == SY_OP_CUSTOM_CALL || !is_routine_type(target, node->type.dtype)) return false;
    if (node->body && !sy_is_routine(target, node->body)) return false;
    for (int i = 0; i < node->nregions; i++) {
      if (!sy_is_routine(target, node->regions[i])) return false;
    }
  }
  return true;
}

int64_t sy_largest_value(const sy_func *func) {
  int64_t largest = 0;
  for (int id = 0; id < func->nnodes; id++) {
    const sy_node *node = func->nodes[id];
    if (node->op != SY_OP_PARAMETER) largest = sy_max64(largest, sy_type_bytes(&node->type));
    if (node->body) largest = sy_max64(largest, sy_largest_value(node->body));
    for (int i = 0; i < node->nregions; i++) largest = sy_max64(largest, sy_largest_value(node->regions[i]));
  }
  return largest;
}
