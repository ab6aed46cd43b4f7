// Running the compiler's passes.
#include <stdlib.h>

#include "host/compiler/lower.h"
#include "ir/core/collective.h"
#include "ir/sharding/placement.h"

sy_view sy_slot_view(sy_compiler *c, int slot, const sy_type *type) {
  sy_region *region = SY_NEW(c, sy_region, 1);
  *region = (sy_region){.slot = slot, .bytes = sy_type_bytes(type)};
  return (sy_view){{.region = region}, type->dtype, sy_layout_line(sy_type_count(type), 1)};
}

void sy_offer_argument(const sy_view *argument, const sy_view *result) {
  if (result->at.region->twin) return;
  argument->at.region->argument = true;
  argument->at.region->twin = result->at.region;
  result->at.region->twin = argument->at.region;
}

static sy_view *open_slots(sy_compiler *c, int count, sy_node *const *nodes, int first_slot, sy_type **types) {
  sy_view *views = SY_NEW(c, sy_view, count);
  *types = SY_KEEP(c, sy_type, count);
  for (int i = 0; i < count; i++) {
    (*types)[i] = nodes[i]->type;
    views[i] = sy_slot_view(c, first_slot + i, &nodes[i]->type);
  }
  return views;
}

static void run_passes(sy_compiler *c, const sy_func *func, const sy_view *params, const sy_view *results) {
  c->plan->nresults = func->nresults;
  c->plan->reuses = SY_KEEP(c, int, func->nresults);
  func = sy_recognise_patterns(c, sy_expand_complex(c, sy_inline_composites(c, func)));
  sy_analyze(c, func, results);
  sy_lower(c, func, params, results);
  sy_coalesce(c);
  sy_fold_epilogues(c);
  sy_plan_memory(c, results);
  sy_seal(c);
}

sy_plan *sy_compile_inner(sy_compiler *c, const sy_func *func, const sy_view *params, const sy_view *results,
                          int slab_slot) {
  sy_compiler outer = *c;
  sy_plan *plan = c->plan = SY_KEEP(c, sy_plan, 1);
  c->slab_slot = slab_slot;
  c->steps = c->last_step = NULL;
  run_passes(c, func, params, results);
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
  sy_view *params = open_slots(c, func->nparams, func->params, 0, &param_types);
  sy_view *results = open_slots(c, func->nresults, func->results, func->nparams, &result_types);
  sy_plan *plan = sy_compile_inner(c, func, params, results, func->nparams + func->nresults);
  plan->nparams = func->nparams;
  plan->params = param_types;
  plan->results = result_types;
  return plan;
}

static void compile_main(sy_compiler *c, const sy_func *func) {
  sy_plan *plan = c->plan;
  const sy_placement *placement = sy_module_placement(func->module);
  c->replicas = (int)sy_max64(1, placement->replicas);
  plan->per_core = placement->cores > 1 && sy_names_cores(func);
  c->cores = plan->per_core ? placement->cores : 1;
  c->slab_slot = func->nparams + func->nresults;
  plan->nparams = func->nparams;
  plan->donations = SY_KEEP(c, int, func->nparams);
  sy_view *params = open_slots(c, func->nparams, func->params, 0, &plan->params);
  sy_view *results = open_slots(c, func->nresults, func->results, func->nparams, &plan->results);
  for (int i = 0; i < func->nparams; i++) {
    plan->donations[i] = func->aliases[i];
    if (func->aliases[i] >= 0) sy_offer_argument(&params[i], &results[func->aliases[i]]);
  }
  run_passes(c, func, params, results);
}

static sy_error *compile(sy_compiler *c, const sy_func *func) {
  if (setjmp(c->failure)) return c->error;
  compile_main(c, func);
  return NULL;
}

sy_error *sy_plan_create(const sy_machine *machine, sy_module *module, sy_plan **out) {
  SY_TRY(sy_module_check(module));
  sy_compiler c = {.machine = machine, .owner = calloc(1, sizeof(sy_plan))};
  if (!c.owner) return sy_out_of_memory();
  c.plan = c.owner;
  sy_error *error = compile(&c, sy_module_main(module));
  sy_map_clear(&c.kept, NULL);
  sy_arena_destroy(&c.arena);
  if (error) {
    sy_plan_destroy(c.owner);
    return error;
  }
  *out = c.owner;
  return NULL;
}

void sy_plan_destroy(sy_plan *plan) {
  if (!plan) return;
  sy_plan_destroy(plan->next_part);
  sy_arena_destroy(&plan->arena);
  free(plan);
}
