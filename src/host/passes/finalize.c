// Copies the draft steps into the plan, side by side, keeping only what running them takes. Equal parameters are stored
// once, so the repeated blocks of a model share them.
#include "host/passes/passes.h"

static sy_place place_of(sy_compiler *c, const sy_address *at) {
  const sy_allocation *allocation = at->allocation;
  if (!allocation || !allocation->bytes) return (sy_place){SY_PLACE_FIXED, .fixed = NULL};
  sy_place place = {allocation->slot, .offset = allocation->offset + at->offset};
  if (allocation->constant) place = (sy_place){SY_PLACE_FIXED, .fixed = allocation->constant + at->offset};
  for (const sy_dynamic_offset *shift = at->shifts; shift; shift = shift->next) {
    sy_dynamic_place *shifted = SY_KEEP(c, sy_dynamic_place, 1);
    *shifted = (sy_dynamic_place){place, place_of(c, &shift->index), shift->dtype, shift->limit, shift->bytes};
    place = (sy_place){SY_PLACE_DYNAMIC, .shifted = shifted};
  }
  return place;
}

void sy_finalize_plan(sy_compiler *c) {
  int64_t noperands = 0;
  for (const sy_draft_step *step = c->steps; step; step = step->next) {
    c->plan->nsteps++;
    noperands += step->noperands;
  }
  sy_plan_step *call = SY_KEEP(c, sy_plan_step, c->plan->nsteps);
  sy_place *places = SY_KEEP(c, sy_place, noperands);
  c->plan->steps = call;
  for (const sy_draft_step *step = c->steps; step; step = step->next) {
    *call++ = (sy_plan_step){.run = step->run,
                             .params = sy_keep(c, step->params, step->params_bytes),
                             .operands = places,
                             .noperands = step->noperands,
                             .alone = step->alone,
                             .tabled = step->tabled,
                             .name = sy_keep(c, step->name, strlen(step->name) + 1),
                             .next_plan = step->next_plan};
    for (int i = 0; i < step->noperands; i++) *places++ = place_of(c, &step->operands[i]);
  }
}
