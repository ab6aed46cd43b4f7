// What distances and their gradients share.
#pragma once

#include "ir/algorithms/nodes.h"

typedef sy_node *sy_pair_formula(sy_node *const *args, double order);

// Applies a formula that works on the differences of all pairs of points. args[0] holds the other points [..., S, M]
// and args[1] the points [..., R, M]. Further arguments and the result have R rows too. A plugin may keep those
// differences in memory, so a loop takes many points a block at a time.
sy_node *sy_over_pairs(sy_pair_formula *formula, int count, sy_node **args, double order);
