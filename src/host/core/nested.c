#include "host/core/nested.h"

sy_array_view sy_slot_view(sy_compiler *c, int slot, const sy_type *type) {
  sy_allocation *allocation = SY_NEW(c, sy_allocation, 1);
  *allocation = (sy_allocation){.slot = slot, .bytes = sy_type_bytes(type)};
  return (sy_array_view){{.allocation = allocation}, type->dtype, sy_layout_line(sy_type_count(type), 1)};
}

void sy_offer_argument(const sy_array_view *argument, const sy_array_view *result) {
  if (result->at.allocation->alias) return;
  argument->at.allocation->argument = true;
  argument->at.allocation->alias = result->at.allocation;
  result->at.allocation->alias = argument->at.allocation;
}

sy_array_view *sy_open_slots(sy_compiler *c, int count, sy_node *const *nodes, int first_slot, sy_type **types) {
  sy_array_view *views = SY_NEW(c, sy_array_view, count);
  *types = SY_KEEP(c, sy_type, count);
  for (int i = 0; i < count; i++) {
    (*types)[i] = nodes[i]->type;
    views[i] = sy_slot_view(c, first_slot + i, &nodes[i]->type);
  }
  return views;
}

sy_plan *sy_compile_inner(sy_compiler *c, const sy_func *func, const sy_array_view *params,
                          const sy_array_view *results, int slab_slot) {
  sy_compiler outer = *c;
  sy_plan *plan = c->plan = SY_KEEP(c, sy_plan, 1);
  c->slab_slot = slab_slot;
  c->steps = c->last_step = NULL;
  c->pipeline->run_passes(c, func, params, results);
  c->plan = outer.plan;
  c->slab_slot = outer.slab_slot;
  c->steps = outer.steps;
  c->last_step = outer.last_step;
  c->facts = outer.facts;
  c->node = outer.node;
  return plan;
}

sy_plan *sy_compile_function(sy_compiler *c, const sy_func *func) {
  sy_type *param_types, *result_types;
  sy_array_view *params = sy_open_slots(c, func->nparams, func->params, 0, &param_types);
  sy_array_view *results = sy_open_slots(c, func->nresults, func->results, func->nparams, &result_types);
  sy_plan *plan = sy_compile_inner(c, func, params, results, func->nparams + func->nresults);
  plan->nparams = func->nparams;
  plan->params = param_types;
  plan->results = result_types;
  return plan;
}
