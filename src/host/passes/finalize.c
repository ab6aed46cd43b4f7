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

// Whether the step would gain by a kept packed form of its right factor, which must be an argument that is not donated.
static bool can_keep_packed(const sy_compiler *c, const sy_draft_step *step) {
  if (!step->product || !step->product->packed_bytes || c->plan != c->owner || c->owner->calls_back) return false;
  const sy_address *right = &step->operands[SY_PRODUCT_RIGHT];
  const sy_allocation *in = right->allocation;
  return !right->shifts && !in->constant && in->slot < c->plan->nparams && c->plan->donations[in->slot] < 0;
}

void sy_finalize_plan(sy_compiler *c) {
  int64_t noperands = 0, npackings = 0;
  for (const sy_draft_step *step = c->steps; step; step = step->next) {
    c->plan->nsteps++;
    noperands += step->noperands;
    npackings += can_keep_packed(c, step);
  }
  sy_plan_step *call = SY_KEEP(c, sy_plan_step, c->plan->nsteps);
  sy_place *places = SY_KEEP(c, sy_place, noperands);
  sy_packing *packings = SY_KEEP(c, sy_packing, npackings);
  c->plan->steps = call;
  c->plan->packings = packings;
  for (const sy_draft_step *step = c->steps; step; step = step->next) {
    *call++ = (sy_plan_step){.run = step->run,
                             .params = sy_keep(c, step->params, step->params_bytes),
                             .operands = places,
                             .noperands = step->noperands,
                             .alone = step->alone,
                             .tabled = step->tabled,
                             .name = sy_keep(c, step->name, strlen(step->name) + 1),
                             .next_plan = step->next_plan};
    for (int i = 0; i < step->noperands; i++) places[i] = place_of(c, &step->operands[i]);
    if (can_keep_packed(c, step)) {
      const sy_place right = places[SY_PRODUCT_RIGHT];
      places[SY_PRODUCT_PACKED] = (sy_place){SY_PLACE_PACKED, .offset = c->plan->npackings};
      packings[c->plan->npackings++] =
          (sy_packing){sy_keep(c, step->product, step->product->bytes), right.slot, right.offset};
    }
    places += step->noperands;
  }
}
