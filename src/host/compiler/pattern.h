// Finding fused ops in plain StableHLO. A rule looks backwards from one node, the root, and gives its replacement.
//
// Rules see arrays as terms, whose dimensions are named, so no rule cares how a program orders or broadcasts them.
#pragma once

#include "host/compiler/lower.h"
#include "ir/core/build.h"

// The root's dimensions are the axes from 0. Those from SY_INNER_AXIS are for dimensions that were summed over.
enum { SY_NO_AXIS = -1, SY_INNER_AXIS = SY_MAX_RANK, SY_AXES = SY_INNER_AXIS + 2 };

// A node as the root reads it. It is repeated along the axes that it lacks.
typedef struct sy_term {
  const sy_node *node;
  const int64_t *sizes; // of the axes
  // For each of its dimensions; one of size 1 has none. One that merges several has a number from SY_AXES up.
  int axes[SY_MAX_RANK];
} sy_term;

typedef uint32_t sy_axes; // a set

static inline sy_axes sy_axis(int axis) { return axis == SY_NO_AXIS ? 0 : 1U << axis; }

typedef struct sy_rewriter {
  sy_compiler *c;
  const sy_func *from;
  const sy_node *root;
  int64_t sizes[SY_AXES];
  bool *live;
  int *joins;    // for each node, the first one that all its ways to a result pass through; NULL until it is needed
  sy_func *into; // NULL until a rule applies
  sy_node **copies;
  int ncopied;
} sy_rewriter;

sy_term sy_root_term(const sy_rewriter *r);
// Looks through transposes, broadcasts, reshapes that cut no axis, and conversions to f32 from a half type.
sy_term sy_term_source(sy_term t);
sy_term sy_term_operand(sy_term t, int i); // the source of an operand of a pointwise op
// Whether `op` computes *t, perhaps before a rounding to a half type, which may be skipped. If so, *t becomes that op.
bool sy_term_is(sy_term *t, sy_op op);
bool sy_term_same(sy_term a, sy_term b);
sy_axes sy_term_axes(sy_term t);
double sy_term_number(sy_term t); // the value of every element, or NaN if that is not known
// If *t is op(x, number), in either order where the op commutes, *t becomes x. Otherwise it gives NaN.
double sy_term_take_number(sy_term *t, sy_op op);
// If *t is a sum or maximum over the whole of one axis, *t becomes what is reduced. Gives the reduction, or NULL.
const sy_node *sy_term_take_reduction(const sy_rewriter *r, sy_term *t, sy_op op, int axis);

// The dimensions of an array. Each is some axes in rising order, and then some more.
typedef struct sy_arrangement {
  int rank;
  sy_axes dims[SY_MAX_RANK][2];
} sy_arrangement;

sy_arrangement sy_root_arrangement(const sy_rewriter *r);
// The term in the new function. A dimension with none of the axes `wanted` gets size 1; the term must lack them too.
sy_node *sy_arrange(sy_rewriter *r, sy_term t, const sy_arrangement *to, sy_axes wanted);
sy_node *sy_as_root(sy_rewriter *r, sy_node *x, const sy_arrangement *from); // in the root's order and type

// Whether only the root needs the node and what is computed from it.
bool sy_is_confined(sy_rewriter *r, const sy_node *node);
sy_node *sy_copy_of(sy_rewriter *r, const sy_node *node); // in the new function
// The first result of a composite that has a kernel.
sy_node *sy_fused(sy_rewriter *r, const sy_node *key, int nresults, const sy_type *results);

// (q, k, v, bias?, mask?) -> y; {scale, causal, precision, exact_scores, bias, mask, fill}. It is
// SY_COMPOSITE_ATTENTION, except that a score which the boolean mask or `causal` hides becomes `fill`, and that a row
// of -inf gives NaN. With exact_scores, the precision is only that of the second product.
#define SY_COMPOSITE_PLAIN_ATTENTION "systolic.plain_attention"

// The rules. Each gives NULL if it does not apply.
sy_node *sy_find_attention(sy_rewriter *r);
sy_node *sy_find_softmax(sy_rewriter *r);
sy_node *sy_find_norm(sy_rewriter *r);
sy_node *sy_find_gelu(sy_rewriter *r);
sy_node *sy_find_unpooling(sy_rewriter *r);
