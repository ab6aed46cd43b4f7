// XLA's CPU plugin fuses the computation of an update into its dynamic_update_slice, which it runs in place. It avoids
// that if the update reads the same array, but not if a reshape lies between them. The update then reads elements that
// it has already overwritten. A scatter of one window is turned into such an update too.
//
// The plugin merges equal values and moves reshapes about, so any array of that size may turn out to be the same one.
// An update that is computed from one is therefore stored first.
#include "runtime/target/xla_cpu/overlap.h"

#include "ir/core/copy.h"
#include "runtime/target/xla_cpu/in_place.h"

enum { LONGEST_SEARCH = 64 };

// Whether a fusion that computes x might read the array. After *budget nodes it is assumed to.
static bool may_read(const sy_node *x, const sy_type *array, int *budget) {
  if (x->op == SY_OP_CONSTANT || x->op == SY_OP_IOTA) return false;
  const bool as_large =
      sy_type_count(&x->type) >= sy_type_count(array) || sy_type_bytes(&x->type) == sy_type_bytes(array);
  if (as_large || --*budget < 0) return true;
  const bool stored = x->op == SY_OP_WHILE || x->op == SY_OP_SORT;
  for (int i = 0; i < x->nargs && !stored; i++) {
    if (may_read(x->args[i], array, budget)) return true;
  }
  return false;
}

// Returns the place of the node's update if that is one window, and otherwise 0.
static int place_of_window(const sy_node *node) {
  if (node->op == SY_OP_DYNAMIC_UPDATE_SLICE) return 1;
  const bool scatters = node->op == SY_OP_SCATTER && node->nargs == 3;
  return scatters && sy_type_count(&node->args[1]->type) == node->attrs[SY_SCATTER_INDEX_MAP].n ? 2 : 0;
}

static sy_node *store_update(sy_node_copy *copy) {
  const sy_node *node = copy->original;
  const int place = place_of_window(node);
  int budget = LONGEST_SEARCH;
  if (place && sy_type_count(&node->args[place]->type) > 1 && may_read(node->args[place], &node->type, &budget))
    copy->args[place] = sy_unfused(copy->args[place]);
  return NULL;
}

void sy_separate_overlaps(const sy_func *func, sy_func *into) {
  sy_func_copy(func, into, &(sy_rewrite){.node = store_update, .nested = true}, NULL);
}
