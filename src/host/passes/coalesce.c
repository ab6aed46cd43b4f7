// Drops the copy with which an update of an array starts, if nothing needs the old array afterwards. A chain of small
// updates then shares one array, and none of them costs a pass over it.
#include "host/exec/nest.h"
#include "host/passes/passes.h"

// When an allocation is used and written. Steps count from 1.
typedef struct sy_usage {
  int first, last, last_write;
  int change; // the first step after `first` that writes it, or 0
  const sy_draft_step *changer;
  sy_allocation *successor; // the allocation that has taken its place
} sy_usage;

static sy_usage *usage_of(sy_compiler *c, sy_allocation *allocation) {
  if (!allocation->usage) allocation->usage = SY_NEW(c, sy_usage, 1);
  return allocation->usage;
}

static void note_mention(sy_compiler *c, const sy_address *at, int number) {
  for (const sy_dynamic_offset *shift = at->shifts; shift; shift = shift->next) note_mention(c, &shift->index, number);
  if (!at->allocation) return;
  sy_usage *usage = usage_of(c, at->allocation);
  if (!usage->first) usage->first = number;
  usage->last = number;
}

static void note_step(sy_compiler *c, const sy_draft_step *step, int number) {
  for (int i = 0; i < step->noperands; i++) {
    note_mention(c, &step->operands[i], number);
    sy_usage *usage = i < step->nwritten && step->operands[i].allocation ? step->operands[i].allocation->usage : NULL;
    if (!usage) continue;
    usage->last_write = number;
    if (usage->change || usage->first == number) continue;
    usage->change = number;
    usage->changer = step;
  }
}

// The allocation that has taken the place of this one, if any has. Chains are halved on the way.
static sy_allocation *resolve(sy_allocation *allocation) {
  while (allocation && allocation->usage->successor) {
    sy_allocation *next = allocation->usage->successor;
    if (next->usage->successor) allocation->usage->successor = next->usage->successor;
    allocation = allocation->usage->successor;
  }
  return allocation;
}

static void redirect(sy_address *at) {
  for (sy_dynamic_offset *shift = (sy_dynamic_offset *)at->shifts; shift; shift = (sy_dynamic_offset *)shift->next)
    redirect(&shift->index);
  at->allocation = resolve(at->allocation);
}

static bool shifts_by(const sy_address *at, const sy_allocation *allocation) {
  for (const sy_dynamic_offset *shift = at->shifts; shift; shift = shift->next) {
    if (resolve(shift->index.allocation) == allocation || shifts_by(&shift->index, allocation)) return true;
  }
  return false;
}

// Whether the step reads `from` only at the positions at which it writes `to`.
static bool reads_where_it_writes(const sy_draft_step *step, const sy_allocation *from, const sy_allocation *to) {
  if (!step->loop || step->operands[0].allocation != to) return false;
  for (int i = 0; i < step->noperands; i++) {
    if (shifts_by(&step->operands[i], from)) return false;
    if (resolve(step->operands[i].allocation) != from) continue;
    if (!sy_same_place(step, 0, i) || step->loop->ports[i].width != step->loop->ports[0].width) return false;
  }
  return true;
}

static bool copies_whole_temporary(const sy_draft_step *step) {
  const sy_address *to = &step->operands[0], *from = &step->operands[1];
  return from->allocation->temporary && from->allocation != to->allocation &&
         from->allocation->bytes == to->allocation->bytes && !from->offset && !from->shifts &&
         sy_same_place(step, 0, 1) && sy_layout_is_permutation(&step->layouts[0]);
}

// Whether the copy is the first use of its destination, and the source is not used once either has changed.
static bool is_needless(const sy_compiler *c, const sy_draft_step *copy, int number) {
  const sy_allocation *to = copy->operands[0].allocation, *from = copy->operands[1].allocation;
  const sy_usage *fresh = to->usage, *old = from->usage;
  if (!c->in_control_flow && !to->updated && !from->updated) return false;
  if (!copies_whole_temporary(copy) || fresh->first != number || old->last_write > number) return false;
  return !fresh->change || old->last < fresh->change ||
         (old->last == fresh->change && reads_where_it_writes(fresh->changer, from, to));
}

void sy_coalesce(sy_compiler *c) {
  int number = 1;
  for (const sy_draft_step *step = c->steps; step; step = step->next) note_step(c, step, number++);
  number = 1;
  for (sy_draft_step **link = &c->steps; *link; number++) {
    sy_draft_step *step = *link;
    if (step->copies) redirect(&step->operands[1]);
    if (!step->copies || !is_needless(c, step, number)) {
      link = &step->next;
      continue;
    }
    *link = step->next;
    sy_usage *fresh = step->operands[0].allocation->usage, *old = step->operands[1].allocation->usage;
    old->successor = step->operands[0].allocation;
    fresh->first = old->first;
    if (old->last > fresh->last) fresh->last = old->last;
  }
  for (sy_draft_step *step = c->steps; step; step = step->next) {
    for (int i = 0; i < step->noperands; i++) redirect(&step->operands[i]);
  }
}
