// The pass that tries the rules on every node. The function is copied only once one of them applies.
#include "host/compiler/pattern.h"

#include <math.h>

#include "ir/core/composites.h"

enum { LONGEST_SEARCH = 256 };

// Giving up on a long search only keeps a rule from applying.
static int first_in_common(const sy_rewriter *r, int a, int b) {
  for (int steps = 0; a != b; steps++) {
    if (steps == LONGEST_SEARCH) return r->from->nnodes;
    int *earlier = a < b ? &a : &b;
    *earlier = r->joins[*earlier];
  }
  return a;
}

static void find_joins(sy_rewriter *r) {
  const sy_func *func = r->from;
  r->joins = SY_NEW(r->c, int, func->nnodes);
  for (int i = 0; i < func->nresults; i++) r->joins[func->results[i]->id] = func->nnodes;
  for (int id = func->nnodes - 1; id >= 0; id--) {
    for (int i = 0; r->live[id] && i < func->nodes[id]->nargs; i++) {
      int *join = &r->joins[func->nodes[id]->args[i]->id];
      if (*join != func->nnodes) *join = *join ? first_in_common(r, *join, id) : id;
    }
  }
}

bool sy_is_confined(sy_rewriter *r, const sy_node *node) {
  if (!r->joins) find_joins(r);
  int id = node->id;
  while (id < r->root->id) id = r->joins[id];
  return id == r->root->id;
}

static void check(const sy_rewriter *r) {
  if (sy_module_failed(r->from->module)) sy_compiler_fail(r->c, sy_module_check(r->from->module));
}

static void copy_before(sy_rewriter *r, int end) {
  const sy_func *func = r->from;
  if (!r->into) {
    r->into = sy_func_create(func->module);
    r->copies = SY_NEW(r->c, sy_node *, func->nnodes);
    for (int i = 0; i < func->nparams; i++)
      r->copies[func->params[i]->id] = sy_parameter(r->into, &func->params[i]->type);
  }
  for (; r->ncopied < end; r->ncopied++) {
    const sy_node *node = func->nodes[r->ncopied];
    if (!r->live[node->id] || r->copies[node->id]) continue;
    sy_node **operands = SY_NEW(r->c, sy_node *, node->nargs), key = *node;
    for (int i = 0; i < node->nargs; i++) operands[i] = r->copies[node->args[i]->id];
    key.args = operands;
    const sy_node *copy = sy_intern(r->into, &key);
    check(r);
    for (int i = 0; i < node->nresults; i++) r->copies[node->results[i]->id] = copy->results[i];
  }
}

sy_node *sy_copy_of(sy_rewriter *r, const sy_node *node) {
  copy_before(r, r->root->id);
  return r->copies[node->id];
}

// Composites have been inlined by now, so its body only declares the types.
sy_node *sy_fused(sy_rewriter *r, const sy_node *key, int nresults, const sy_type *results) {
  sy_func *body = sy_func_create(r->from->module);
  sy_node **values = SY_NEW(r->c, sy_node *, nresults);
  for (int i = 0; i < key->nargs; i++) sy_parameter(body, &key->args[i]->type);
  for (int i = 0; i < nresults; i++) values[i] = sy_splat(body, results[i].dtype, sy_shape(&results[i]), NAN);
  sy_func_return(body, nresults, values);
  const sy_node *fused = sy_composite(key->name, key->nargs, key->args, key->nsettings, key->settings, body);
  check(r);
  if (!sy_is_pointwise(fused) && !sy_has_kernel(fused))
    sy_compiler_fail(r->c, sy_errorf(SY_INTERNAL, "no kernel takes this %s", key->name));
  return fused->results[0];
}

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

// Every pattern has a reduction or a tanh. A client that announces its fused ops, as PyTorch's does, is taken at its
// word.
static bool is_worth_searching(const sy_func *func) {
  bool promising = false;
  for (int id = 0; id < func->nnodes; id++) {
    const sy_node *node = func->nodes[id];
    bool fused = node->op == SY_OP_COMPOSITE && !sy_is_random_key(node) && !sy_has_side_effect(node);
    if (fused && !sy_is_pointwise(node)) return false;
    promising |= node->op == SY_OP_TANH || node->op == SY_OP_REDUCE || node->op == SY_OP_REDUCE_WINDOW;
  }
  return promising;
}

// Rules read the old function, so one that covers another's root leaves that replacement unused.
const sy_func *sy_recognise_patterns(sy_compiler *c, const sy_func *func) {
  if (!is_worth_searching(func)) return func;
  sy_rewriter r = {.c = c, .from = func, .live = SY_NEW(c, bool, func->nnodes)};
  sy_func_mark_live(func, r.live);
  for (int id = 0; id < func->nnodes; id++) {
    r.root = func->nodes[id];
    sy_node *found = r.live[id] ? replacement(&r) : NULL;
    if (found) r.copies[id] = found;
  }
  if (!r.into) return func;
  copy_before(&r, func->nnodes);
  sy_node **results = SY_NEW(c, sy_node *, func->nresults);
  for (int i = 0; i < func->nresults; i++) results[i] = r.copies[func->results[i]->id];
  sy_func_return(r.into, func->nresults, results);
  check(&r);
  return r.into;
}
