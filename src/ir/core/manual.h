// What Shardy adds to a program whose arrays are divided among cores. Both ops are read, and never sent to a plugin.
#pragma once

#include "ir/core/placement.h"

// Gives x unchanged, and asks the compiler to shard it in this way. Here and below, a sharding must list its cuts.
sy_node *sy_constrain(sy_node *x, const sy_sharding *sharding);

// Each core runs the body on its parts of the operands, and gives its parts of the results. `shardings` has those of
// the operands and then of the results. Cores that are to give the same part are trusted to agree.
sy_node *sy_manual(sy_func *func, int nargs, sy_node *const *args, const sy_sharding *shardings, const sy_func *body);

sy_sharding sy_node_sharding(const sy_node *node, int index); // by its place in the builder's list
