// The memory plan: which results may take over their donated arguments, and where each temporary lies in the slab.
//
// Steps are emitted as if every result had memory of its own. They are right either way, so reuse is decided
// afterwards.
#include <stdlib.h>

#include "host/compiler/lower.h"
#include "host/compiler/nest.h"

// Placing the largest temporaries first packs best, but takes quadratic time.
enum { MOST_SORTED = 4096 };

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

bool sy_same_place(const sy_step *step, int a, int b) {
  return step->layouts && sy_same_offset(&step->operands[a], &step->operands[b]) &&
         sy_layout_equal(&step->layouts[a], &step->layouts[b]);
}

static void part_twins(sy_region *region) {
  region->twin->twin = NULL;
  region->twin = NULL;
}

// An argument cannot become its result if it is read after the result has been written to. In what follows, a result's
// first_step is the first that changes it, and steps count from 1.
static void check_read(const sy_address *at, int number) {
  for (const sy_shift *shift = at->shifts; shift; shift = shift->next) check_read(&shift->index, number);
  sy_region *region = at->region;
  if (!region || !region->twin || !region->argument) return;
  if (region->twin->first_step && region->twin->first_step < number) part_twins(region);
}

static void check_write(const sy_step *step, int written, int number) {
  sy_region *result = step->operands[written].region;
  if (!result || !result->twin) return;
  bool unchanged = step->copies && step->operands[1].region == result->twin && sy_same_place(step, 0, 1);
  if (!unchanged && !result->first_step) result->first_step = number;
  for (int i = step->nwritten; i < step->noperands && result->twin; i++) {
    if (step->operands[i].region == result->twin && !sy_same_place(step, written, i)) part_twins(result);
  }
}

static void plan_reuse(sy_compiler *c, const sy_view *results) {
  sy_plan *plan = c->plan;
  int number = 1;
  for (const sy_step *step = c->steps; step; step = step->next, number++) {
    for (int i = 0; i < step->noperands; i++) check_read(&step->operands[i], number);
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

static sy_region *host_of(sy_region *region) { return region->host ? region->host : region; }

static bool needs_room(const sy_region *region) { return region->bytes && !region->host; }

// Whether the loop may write over operand i: it is the last to read that temporary, and only where it writes.
static bool can_overwrite(const sy_step *step, int i, int number) {
  const sy_region *in = step->operands[i].region, *out = step->operands[0].region;
  if (!in || !in->temporary || in == out || in->last_step != number || in->bytes != out->bytes) return false;
  for (int k = 0; k < step->noperands; k++) {
    if (step->operands[k].shifts) return false;
    if (step->operands[k].region != in) continue;
    if (!sy_same_place(step, 0, k) || step->loop->ports[k].width != step->loop->ports[0].width) return false;
  }
  return true;
}

static void run_in_place(const sy_step *step, int number) {
  sy_region *out = step->loop ? step->operands[0].region : NULL;
  if (!out || !out->temporary || out->first_step != number) return;
  for (int i = 1; i < step->noperands && !out->host; i++) {
    if (can_overwrite(step, i, number)) out->host = host_of(step->operands[i].region);
  }
}

// Puts the newcomer into the tightest gap among the tenants whose lives overlap its own, or else after them. They are
// listed by offset. If newcomers arrive in the order of their first steps, the dead are struck off.
static void move_in(tenant **tenants, tenant *newcomer, bool in_order) {
  sy_region *region = newcomer->region;
  int64_t end = 0, best_gap = INT64_MAX;
  for (tenant **link = tenants; *link;) {
    const sy_region *other = (*link)->region;
    bool dead = other->last_step < region->first_step;
    if (dead && in_order) {
      *link = (*link)->next;
      continue;
    }
    link = &(*link)->next;
    if (dead || other->first_step > region->last_step) continue;
    int64_t gap = other->offset - end;
    if (gap >= region->bytes && gap < best_gap) {
      best_gap = gap;
      region->offset = end;
    }
    end = sy_max64(end, other->offset + sy_round_up(other->bytes, SY_SCRATCH_ALIGNMENT));
  }
  if (best_gap == INT64_MAX) region->offset = end;
  while (*tenants && (*tenants)->region->offset < region->offset) tenants = &(*tenants)->next;
  newcomer->next = *tenants;
  *tenants = newcomer;
}

static int larger_first(const void *a, const void *b) {
  const sy_region *x = ((const tenant *)a)->region, *y = ((const tenant *)b)->region;
  return x->bytes != y->bytes ? (x->bytes < y->bytes ? 1 : -1) : x->first_step - y->first_step;
}

static void plan_slab(sy_compiler *c) {
  tenant *all = NULL, **end = &all, *placed = NULL;
  int number = 1, count = 0;
  for (const sy_step *step = c->steps; step; step = step->next, number++) {
    for (int i = 0; i < step->noperands; i++) note_use(c, &step->operands[i], number, &end);
  }
  number = 1;
  for (const sy_step *step = c->steps; step; step = step->next) run_in_place(step, number++);
  for (const tenant *t = all; t; t = t->next) {
    host_of(t->region)->last_step = t->region->last_step;
    count += needs_room(t->region);
  }
  tenant *queue = SY_NEW(c, tenant, count), *last = queue;
  for (const tenant *t = all; t; t = t->next) {
    if (needs_room(t->region)) (last++)->region = t->region;
  }
  if (count <= MOST_SORTED) qsort(queue, (size_t)count, sizeof *queue, larger_first);
  for (tenant *newcomer = queue; newcomer < last; newcomer++) {
    move_in(&placed, newcomer, count > MOST_SORTED);
    c->plan->slab_bytes = sy_max64(c->plan->slab_bytes, newcomer->region->offset + newcomer->region->bytes);
    if (c->plan->slab_bytes > INT64_MAX / 4) {
      sy_compiler_fail(c, sy_errorf(SY_EXHAUSTED, "the intermediate arrays are too large"));
    }
  }
  for (const tenant *t = all; t; t = t->next) t->region->offset = host_of(t->region)->offset;
}

void sy_plan_memory(sy_compiler *c, const sy_view *results) {
  plan_reuse(c, results);
  plan_slab(c);
}
