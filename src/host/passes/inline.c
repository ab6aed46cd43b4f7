// Replaces each composite that has no kernel by its decomposition, and a manual computation by its body if each core
// already runs on arrays of its own. It also drops sharding constraints.
#include "host/core/signatures.h"
#include "host/core/traits.h"
#include "host/passes/passes.h"
#include "ir/core/build.h"
#include "ir/core/composites.h"
#include "ir/core/manual.h"

enum { DEEPEST = 64, MOST_NODES = 1 << 22 };

typedef struct inliner {
  sy_compiler *c;
  sy_func *into;
  int64_t visited;
} inliner;

static bool must_inline(const sy_compiler *c, const sy_node *node) {
  if (node->op == SY_OP_MANUAL) return c->cores > 1 || sy_module_placement(node->func->module)->cores <= 1;
  if (sy_has_side_effect(node)) return false;
  return node->op == SY_OP_SHARDING || (node->op == SY_OP_COMPOSITE && !sy_is_pointwise(node) && !sy_has_kernel(node));
}

static sy_node *own_part(sy_compiler *c, sy_node *x, const sy_sharding *sharding) {
  if (!sharding->ncuts) return x;
  sy_node *core = sy_intern(x->func, &(sy_node){.op = SY_OP_PARTITION_ID}),
          **starts = SY_NEW(c, sy_node *, x->type.rank);
  sy_type part = x->type;
  for (int d = 0; d < part.rank; d++) starts[d] = sy_like(core, 0);
  for (const sy_cut *cut = sharding->cuts; cut < sharding->cuts + sharding->ncuts; cut++) {
    part.dims[cut->dim] /= cut->size;
    sy_node *place = sy_binary(SY_OP_REMAINDER, sy_div(core, sy_like(core, cut->stride)), sy_like(core, cut->size));
    starts[cut->dim] = sy_add(starts[cut->dim], sy_mul(place, sy_like(core, (double)part.dims[cut->dim])));
  }
  return sy_dynamic_slice(x, starts, sy_type_dims(&part));
}

static sy_node *gathered(sy_compiler *c, sy_node *x, const sy_sharding *sharding) {
  for (int k = sharding->ncuts - 1; k >= 0; k--) {
    sy_cut cut = sharding->cuts[k];
    int64_t *groups = SY_NEW(c, int64_t, 1 + c->cores), *next = groups;
    *next++ = cut.size;
    for (int first = 0; first < c->cores; first++) {
      for (int i = 0; first / cut.stride % cut.size == 0 && i < cut.size; i++) *next++ = first + i * cut.stride;
    }
    sy_node key = {.op = SY_OP_ALL_GATHER,
                   .nargs = 1,
                   .args = &x,
                   .attrs = {[SY_REPLICAS] = {1 + c->cores, groups},
                             [SY_JOIN_DIM] = SY_INTS(cut.dim),
                             [SY_CHANNEL] = SY_INTS(1),
                             [SY_GLOBAL_IDS] = SY_INTS(true)}};
    x = sy_intern(x->func, &key);
  }
  return x;
}

static sy_node **copy_body(inliner *in, const sy_func *func, sy_node *const *args, int depth);

static sy_node **expand(inliner *in, const sy_node *node, sy_node **operands, int depth) {
  if (node->op == SY_OP_SHARDING) return operands;
  if (node->op == SY_OP_COMPOSITE && !sy_is_decomposable(node)) {
    sy_compiler_fail(in->c, sy_errorf(SY_INVALID, "%s does not take or give these types", node->name));
  }
  if (node->op == SY_OP_COMPOSITE) return copy_body(in, node->body, operands, depth + 1);
  sy_check_manual(in->c, node, in->c->cores);
  for (int i = 0; i < node->nargs; i++) {
    sy_sharding sharding = sy_node_sharding(node, i);
    operands[i] = own_part(in->c, operands[i], &sharding);
  }
  sy_node **results = copy_body(in, node->body, operands, depth + 1);
  for (int i = 0; i < node->nresults; i++) {
    sy_sharding sharding = sy_node_sharding(node, node->nargs + i);
    results[i] = gathered(in->c, results[i], &sharding);
  }
  return results;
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
        must_inline(c, node) ? expand(in, node, operands, depth) : sy_intern(in->into, &key)->results;
    if (sy_module_failed(func->module)) sy_compiler_fail(c, sy_module_check(func->module));
    for (int i = 0; i < node->nresults; i++) copies[node->results[i]->id] = results[i];
  }
  sy_node **results = SY_NEW(c, sy_node *, func->nresults);
  for (int i = 0; i < func->nresults; i++) results[i] = copies[func->results[i]->id];
  return results;
}

const sy_func *sy_inline_composites(sy_compiler *c, const sy_func *func) {
  int id = 0;
  while (id < func->nnodes && !must_inline(c, func->nodes[id])) id++;
  if (id == func->nnodes) return func;
  inliner in = {.c = c, .into = sy_func_create(func->module)};
  sy_node **params = SY_NEW(c, sy_node *, func->nparams);
  for (int i = 0; i < func->nparams; i++) params[i] = sy_parameter(in.into, &func->params[i]->type);
  sy_func_return(in.into, func->nresults, copy_body(&in, func, params, 0));
  if (sy_module_failed(func->module)) sy_compiler_fail(c, sy_module_check(func->module));
  return in.into;
}
