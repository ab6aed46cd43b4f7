// The memory plan: which results may take over their donated arguments, and where each temporary lies in the slab.
//
// A donated argument becomes its result if nothing reads it after the result has been written to, other than at the
// very position being written. A loop may overwrite a temporary that it is the last to read. The other temporaries are
// packed into the slab by their live ranges, largest first.
#include <stdlib.h>

#include "host/exec/nest.h"
#include "host/passes/passes.h"

// Placing the largest temporaries first packs best, but takes quadratic time.
enum { MOST_SORTED = 4096 };

static void drop_alias(sy_allocation *allocation) {
  allocation->alias->alias = NULL;
  allocation->alias = NULL;
}

// An argument cannot become its result if it is read after the result has been written to. In what follows, a result's
// first_step is the first that changes it, and steps count from 1.
static void check_read(const sy_address *at, int number) {
  for (const sy_dynamic_offset *shift = at->shifts; shift; shift = shift->next) check_read(&shift->index, number);
  sy_allocation *allocation = at->allocation;
  if (!allocation || !allocation->alias || !allocation->argument) return;
  if (allocation->alias->first_step && allocation->alias->first_step < number) drop_alias(allocation);
}

static void check_write(const sy_draft_step *step, int written, int number) {
  sy_allocation *result = step->operands[written].allocation;
  if (!result || !result->alias) return;
  bool unchanged = step->copies && step->operands[1].allocation == result->alias && sy_same_place(step, 0, 1);
  if (!unchanged && !result->first_step) result->first_step = number;
  for (int i = step->nwritten; i < step->noperands && result->alias; i++) {
    if (step->operands[i].allocation == result->alias && !sy_same_place(step, written, i)) drop_alias(result);
  }
}

static void plan_reuse(sy_compiler *c, const sy_array_view *results) {
  sy_plan *plan = c->plan;
  int number = 1;
  for (const sy_draft_step *step = c->steps; step; step = step->next, number++) {
    for (int i = 0; i < step->noperands; i++) check_read(&step->operands[i], number);
    for (int i = 0; i < step->nwritten; i++) check_write(step, i, number);
  }
  for (int i = 0; i < plan->nresults; i++) {
    const sy_allocation *argument = results[i].at.allocation->alias;
    plan->reuses[i] = argument ? argument->slot : -1;
  }
}

typedef struct live_range {
  sy_allocation *allocation;
  struct live_range *next;
} live_range;

// Notes the use, and appends a temporary that is new to the list that ends at *end.
static void note_use(sy_compiler *c, const sy_address *at, int number, live_range ***end) {
  for (const sy_dynamic_offset *shift = at->shifts; shift; shift = shift->next) note_use(c, &shift->index, number, end);
  sy_allocation *allocation = at->allocation;
  if (!allocation || !allocation->temporary) return;
  allocation->last_step = number;
  if (allocation->first_step) return;
  allocation->first_step = number;
  live_range *added = SY_NEW(c, live_range, 1);
  added->allocation = allocation;
  **end = added;
  *end = &added->next;
}

static sy_allocation *owner_of(sy_allocation *allocation) {
  return allocation->overwrites ? allocation->overwrites : allocation;
}

static bool needs_room(const sy_allocation *allocation) { return allocation->bytes && !allocation->overwrites; }

// Whether the loop may write over operand i: it is the last to read that temporary, and only where it writes.
static bool can_overwrite(const sy_draft_step *step, int i, int number) {
  const sy_allocation *in = step->operands[i].allocation, *out = step->operands[0].allocation;
  if (!in || !in->temporary || in == out || in->last_step != number || in->bytes != out->bytes) return false;
  for (int k = 0; k < step->noperands; k++) {
    if (step->operands[k].shifts) return false;
    if (step->operands[k].allocation != in) continue;
    if (!sy_same_place(step, 0, k) || step->loop->ports[k].width != step->loop->ports[0].width) return false;
  }
  return true;
}

static void run_in_place(const sy_draft_step *step, int number) {
  sy_allocation *out = step->loop ? step->operands[0].allocation : NULL;
  if (!out || !out->temporary || out->first_step != number) return;
  for (int i = 1; i < step->noperands && !out->overwrites; i++) {
    if (can_overwrite(step, i, number)) out->overwrites = owner_of(step->operands[i].allocation);
  }
}

// Puts a live range into the tightest gap among the placed ones that overlap it in time, or else after them. The placed
// ranges are listed by offset. If ranges arrive in the order of their first steps, those that have ended are taken off
// the list.
static void place_range(live_range **ranges, live_range *range, bool in_order) {
  sy_allocation *allocation = range->allocation;
  int64_t end = 0, best_gap = INT64_MAX;
  for (live_range **link = ranges; *link;) {
    const sy_allocation *other = (*link)->allocation;
    bool dead = other->last_step < allocation->first_step;
    if (dead && in_order) {
      *link = (*link)->next;
      continue;
    }
    link = &(*link)->next;
    if (dead || other->first_step > allocation->last_step) continue;
    int64_t gap = other->offset - end;
    if (gap >= allocation->bytes && gap < best_gap) {
      best_gap = gap;
      allocation->offset = end;
    }
    end = sy_max64(end, other->offset + sy_round_up(other->bytes, SY_SCRATCH_ALIGNMENT));
  }
  if (best_gap == INT64_MAX) allocation->offset = end;
  while (*ranges && (*ranges)->allocation->offset < allocation->offset) ranges = &(*ranges)->next;
  range->next = *ranges;
  *ranges = range;
}

static int larger_first(const void *a, const void *b) {
  const sy_allocation *x = ((const live_range *)a)->allocation, *y = ((const live_range *)b)->allocation;
  return x->bytes != y->bytes ? (x->bytes < y->bytes ? 1 : -1) : x->first_step - y->first_step;
}

static void plan_slab(sy_compiler *c) {
  live_range *all = NULL, **end = &all, *placed = NULL;
  int number = 1, count = 0;
  for (const sy_draft_step *step = c->steps; step; step = step->next, number++) {
    for (int i = 0; i < step->noperands; i++) note_use(c, &step->operands[i], number, &end);
  }
  number = 1;
  for (const sy_draft_step *step = c->steps; step; step = step->next) run_in_place(step, number++);
  for (const live_range *t = all; t; t = t->next) {
    owner_of(t->allocation)->last_step = t->allocation->last_step;
    count += needs_room(t->allocation);
  }
  live_range *queue = SY_NEW(c, live_range, count), *last = queue;
  for (const live_range *t = all; t; t = t->next) {
    if (needs_room(t->allocation)) (last++)->allocation = t->allocation;
  }
  if (count <= MOST_SORTED) qsort(queue, (size_t)count, sizeof *queue, larger_first);
  for (live_range *range = queue; range < last; range++) {
    place_range(&placed, range, count > MOST_SORTED);
    c->plan->slab_bytes = sy_max64(c->plan->slab_bytes, range->allocation->offset + range->allocation->bytes);
    if (c->plan->slab_bytes > INT64_MAX / 4) {
      sy_compiler_fail(c, sy_errorf(SY_EXHAUSTED, "the intermediate arrays are too large"));
    }
  }
  for (const live_range *t = all; t; t = t->next) t->allocation->offset = owner_of(t->allocation)->offset;
}

void sy_plan_memory(sy_compiler *c, const sy_array_view *results) {
  plan_reuse(c, results);
  plan_slab(c);
}
