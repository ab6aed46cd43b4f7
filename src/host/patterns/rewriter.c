#include "host/patterns/rewriter.h"

#include <math.h>

#include "host/core/signatures.h"

enum { LONGEST_SEARCH = 256 };

// The nearest common post-dominator of two nodes. Giving up on a long search is safe, since it only keeps a rule from
// applying.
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

// Inlining comes before this pass, so the new composite's body only has to declare the types.
sy_node *sy_fused(sy_rewriter *r, const sy_node *key, int nresults, const sy_type *results) {
  sy_func *body = sy_func_create(r->from->module);
  sy_node **values = SY_NEW(r->c, sy_node *, nresults);
  for (int i = 0; i < key->nargs; i++) sy_parameter(body, &key->args[i]->type);
  for (int i = 0; i < nresults; i++) values[i] = sy_splat(body, results[i].dtype, sy_type_dims(&results[i]), NAN);
  sy_func_return(body, nresults, values);
  const sy_node *fused = sy_composite(key->name, key->nargs, key->args, key->nsettings, key->settings, body);
  check(r);
  if (!sy_is_pointwise(fused) && !sy_has_kernel(fused))
    sy_compiler_fail(r->c, sy_errorf(SY_INTERNAL, "no kernel takes this %s", key->name));
  return fused->results[0];
}

const sy_func *sy_finish_rewriting(sy_rewriter *r) {
  const sy_func *func = r->from;
  if (!r->into) return func;
  copy_before(r, func->nnodes);
  sy_node **results = SY_NEW(r->c, sy_node *, func->nresults);
  for (int i = 0; i < func->nresults; i++) results[i] = r->copies[func->results[i]->id];
  sy_func_return(r->into, func->nresults, results);
  check(r);
  return r->into;
}