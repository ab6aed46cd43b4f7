// The state of the search for patterns. A rule looks backwards from one node, the root, and builds the root's
// replacement in a copy of the function. That copy is made only once a rule applies.
#pragma once

#include "host/core/compiler.h"
#include "host/core/traits.h"
#include "ir/core/build.h"

// The root's dimensions are the axes from 0. Those from SY_INNER_AXIS are for dimensions that were summed over.
enum { SY_NO_AXIS = -1, SY_INNER_AXIS = SY_MAX_RANK, SY_AXES = SY_INNER_AXIS + 2 };

typedef struct sy_rewriter {
  sy_compiler *c;
  const sy_func *from;
  const sy_node *root;
  int64_t sizes[SY_AXES];
  bool *live;
  int *joins;    // the immediate post-dominator of each node; NULL until it is needed
  sy_func *into; // NULL until a rule applies
  sy_node **copies;
  int ncopied;
} sy_rewriter;

// Whether only the root needs the node and what is computed from it.
bool sy_is_confined(sy_rewriter *r, const sy_node *node);
sy_node *sy_copy_of(sy_rewriter *r, const sy_node *node); // in the new function
// The first result of a composite that has a kernel.
sy_node *sy_fused(sy_rewriter *r, const sy_node *key, int nresults, const sy_type *results);

// Returns the rewritten function, or the original if no rule has applied.
const sy_func *sy_finish_rewriting(sy_rewriter *r);