// Control flow. Regions are closed, like every function: what they need from outside comes in as parameters.
//
// Both ops have at least one result and may have any number, so check sy_module_failed() before reading results past
// SY_MAX_RESULTS. A loop whose results are unused need not run, unless it has a side effect.
#pragma once

#include "ir/core/ir.h"

enum { SY_WHILE_CONDITION, SY_WHILE_BODY }; // places in sy_node.regions

// Both regions take the `count` carried values. The condition returns one bool scalar, and the body the next values.
sy_node *sy_while(int count, sy_node *const *initial, const sy_func *condition, const sy_func *body);

// Whether the body returns this carried value unchanged. That is how a loop gets the values that it only reads.
static inline bool sy_while_keeps(const sy_node *loop, int index) {
  const sy_func *body = loop->regions[SY_WHILE_BODY];
  return body->results[index] == body->params[index];
}

// args[0] is an i32 scalar that picks the branch, the last one if it is out of range. Every branch takes the other
// operands, used or not, and all return the same types.
sy_node *sy_case(int nargs, sy_node *const *args, int nbranches, const sy_func *const *branches);

// A call to the client's function number {id}, as a composite whose decomposition only gives the types of its results.
// There must be at least one. `id` is below 2^53.
sy_node *sy_callback(sy_func *func, int64_t id, int nargs, sy_node *const *args, int nresults, const sy_type *results);

// Whether the node is a callback, or a loop, branch or manual computation with one inside. Such a node is never merged
// with another or left out, and those of one function run in the order of their ids.
bool sy_has_side_effect(const sy_node *node);
