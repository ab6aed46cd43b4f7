#include "host/patterns/patterns.h"

#include "host/patterns/rules.h"
#include "ir/core/composites.h"

static sy_node *replacement(sy_rewriter *r) {
  const sy_type *type = &r->root->type;
  // An operand has at most two axes more than the root.
  if (!sy_is_kernel_dtype(type->dtype) || type->rank > SY_MAX_RANK - 2 || sy_type_count(type) == 0) return NULL;
  memcpy(r->sizes, type->dims, sizeof type->dims);
  static const struct {
    sy_op root;
    sy_node *(*find)(sy_rewriter *r);
  } rules[] = {{SY_OP_DOT, sy_find_attention},          {SY_OP_DIVIDE, sy_find_softmax}, {SY_OP_DIVIDE, sy_find_norm},
               {SY_OP_MULTIPLY, sy_find_norm},          {SY_OP_ADD, sy_find_norm},       {SY_OP_MULTIPLY, sy_find_gelu},
               {SY_OP_REDUCE_WINDOW, sy_find_unpooling}};
  sy_node *found = NULL;
  for (int i = 0; i < SY_COUNT(rules) && !found; i++) {
    if (rules[i].root == r->root->op) found = rules[i].find(r);
  }
  return found;
}

// Every pattern has a reduction or a tanh. A program that already has fused composites, as those from PyTorch do, is
// not searched for more.
static bool is_worth_searching(const sy_func *func) {
  bool promising = false;
  for (int id = 0; id < func->nnodes; id++) {
    const sy_node *node = func->nodes[id];
    bool fused = node->op == SY_OP_COMPOSITE && sy_is_decomposable(node) && !sy_has_side_effect(node);
    if (fused && !sy_is_pointwise(node)) return false;
    promising |= node->op == SY_OP_TANH || node->op == SY_OP_REDUCE || node->op == SY_OP_REDUCE_WINDOW;
  }
  return promising;
}

// Rules read the original function. If one pattern contains the root of another, the inner replacement is left unused.
const sy_func *sy_recognise_patterns(sy_compiler *c, const sy_func *func) {
  if (!is_worth_searching(func)) return func;
  sy_rewriter r = {.c = c, .from = func, .live = SY_NEW(c, bool, func->nnodes)};
  sy_func_mark_live(func, r.live);
  for (int id = 0; id < func->nnodes; id++) {
    r.root = func->nodes[id];
    sy_node *found = r.live[id] ? replacement(&r) : NULL;
    if (found) r.copies[id] = found;
  }
  return sy_finish_rewriting(&r);
}
