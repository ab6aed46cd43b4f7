// Replacing each composite that has no kernel by its decomposition.
#include "host/compiler/lower.h"

enum { DEEPEST = 64, MOST_NODES = 1 << 22 };

typedef struct inliner {
  sy_compiler *c;
  sy_func *into;
  int64_t visited;
} inliner;

static bool must_inline(const sy_node *node) {
  return node->op == SY_OP_COMPOSITE && !sy_is_pointwise(node) && !sy_has_kernel(node);
}

// Gives the copies of the function's results.
static sy_node **copy_body(inliner *in, const sy_func *func, sy_node *const *args, int depth) {
  sy_compiler *c = in->c;
  in->visited += func->nnodes;
  if (depth > DEEPEST || in->visited > MOST_NODES) {
    sy_compiler_fail(c, sy_errorf(SY_UNIMPLEMENTED, "composites nest more than %d deep or expand to more than %d ops",
                                  DEEPEST, MOST_NODES));
  }
  bool *live = SY_NEW(c, bool, func->nnodes);
  sy_func_mark_live(func, live);
  sy_node **copies = SY_NEW(c, sy_node *, func->nnodes);
  for (int i = 0; i < func->nparams; i++) copies[func->params[i]->id] = args[i];
  for (int id = 0; id < func->nnodes; id++) {
    const sy_node *node = func->nodes[id];
    if (!live[id] || copies[id]) continue;
    sy_node **operands = SY_NEW(c, sy_node *, node->nargs);
    for (int i = 0; i < node->nargs; i++) operands[i] = copies[node->args[i]->id];
    sy_node key = *node;
    key.args = operands;
    sy_node *const *results =
        must_inline(node) ? copy_body(in, node->body, operands, depth + 1) : sy_intern(in->into, &key)->results;
    if (sy_module_failed(func->module)) sy_compiler_fail(c, sy_module_check(func->module));
    for (int i = 0; i < node->nresults; i++) copies[node->results[i]->id] = results[i];
  }
  sy_node **results = SY_NEW(c, sy_node *, func->nresults);
  for (int i = 0; i < func->nresults; i++) results[i] = copies[func->results[i]->id];
  return results;
}

const sy_func *sy_inline_composites(sy_compiler *c, const sy_func *func) {
  int id = 0;
  while (id < func->nnodes && !must_inline(func->nodes[id])) id++;
  if (id == func->nnodes) return func;
  inliner in = {.c = c, .into = sy_func_create(func->module)};
  sy_node **params = SY_NEW(c, sy_node *, func->nparams);
  for (int i = 0; i < func->nparams; i++) params[i] = sy_parameter(in.into, &func->params[i]->type);
  sy_func_return(in.into, func->nresults, copy_body(&in, func, params, 0));
  if (sy_module_failed(func->module)) sy_compiler_fail(c, sy_module_check(func->module));
  return in.into;
}
