#include "ir/core/module.h"

#include <stdlib.h>

#include "ir/core/attrs.h"
#include "ir/core/control.h"

// A caller may read the operands, results, attributes and sizes of the node that it expected, so the placeholder has
// valid memory behind all of them.
static void init_placeholder(sy_module *module) {
  static const int64_t zeros[SY_LONGEST_ATTR];
  sy_node *node = &module->placeholder;
  *node = (sy_node){.op = SY_OP_CONSTANT,
                    .func = &module->main.func,
                    .type = {.dtype = SY_F32},
                    .nresults = 1,
                    .data = zeros,
                    .splat = true};
  node->args = node->results = module->placeholder_results;
  for (int i = 0; i < SY_MAX_RESULTS; i++) module->placeholder_results[i] = node;
  for (int i = 0; i < SY_MAX_ATTRS; i++) node->attrs[i].v = zeros;
  for (int i = 0; i < SY_MAX_RANK; i++) node->type.dims[i] = 1;
}

sy_error *sy_module_create(sy_module **out) {
  sy_module *module = calloc(1, sizeof *module);
  if (!module) return sy_out_of_memory();
  module->main.func.module = module;
  init_placeholder(module);
  *out = module;
  return NULL;
}

void sy_module_destroy(sy_module *module) {
  if (!module) return;
  sy_error_release(module->error);
  sy_map_clear(&module->combiners, NULL);
  sy_arena_destroy(&module->arena);
  free(module);
}

sy_func *sy_module_main(const sy_module *module) { return (sy_func *)&module->main.func; }
sy_arena *sy_module_arena(sy_module *module) { return &module->arena; }
bool sy_module_failed(const sy_module *module) { return module->error != NULL; }
sy_error *sy_module_check(const sy_module *module) { return module->error ? sy_error_clone(module->error) : NULL; }

void sy_module_fail(sy_module *module, sy_error *error) {
  if (module->error) {
    sy_error_release(error);
  } else {
    module->error = error;
  }
}

void *sy_module_zalloc(sy_module *module, size_t bytes) {
  void *memory = sy_arena_zalloc(&module->arena, bytes);
  if (!memory) sy_module_fail(module, sy_out_of_memory());
  return memory;
}

void *sy_module_copy(sy_module *module, const void *data, size_t bytes) {
  void *copy = sy_module_zalloc(module, bytes);
  return copy && bytes ? memcpy(copy, data, bytes) : copy;
}

sy_func *sy_func_create(sy_module *module) {
  sy_func_state *state = sy_module_zalloc(module, sizeof *state);
  if (!state) return sy_module_main(module); // nothing is added to a failed module
  state->func.module = module;
  return &state->func;
}

sy_node *sy_func_placeholder(sy_func *func) { return &func->module->placeholder; }

sy_node *sy_func_fail(sy_func *func, sy_error *error) {
  sy_module_fail(func->module, error);
  return sy_func_placeholder(func);
}

static bool may_change_signature(sy_func *func) {
  if (sy_state(func)->frozen) sy_func_fail(func, sy_errorf(SY_INVALID, "a function in use as a body cannot change"));
  return !sy_module_failed(func->module);
}

static bool reserve_parameter(sy_func *func) {
  sy_func_state *state = sy_state(func);
  if (func->nparams < state->param_capacity) return true;
  size_t count = (size_t)func->nparams, capacity = count ? 2 * count : 4;
  sy_node **params = sy_module_zalloc(func->module, capacity * sizeof(sy_node *));
  int *aliases = sy_module_zalloc(func->module, capacity * sizeof *aliases);
  if (!params || !aliases) return false;
  for (size_t i = 0; i < count; i++) {
    params[i] = func->params[i];
    aliases[i] = func->aliases[i];
  }
  func->params = params;
  func->aliases = aliases;
  state->param_capacity = (int)capacity;
  return true;
}

sy_node *sy_parameter(sy_func *func, const sy_type *type) {
  sy_module_fail(func->module, sy_error_context(sy_type_check(type), "parameter %d", func->nparams));
  if (!may_change_signature(func) || !reserve_parameter(func)) return sy_func_placeholder(func);
  sy_node *node = sy_func_append_indexed(func, SY_OP_PARAMETER, type, func->nparams, NULL);
  if (!node) return sy_func_placeholder(func);
  func->aliases[func->nparams] = -1;
  func->params[func->nparams++] = node;
  return node;
}

void sy_func_return(sy_func *func, int count, sy_node *const *results) {
  if (!may_change_signature(func)) return;
  bool valid = count >= 0;
  for (int i = 0; i < count; i++) valid = valid && results[i] && results[i]->func == func && results[i]->nresults == 1;
  if (!valid) {
    sy_func_fail(func, sy_errorf(SY_INVALID, "a function must return single values of its own"));
    return;
  }
  sy_node **copy = sy_module_copy(func->module, results, (size_t)count * sizeof(sy_node *));
  int *donors = sy_module_zalloc(func->module, (size_t)count * sizeof *donors);
  if (!copy || !donors) return;
  sy_state(func)->donors = donors;
  func->results = copy;
  func->nresults = count;
  sy_state(func)->returned = true;
  for (int i = 0; i < func->nparams; i++) { // after a second return, a donation stays only if its result still fits
    int alias = func->aliases[i];
    if (alias >= 0 && (alias >= count || !sy_type_equal(&func->params[i]->type, &copy[alias]->type)))
      func->aliases[i] = -1;
    if (func->aliases[i] >= 0) donors[alias] = 1 + i;
  }
}

static sy_error *check_donation(const sy_node *parameter, int result) {
  const sy_func *func = parameter->func;
  if (parameter->op != SY_OP_PARAMETER) return sy_errorf(SY_INVALID, "only a parameter can be donated");
  if (result < 0 || result >= func->nresults)
    return sy_errorf(SY_INVALID, "there is no result %d to donate to", result);
  if (!sy_type_equal(&parameter->type, &func->results[result]->type)) {
    return sy_errorf(SY_INVALID, "result %d and the parameter donated to it differ in type", result);
  }
  int donor = sy_state(func)->donors[result] - 1;
  if (donor >= 0 && func->aliases[donor] == result && func->params[donor] != parameter) {
    return sy_errorf(SY_INVALID, "two parameters are donated to result %d", result);
  }
  return NULL;
}

void sy_func_donate(sy_node *parameter, int result) {
  sy_func *func = parameter->func;
  sy_module_fail(func->module, check_donation(parameter, result));
  if (sy_module_failed(func->module)) return;
  int index = (int)sy_attr(parameter, SY_INDEX);
  func->aliases[index] = result;
  sy_state(func)->donors[result] = 1 + index;
}

void sy_func_mark_live(const sy_func *func, bool *live) {
  for (int id = 0; id < func->nnodes; id++) live[id] = sy_has_side_effect(func->nodes[id]);
  for (int i = 0; i < func->nresults; i++) live[func->results[i]->id] = true;
  for (int id = func->nnodes - 1; id >= 0; id--) {
    const sy_node *node = func->nodes[id];
    for (int i = 0; live[id] && i < node->nargs; i++) live[node->args[i]->id] = true;
  }
}

double sy_node_setting(const sy_node *composite, const char *name, double absent) {
  for (int i = 0; i < composite->nsettings; i++) {
    if (strcmp(composite->settings[i].name, name) == 0) return composite->settings[i].value;
  }
  return absent;
}
