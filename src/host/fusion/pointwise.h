// Pointwise ops, and regions made of them, as lazy expressions.
#pragma once

#include "host/fusion/expr.h"

sy_expr *sy_expr_op(sy_compiler *c, const sy_node *node, sy_expr *const *args);

// Applies a region on scalars to whole arrays. Returns the expression of each of its nodes, by id. Returns NULL if the
// region is too large or holds an op that is not pointwise.
sy_expr **sy_expr_region(sy_compiler *c, const sy_func *body, sy_expr *const *args);
