// Starting an update of an array in place, for dynamic_update_slice, scatter and the values that a loop carries.
//
// An update starts with a copy of the old array, which passes/coalesce.c drops if nothing needs the old array
// afterwards. A lazy value that still reads the old array would keep that copy alive, so such values are stored first
// if they are small.
#include "host/lower/ops.h"

enum { CHEAP_COPY_BYTES = 1024 };

typedef struct sy_reader {
  sy_fact *fact;
  struct sy_reader *next;
} reader;

static bool may_be_taken_over(const sy_allocation *allocation) {
  return (allocation->temporary || allocation->alias) && allocation->bytes > CHEAP_COPY_BYTES;
}

// Adds the values before the update to the lists of readers of the arrays that they load. Each value is listed once, by
// the first update that follows it.
static void list_readers(sy_compiler *c, const sy_node *update) {
  for (int id = update->id - 1; id >= 0 && !c->facts[id].listed; id--) {
    sy_fact *fact = &c->facts[id];
    fact->listed = true;
    if (fact->last_user < update->id || !fact->value.expr) continue;
    sy_exprs nodes = sy_expr_nodes(c, 1, &fact->value.expr);
    for (int i = 0; i < nodes.n; i++) {
      if (nodes.v[i]->kind != SY_EXPR_LOAD || !may_be_taken_over(nodes.v[i]->view->at.allocation)) continue;
      sy_allocation *array = nodes.v[i]->view->at.allocation;
      if (array->readers && array->readers->fact == fact) continue;
      reader *added = SY_NEW(c, reader, 1);
      *added = (reader){fact, array->readers};
      array->readers = added;
    }
  }
}

// Whether a reader of `old` would read it after the update has begun. The lowering of dynamic_update_slice checks its
// own update operand.
static bool reads_late(sy_compiler *c, const sy_fact *fact, const sy_node *update, const sy_expr *old) {
  if (fact->last_user != update->id) return fact->last_user > update->id;
  if (update->op == SY_OP_DYNAMIC_UPDATE_SLICE && fact == sy_fact_of(c, update->args[1])) return false;
  return fact->value.expr != old;
}

// Stores the values that would read the array late, unless that costs more than the copy which it saves.
static void store_late_readers(sy_compiler *c, const sy_node *update, const sy_expr *old) {
  list_readers(c, update);
  sy_allocation *array = old->view->at.allocation;
  int64_t room = array->bytes;
  for (const reader *r = array->readers; r && room > 0; r = r->next) {
    if (reads_late(c, r->fact, update, old)) room -= sy_type_bytes(&r->fact->value.type);
  }
  if (room <= 0) return;
  for (; array->readers; array->readers = array->readers->next) {
    sy_fact *fact = array->readers->fact;
    if (reads_late(c, fact, update, old)) sy_materialize(c, &fact->value, sy_stored_dtype(&fact->value));
  }
}

void sy_start_update(sy_compiler *c, const sy_node *node, const sy_array_view *destination, sy_expr *old) {
  const sy_allocation *allocation = old->kind == SY_EXPR_LOAD && !old->uniform ? old->view->at.allocation : NULL;
  if (allocation && allocation != destination->at.allocation &&
      allocation->bytes == destination->at.allocation->bytes && may_be_taken_over(allocation))
    store_late_readers(c, node, old);
  destination->at.allocation->updated = true;
  sy_emit_store(c, destination, old);
}
