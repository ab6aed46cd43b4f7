// The memory plan: which results may take over their donated arguments, and where each temporary lies in the slab.
//
// Steps are emitted as if every result had memory of its own. They are right either way, so reuse is decided
// afterwards.
#include "host/compiler/lower.h"

bool sy_same_offset(const sy_address *a, const sy_address *b) {
  const sy_shift *x = a->shifts, *y = b->shifts;
  for (; x && y; x = x->next, y = y->next) {
    if (x->index.region != y->index.region || !sy_same_offset(&x->index, &y->index) || x->dtype != y->dtype ||
        x->limit != y->limit || x->bytes != y->bytes) {
      return false;
    }
  }
  return a->offset == b->offset && x == y;
}

static bool is_argument(const sy_plan *plan, const sy_region *region) { return region->slot < plan->nparams; }

static bool same_place(const sy_step *step, int a, int b) {
  return step->layouts && sy_same_offset(&step->operands[a], &step->operands[b]) &&
         sy_layout_equal(&step->layouts[a], &step->layouts[b]);
}

static void part_twins(sy_region *region) {
  region->twin->twin = NULL;
  region->twin = NULL;
}

// An argument cannot become its result if it is read after the result has been written to. In what follows, a result's
// first_step is the first that changes it, and steps count from 1.
static void check_read(const sy_plan *plan, const sy_address *at, int number) {
  for (const sy_shift *shift = at->shifts; shift; shift = shift->next) check_read(plan, &shift->index, number);
  sy_region *region = at->region;
  if (!region || !region->twin || !is_argument(plan, region)) return;
  if (region->twin->first_step && region->twin->first_step < number) part_twins(region);
}

static void check_write(const sy_step *step, int written, int number) {
  sy_region *result = step->operands[written].region;
  if (!result || !result->twin) return;
  bool unchanged = step->copies && step->operands[1].region == result->twin && same_place(step, 0, 1);
  if (!unchanged && !result->first_step) result->first_step = number;
  for (int i = step->nwritten; i < step->noperands && result->twin; i++) {
    if (step->operands[i].region == result->twin && !same_place(step, written, i)) part_twins(result);
  }
}

static void plan_reuse(sy_plan *plan, const sy_view *results) {
  int number = 1;
  for (const sy_step *step = plan->steps; step; step = step->next, number++) {
    for (int i = 0; i < step->noperands; i++) check_read(plan, &step->operands[i], number);
    for (int i = 0; i < step->nwritten; i++) check_write(step, i, number);
  }
  for (int i = 0; i < plan->nresults; i++) {
    const sy_region *argument = results[i].at.region->twin;
    plan->reuses[i] = argument ? argument->slot : -1;
  }
}

typedef struct tenant {
  sy_region *region;
  struct tenant *next;
} tenant;

// Notes the use, and appends a temporary that is new to the list that ends at *end.
static void note_use(sy_compiler *c, const sy_address *at, int number, tenant ***end) {
  for (const sy_shift *shift = at->shifts; shift; shift = shift->next) note_use(c, &shift->index, number, end);
  sy_region *region = at->region;
  if (!region || !region->temporary) return;
  region->last_step = number;
  if (region->first_step) return;
  region->first_step = number;
  tenant *added = SY_NEW(c, tenant, 1);
  added->region = region;
  **end = added;
  *end = &added->next;
}

// Puts the newcomer into the tightest gap among the living, who are listed by offset, or else after them.
static void move_in(tenant **living, tenant *newcomer) {
  sy_region *region = newcomer->region;
  tenant **best = NULL, **link = living;
  int64_t end = 0, best_gap = INT64_MAX;
  while (*link) {
    const sy_region *other = (*link)->region;
    if (other->last_step < region->first_step) {
      *link = (*link)->next;
      continue;
    }
    int64_t gap = other->offset - end;
    if (gap >= region->bytes && gap < best_gap) {
      best = link;
      best_gap = gap;
      region->offset = end;
    }
    end = other->offset + sy_round_up(other->bytes, SY_SCRATCH_ALIGNMENT);
    link = &(*link)->next;
  }
  if (!best) {
    best = link;
    region->offset = end;
  }
  newcomer->next = *best;
  *best = newcomer;
}

static void plan_slab(sy_compiler *c) {
  tenant *waiting = NULL, **end = &waiting, *living = NULL;
  int number = 1;
  for (const sy_step *step = c->plan->steps; step; step = step->next, number++) {
    for (int i = 0; i < step->noperands; i++) note_use(c, &step->operands[i], number, &end);
  }
  while (waiting) {
    tenant *newcomer = waiting;
    waiting = waiting->next;
    move_in(&living, newcomer);
    c->plan->slab_bytes = sy_max64(c->plan->slab_bytes, newcomer->region->offset + newcomer->region->bytes);
    if (c->plan->slab_bytes > INT64_MAX / 4) {
      sy_compiler_fail(c, sy_errorf(SY_EXHAUSTED, "the intermediate arrays are too large"));
    }
  }
}

void sy_plan_memory(sy_compiler *c, const sy_view *results) {
  plan_reuse(c->plan, results);
  plan_slab(c);
}
