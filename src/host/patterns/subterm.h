// Reading a graph backwards from the root of a pattern. A subterm is a node whose dimensions are named after the root's
// axes, so no rule has to care how a program orders or broadcasts them.
#pragma once

#include "host/patterns/rewriter.h"

// A node as the root reads it. It is repeated along the axes that it lacks.
typedef struct sy_subterm {
  const sy_node *node;
  const int64_t *sizes; // of the axes
  // For each of its dimensions; one of size 1 has none. One that merges several has a number from SY_AXES up.
  int axes[SY_MAX_RANK];
} sy_subterm;

typedef uint32_t sy_axes; // a set

static inline sy_axes sy_axis_bit(int axis) { return axis == SY_NO_AXIS ? 0 : 1U << axis; }

sy_subterm sy_root_subterm(const sy_rewriter *r);
// Looks through transposes, broadcasts, reshapes that cut no axis, and conversions to f32 from a half type.
sy_subterm sy_subterm_source(sy_subterm t);
sy_subterm sy_subterm_operand(sy_subterm t, int i); // the source of an operand of a pointwise op
// Whether `op` computes *t, perhaps before a rounding to a half type, which may be skipped. If so, *t becomes that op.
bool sy_subterm_is(sy_subterm *t, sy_op op);
bool sy_subterm_same(sy_subterm a, sy_subterm b);
sy_axes sy_subterm_axes(sy_subterm t);
double sy_subterm_number(sy_subterm t); // the value of every element, or NaN if that is not known
// If *t is op(x, number), in either order where the op commutes, *t becomes x. Otherwise it gives NaN.
double sy_subterm_take_number(sy_subterm *t, sy_op op);
// If *t is a sum or maximum over the whole of one axis, *t becomes what is reduced. Gives the reduction, or NULL.
const sy_node *sy_subterm_take_reduction(const sy_rewriter *r, sy_subterm *t, sy_op op, int axis);

// The dimensions of an array. Each is some axes in rising order, and then some more.
typedef struct sy_arrangement {
  int rank;
  sy_axes dims[SY_MAX_RANK][2];
} sy_arrangement;

sy_arrangement sy_root_arrangement(const sy_rewriter *r);
// The term in the new function. A dimension with none of the axes `wanted` gets size 1; the term must lack them too.
sy_node *sy_arrange(sy_rewriter *r, sy_subterm t, const sy_arrangement *to, sy_axes wanted);
sy_node *sy_as_root(sy_rewriter *r, sy_node *x, const sy_arrangement *from); // in the root's order and type
