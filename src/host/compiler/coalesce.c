// Leaving out the copy with which an update of an array starts, when nothing needs the old array afterwards. A small
// update then costs no pass over a large array, however many of them follow one another.
#include "host/compiler/lower.h"
#include "host/compiler/nest.h"

enum { CHEAP_COPY_BYTES = 1024 };

typedef struct reader {
  sy_fact *fact;
  struct reader *next;
} reader;

// What is known of a region. Steps count from 1.
typedef struct sy_usage {
  reader *readers; // the values that load it, and have not been stored for the sake of an update
  bool updated;    // an update starts by copying to it
  int first, last, last_write;
  int change; // the first step after `first` that writes it, or 0
  const sy_step *changer;
  sy_region *successor; // which has taken its place
} sy_usage;

static sy_usage *usage_of(sy_compiler *c, sy_region *region) {
  if (!region->usage) region->usage = SY_NEW(c, sy_usage, 1);
  return region->usage;
}

static bool may_be_taken_over(const sy_region *region) {
  return (region->temporary || region->twin) && region->bytes > CHEAP_COPY_BYTES;
}

// Each value is listed once, by the first update that follows it.
static void list_readers(sy_compiler *c, const sy_node *update) {
  for (int id = update->id - 1; id >= 0 && !c->facts[id].listed; id--) {
    sy_fact *fact = &c->facts[id];
    fact->listed = true;
    if (fact->last_user < update->id || !fact->value.expr) continue;
    sy_exprs nodes = sy_expr_nodes(c, 1, &fact->value.expr);
    for (int i = 0; i < nodes.n; i++) {
      if (nodes.v[i]->kind != SY_EXPR_LOAD || !may_be_taken_over(nodes.v[i]->view->at.region)) continue;
      sy_usage *usage = usage_of(c, nodes.v[i]->view->at.region);
      if (usage->readers && usage->readers->fact == fact) continue;
      reader *added = SY_NEW(c, reader, 1);
      *added = (reader){fact, usage->readers};
      usage->readers = added;
    }
  }
}

// Whether a reader of `old` would read it once the update has begun. dynamic_update_slice sees to its own operand.
static bool reads_late(sy_compiler *c, const sy_fact *fact, const sy_node *update, const sy_expr *old) {
  if (fact->last_user != update->id) return fact->last_user > update->id;
  if (update->op == SY_OP_DYNAMIC_UPDATE_SLICE && fact == sy_fact_of(c, update->args[1])) return false;
  return fact->value.expr != old;
}

// Stores the values that would read the array late, unless that costs more than the copy which it saves.
static void store_late_readers(sy_compiler *c, const sy_node *update, const sy_expr *old) {
  list_readers(c, update);
  sy_usage *usage = usage_of(c, old->view->at.region);
  int64_t room = old->view->at.region->bytes;
  for (const reader *r = usage->readers; r && room > 0; r = r->next) {
    if (reads_late(c, r->fact, update, old)) room -= sy_type_bytes(&r->fact->value.type);
  }
  if (room <= 0) return;
  for (; usage->readers; usage->readers = usage->readers->next) {
    sy_fact *fact = usage->readers->fact;
    if (reads_late(c, fact, update, old)) sy_materialize(c, &fact->value, sy_stored_dtype(&fact->value));
  }
}

void sy_start_update(sy_compiler *c, const sy_node *node, const sy_view *home, sy_expr *old) {
  const sy_region *region = old->kind == SY_EXPR_LOAD && !old->uniform ? old->view->at.region : NULL;
  if (region && region != home->at.region && region->bytes == home->at.region->bytes && may_be_taken_over(region))
    store_late_readers(c, node, old);
  usage_of(c, home->at.region)->updated = true;
  sy_store(c, home, old);
}

static void note_mention(sy_compiler *c, const sy_address *at, int number) {
  for (const sy_shift *shift = at->shifts; shift; shift = shift->next) note_mention(c, &shift->index, number);
  if (!at->region) return;
  sy_usage *usage = usage_of(c, at->region);
  if (!usage->first) usage->first = number;
  usage->last = number;
}

static void note_step(sy_compiler *c, const sy_step *step, int number) {
  for (int i = 0; i < step->noperands; i++) {
    note_mention(c, &step->operands[i], number);
    sy_usage *usage = i < step->nwritten && step->operands[i].region ? step->operands[i].region->usage : NULL;
    if (!usage) continue;
    usage->last_write = number;
    if (usage->change || usage->first == number) continue;
    usage->change = number;
    usage->changer = step;
  }
}

// The region that has taken the place of this one, if any has. Chains are halved on the way.
static sy_region *resolve(sy_region *region) {
  while (region && region->usage->successor) {
    sy_region *next = region->usage->successor;
    if (next->usage->successor) region->usage->successor = next->usage->successor;
    region = region->usage->successor;
  }
  return region;
}

static void redirect(sy_address *at) {
  for (sy_shift *shift = (sy_shift *)at->shifts; shift; shift = (sy_shift *)shift->next) redirect(&shift->index);
  at->region = resolve(at->region);
}

static bool shifts_by(const sy_address *at, const sy_region *region) {
  for (const sy_shift *shift = at->shifts; shift; shift = shift->next) {
    if (resolve(shift->index.region) == region || shifts_by(&shift->index, region)) return true;
  }
  return false;
}

// Whether the step reads `from` only at the positions at which it writes `to`.
static bool reads_where_it_writes(const sy_step *step, const sy_region *from, const sy_region *to) {
  if (!step->loop || step->operands[0].region != to) return false;
  for (int i = 0; i < step->noperands; i++) {
    if (shifts_by(&step->operands[i], from)) return false;
    if (resolve(step->operands[i].region) != from) continue;
    if (!sy_same_place(step, 0, i) || step->loop->ports[i].width != step->loop->ports[0].width) return false;
  }
  return true;
}

static bool copies_whole_temporary(const sy_step *step) {
  const sy_address *to = &step->operands[0], *from = &step->operands[1];
  return from->region->temporary && from->region != to->region && from->region->bytes == to->region->bytes &&
         !from->offset && !from->shifts && sy_same_place(step, 0, 1) && sy_layout_is_permutation(&step->layouts[0]);
}

// Whether the copy is the first use of its destination, and the source is not used once either has changed.
static bool is_needless(const sy_compiler *c, const sy_step *copy, int number) {
  const sy_region *to = copy->operands[0].region, *from = copy->operands[1].region;
  const sy_usage *fresh = to->usage, *old = from->usage;
  if (!c->in_control_flow && !fresh->updated && !old->updated) return false;
  if (!copies_whole_temporary(copy) || fresh->first != number || old->last_write > number) return false;
  return !fresh->change || old->last < fresh->change ||
         (old->last == fresh->change && reads_where_it_writes(fresh->changer, from, to));
}

void sy_coalesce(sy_compiler *c) {
  int number = 1;
  for (const sy_step *step = c->steps; step; step = step->next) note_step(c, step, number++);
  number = 1;
  for (sy_step **link = &c->steps; *link; number++) {
    sy_step *step = *link;
    if (step->copies) redirect(&step->operands[1]);
    if (!step->copies || !is_needless(c, step, number)) {
      link = &step->next;
      continue;
    }
    *link = step->next;
    sy_usage *fresh = step->operands[0].region->usage, *old = step->operands[1].region->usage;
    old->successor = step->operands[0].region;
    fresh->first = old->first;
    if (old->last > fresh->last) fresh->last = old->last;
  }
  for (sy_step *step = c->steps; step; step = step->next) {
    for (int i = 0; i < step->noperands; i++) redirect(&step->operands[i]);
  }
}
