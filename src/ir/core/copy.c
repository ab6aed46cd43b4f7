#include "ir/core/copy.h"

#include "ir/core/module.h"

typedef struct copier {
  const sy_rewrite *rewrite;
  void *user;
  sy_func *into;
  sy_node **values; // what stands for each node of the original, by id
} copier;

static sy_node **allocate_nodes(const copier *c, int count) {
  return (sy_node **)sy_module_zalloc(c->into->module, (size_t)count * sizeof(sy_node *));
}

static const sy_func *copy_body(const copier *c, const sy_func *body) {
  return sy_func_copy(body, sy_func_create(c->into->module), c->rewrite, c->user);
}

static void copy_bodies(const copier *c, sy_node *key) {
  if (key->body) key->body = copy_body(c, key->body);
  if (!key->nregions) return;
  const sy_func **regions =
      (const sy_func **)sy_module_zalloc(c->into->module, (size_t)key->nregions * sizeof(sy_func *));
  for (int i = 0; regions && i < key->nregions; i++) regions[i] = copy_body(c, key->regions[i]);
  key->regions = regions;
}

static void copy_node(const copier *c, const sy_node *node) {
  sy_node_copy copy = {c->user, c->into, node, allocate_nodes(c, node->nargs), *node, NULL};
  if (c->rewrite->nested) copy_bodies(c, &copy.key);
  if (!copy.args || sy_module_failed(c->into->module)) return;
  for (int i = 0; i < node->nargs; i++) copy.args[i] = c->values[node->args[i]->id];
  copy.key.args = copy.args;
  sy_node *value = c->rewrite->node ? c->rewrite->node(&copy) : NULL;
  for (int i = 0; copy.results && i < node->nresults; i++) c->values[node->results[i]->id] = copy.results[i];
  if (!copy.results) c->values[node->id] = value ? value : sy_intern(c->into, &copy.key);
}

sy_func *sy_func_copy(const sy_func *func, sy_func *into, const sy_rewrite *rewrite, void *user) {
  copier c = {rewrite, user, into, NULL};
  c.values = allocate_nodes(&c, func->nnodes);
  sy_node **results = allocate_nodes(&c, func->nresults);
  bool *live = sy_module_zalloc(into->module, (size_t)func->nnodes);
  if (!c.values || !results || !live || sy_module_failed(into->module)) return into;
  sy_func_mark_live(func, live);
  for (int i = 0; i < func->nparams; i++) {
    const sy_node *parameter = func->params[i];
    c.values[parameter->id] =
        rewrite->parameter ? rewrite->parameter(user, into, parameter) : sy_parameter(into, &parameter->type);
  }
  for (int id = 0; id < func->nnodes && !sy_module_failed(into->module); id++) {
    if (live[id] && !c.values[id]) copy_node(&c, func->nodes[id]);
  }
  if (sy_module_failed(into->module)) return into;
  for (int i = 0; i < func->nresults; i++) {
    sy_node *value = c.values[func->results[i]->id];
    results[i] = rewrite->result ? rewrite->result(user, i, value) : value;
  }
  sy_func_return(into, func->nresults, results);
  for (int i = 0; i < func->nparams; i++) {
    if (func->aliases[i] >= 0) sy_func_donate(into->params[i], func->aliases[i]);
  }
  sy_state(into)->has_side_effect |= sy_state(func)->has_side_effect;
  return into;
}

sy_error *sy_module_create_like(const sy_module *module, sy_module **out) {
  SY_TRY(sy_module_create(out));
  (*out)->placement = module->placement;
  return NULL;
}
