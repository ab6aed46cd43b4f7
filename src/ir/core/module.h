// What a module and a function hold beyond their public fields.
#pragma once

#include "base/map.h"
#include "ir/core/placement.h"

typedef struct sy_intern_slot {
  uint64_t hash;
  sy_node *node;
} sy_intern_slot;

typedef struct sy_func_state {
  sy_func func;
  int node_capacity, param_capacity;
  sy_intern_slot *slots; // open addressing; twice as many as node_capacity
  int64_t weight;        // nodes, with those of their bodies
  int depth;             // of the bodies below
  int *donors;           // for each result, 1 + the parameter that was last donated to it, or 0
  bool returned;
  bool has_side_effect; // see control.h
  bool frozen;          // it is some node's body; refusing it new bodies from then on rules out cycles
} sy_func_state;

struct sy_module {
  sy_arena arena;
  sy_error *error;
  sy_func_state main;
  sy_map combiners;
  sy_placement placement;
  sy_node placeholder;
  sy_node *placeholder_results[SY_MAX_RESULTS];
};

static inline sy_func_state *sy_state(const sy_func *func) { return (sy_func_state *)func; }

// From the module's arena. Without memory the module fails and these give NULL.
void *sy_module_zalloc(sy_module *module, size_t bytes);
void *sy_module_copy(sy_module *module, const void *data, size_t bytes);

sy_node *sy_func_fail(sy_func *func, sy_error *error); // gives the placeholder
// Makes the PARAMETER or RESULT node of this index. `of` is the node that has the result. NULL on failure.
sy_node *sy_func_append_indexed(sy_func *func, sy_op op, const sy_type *type, int index, sy_node *of);
