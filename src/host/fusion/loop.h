// Emitting the loops that evaluate lazy expressions.
//
// A loop follows the order of its store, in blocks of up to 1,024 elements. If a load runs across that order, the
// blocks are square. If such a load has 1 MiB or more, it is transposed by a step of its own first, which is faster.
#pragma once

#include "host/fusion/expr.h"

void sy_emit_store(sy_compiler *c, const sy_array_view *to, sy_expr *x);

// Stores several expressions in one pass, reading before writing. The views fit the same dimensions.
void sy_emit_stores(sy_compiler *c, int count, const sy_array_view *to, sy_expr *const *from);

// Reduces each row of x, which is [results, length], by `op`. The results go to `destination` if that suits; it may be
// NULL.
sy_expr *sy_emit_reduction(sy_compiler *c, sy_op op, sy_expr *x, int64_t results, int64_t length,
                           const sy_array_view *destination);