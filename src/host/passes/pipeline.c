#include "host/passes/pipeline.h"

#include <stdlib.h>

#include "host/core/nested.h"
#include "host/lower/lower.h"
#include "host/passes/passes.h"
#include "host/patterns/patterns.h"
#include "ir/core/collective.h"
#include "ir/core/placement.h"

static void run_passes(sy_compiler *c, const sy_func *func, const sy_array_view *params, const sy_array_view *results) {
  c->plan->nresults = func->nresults;
  c->plan->reuses = SY_KEEP(c, int, func->nresults);
  func = sy_recognise_patterns(c, sy_expand_complex(c, sy_inline_composites(c, func)));
  sy_analyze(c, func, results);
  sy_lower(c, func, params, results);
  sy_coalesce(c);
  sy_fuse_epilogues(c);
  sy_plan_memory(c, results);
  sy_finalize_plan(c);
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
  sy_array_view *params = sy_open_slots(c, func->nparams, func->params, 0, &plan->params);
  sy_array_view *results = sy_open_slots(c, func->nresults, func->results, func->nparams, &plan->results);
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
  static const sy_pipeline pipeline = {run_passes, sy_plan_create};
  sy_compiler c = {.pipeline = &pipeline, .machine = machine, .owner = calloc(1, sizeof(sy_plan))};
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
