// Copies a function node by node, so that a pass has only to say what it changes on the way.
#pragma once

#include "ir/core/ir.h"

// The node that is being copied.
typedef struct sy_node_copy {
  void *user;
  sy_func *into;
  const sy_node *original;
  sy_node **args; // the copies of its operands, which the pass may replace
  sy_node key;    // the original with those operands; sy_intern(into, &key) makes an unchanged copy
  // A pass that replaces a node of several results by separate values lists them here, in the module's memory.
  sy_node *const *results;
} sy_node_copy;

// What a pass changes. A callback that is NULL changes nothing.
typedef struct sy_rewrite {
  // Adds the parameter to `into`, and gives the value that stands for it.
  sy_node *(*parameter)(void *user, sy_func *into, const sy_node *original);
  // Gives the value that stands for the node, or NULL for an unchanged copy of copy->key.
  sy_node *(*node)(sy_node_copy *copy);
  // Gives what the function returns in this place, for which `value` was computed.
  sy_node *(*result)(void *user, int index, sy_node *value);
  // Whether regions and decompositions are copied by the same callbacks. Otherwise the key keeps the original's, which
  // must then belong to the module of `into`, or be replaced by the pass.
  bool nested;
} sy_rewrite;

// Copies the parameters, live nodes, results and donations of `func` into an empty function, and returns that function.
sy_func *sy_func_copy(const sy_func *func, sy_func *into, const sy_rewrite *rewrite, void *user);

// Creates an empty module that is placed like `module`. It borrows the placement's lists, so it must not outlive it.
sy_error *sy_module_create_like(const sy_module *module, sy_module **out);
