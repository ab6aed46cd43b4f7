#include "runtime/kernels/substitute.h"

#include "ir/core/composites.h"
#include "ir/core/copy.h"
#include "ir/core/module.h"
#include "runtime/kernels/exported.h"

typedef struct pass {
  const sy_substitution *how;
  const sy_func *main;
  const bool *live; // for each node of `main`
  bool partitioned;
  sy_kernel_builder builder;
} pass;

static bool is_backward(const sy_node *node) { return strcmp(node->name, SY_COMPOSITE_ATTENTION_BACKWARD) == 0; }

// Attention on an empty array has no work for a kernel.
static bool is_attention(const sy_node *node) {
  return node->op == SY_OP_COMPOSITE && (strcmp(node->name, SY_COMPOSITE_ATTENTION) == 0 || is_backward(node)) &&
         sy_type_count(&node->args[0]->type) && sy_type_count(&node->args[2]->type);
}

static sy_attention_call read_call(const sy_node *node, sy_node *const *args) {
  enum { SAVED = 3 }; // y, the logsumexp and dy
  const int inputs = node->nargs - (is_backward(node) ? SAVED : 0);
  sy_attention_call call = {.in = sy_attention_inputs_of(node, inputs, args)};
  if (is_backward(node)) call = (sy_attention_call){call.in, args[inputs], args[inputs + 1], args[inputs + 2]};
  return call;
}

static const char *find_obstacle(const pass *p, const sy_node *node, const sy_attention_call *call) {
  if (p->partitioned) return "XLA cannot split a kernel among the cores of a replica";
  if (node->nresults == 4 && p->live[node->results[3]->id]) return "it gives no gradient of the bias";
  return p->how->kernel->obstacle(p->how->target, call);
}

static void replace_attention(pass *p, sy_node_copy *copy) {
  const sy_node *node = copy->original;
  const sy_attention_call call = read_call(node, copy->args);
  if (!p->how->admit(p->how->user, &call, find_obstacle(p, node, &call))) return;
  sy_node **results = (sy_node **)sy_module_zalloc(copy->into->module, 4 * sizeof(sy_node *));
  if (!results) return;
  p->how->kernel->build(&p->builder, &call, results);
  results[3] = results[0]; // stands for the unused gradient of the bias
  copy->results = results;
}

static sy_node *replace(sy_node_copy *copy) {
  pass *p = copy->user;
  const sy_node *node = copy->original;
  if (sy_is_exported_call(node)) {
    const bool native = p->how->target->kind == SY_TARGET_TPU;
    return sy_expand_exported_call(copy->into, node, native, copy->args);
  }
  if (p->how->kernel && node->func == p->main && is_attention(node)) replace_attention(p, copy);
  return NULL;
}

bool sy_calls_exported(const sy_func *func) {
  for (int id = 0; id < func->nnodes; id++) {
    if (sy_is_exported_call(func->nodes[id])) return true;
  }
  return false;
}

static bool has_work(const sy_func *func, const sy_substitution *how) {
  for (int id = 0; how->kernel && id < func->nnodes; id++) {
    if (is_attention(func->nodes[id])) return true;
  }
  return sy_calls_exported(func);
}

sy_error *sy_substitute_kernels(const sy_module *module, const sy_substitution *substitution, sy_module **out) {
  const sy_func *main = sy_module_main(module);
  sy_module *copy = *out = NULL;
  if (!has_work(main, substitution)) return NULL;
  SY_TRY(sy_module_create_like(module, &copy));
  bool *live = sy_module_zalloc(copy, (size_t)main->nnodes);
  if (live) sy_func_mark_live(main, live);
  pass p = {substitution, main, live, sy_module_placement(module)->cores > 1,
            .builder = {substitution->target, .interprets = substitution->interprets}};
  sy_func_copy(main, sy_module_main(copy), &(sy_rewrite){.node = replace, .nested = true}, &p);
  sy_map_clear(&p.builder.functions, NULL);
  sy_error *error = sy_module_check(copy);
  if (error) sy_module_destroy(copy);
  if (!error) *out = copy;
  return error;
}
