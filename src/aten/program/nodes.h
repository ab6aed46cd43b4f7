// Array operations in PyTorch's terms, over the IR's builders. They know nothing of tensors or calls.
#pragma once

#include "aten/tensor/list.h"
#include "ir/core/build.h"

// i32 wherever it can count to `size`, because a TPU only emulates 64-bit types.
static inline sy_dtype sy_index_dtype(int64_t size) { return size <= INT32_MAX ? SY_I32 : SY_I64; }

static inline bool sy_is_half(sy_dtype dtype) { return dtype == SY_F16 || dtype == SY_BF16; }

static inline sy_node *sy_like_int(const sy_node *x, int64_t value) {
  return sy_splat_int(x->func, x->type.dtype, sy_dims(x), value);
}
static inline sy_node *sy_widen(sy_node *x) { return sy_convert(x, sy_compute_dtype(x->type.dtype)); }
static inline sy_node *sy_plus(sy_node *x, double value) { return sy_add(x, sy_like(x, value)); }
static inline sy_node *sy_times(sy_node *x, double value) { return sy_mul(x, sy_like(x, value)); }
static inline sy_node *sy_over(sy_node *x, double value) { return sy_div(x, sy_like(x, value)); }
static inline sy_node *sy_from(double value, sy_node *x) { return sy_sub(sy_like(x, value), x); }
static inline sy_node *sy_reciprocal(sy_node *x) { return sy_div(sy_like(x, 1), x); }
static inline sy_node *sy_sqrt(sy_node *x) { return sy_unary(SY_OP_SQRT, x); }
static inline sy_node *sy_square(sy_node *x) { return sy_mul(x, x); }
static inline sy_node *sy_max(sy_node *a, sy_node *b) { return sy_binary(SY_OP_MAXIMUM, a, b); }
static inline sy_node *sy_min(sy_node *a, sy_node *b) { return sy_binary(SY_OP_MINIMUM, a, b); }
static inline sy_node *sy_and(sy_node *a, sy_node *b) { return sy_binary(SY_OP_AND, a, b); }
static inline sy_node *sy_or(sy_node *a, sy_node *b) { return sy_binary(SY_OP_OR, a, b); }
static inline sy_node *sy_not(sy_node *x) { return sy_unary(SY_OP_NOT, x); }
static inline sy_node *sy_negate(sy_node *x) { return sy_unary(SY_OP_NEGATE, x); }
static inline sy_node *sy_exp(sy_node *x) { return sy_unary(SY_OP_EXP, x); }
static inline sy_node *sy_log(sy_node *x) { return sy_unary(SY_OP_LOG, x); }
static inline sy_node *sy_is(sy_node *x, sy_direction direction, double value) {
  return sy_compare(direction, x, sy_like(x, value));
}
static inline sy_node *sy_is_nan(sy_node *x) { return sy_compare(SY_NE, x, x); }
static inline sy_node *sy_clip(sy_node *x, double low, double high) {
  return sy_min(sy_max(x, sy_like(x, low)), sy_like(x, high));
}

sy_node *sy_conj(sy_node *x);       // of any type
sy_node *sy_as_pairs(sy_node *x);   // view_as_real
sy_node *sy_from_pairs(sy_node *x); // a complex vector from a real one of twice the length

sy_node *sy_abs(sy_node *x);                  // of any type
sy_node *sy_cast(sy_node *x, sy_dtype dtype); // as Tensor.to does
// x is in the compute type of `dtype` and stays in it. Unlike a convert, this rounding is never skipped.
sy_node *sy_round_to(sy_node *x, sy_dtype dtype);

sy_node *sy_places(const sy_node *x, int dim);          // each element's index along `dim`
sy_node *sy_expand(sy_node *x, sy_ints sizes);          // aligning the last dimensions
sy_node *sy_spread(sy_node *x, sy_ints sizes, int dim); // a vector along one dimension
sy_node *sy_permute(sy_node *x, sy_ints permutation);
sy_node *sy_move_dim(sy_node *x, int from, int to);
sy_node *sy_flatten(sy_node *x);
sy_node *sy_at_least_1d(sy_node *x);
sy_node *sy_unsqueeze(sy_node *x, int dim);
sy_node *sy_narrow(sy_node *x, int dim, int64_t start, int64_t length);
sy_node *sy_pad_along(sy_node *x, int dim, int64_t low, int64_t high, int64_t interior); // with zeros; negative cuts
sy_node *sy_repeat_each(sy_node *x, int dim, int64_t times);                             // a b -> a a b b

// index_select with indices of any rank, which take the place of `dim`. They must be in range.
sy_node *sy_take(sy_node *x, int dim, sy_node *indices);
// The inverse, for a vector of indices, combining by `op` (SY_OP_PARAMETER replaces). Those out of range are dropped.
sy_node *sy_put(sy_node *x, int dim, sy_node *indices, sy_node *updates, sy_op op);

// Reductions by add, multiply, maximum, minimum, and, or.
sy_node *sy_identity(sy_func *func, sy_op op, sy_dtype dtype);
sy_node *sy_fold(sy_op op, sy_node *x, sy_ints dims);
sy_node *sy_fold_all(sy_op op, sy_node *x);
sy_node *sy_mean(sy_node *x, sy_ints dims);
sy_node *sy_unfold_like(sy_node *folded, const sy_node *x, sy_ints dims); // broadcasts a fold of x back over it
sy_node *sy_scan(sy_op op, sy_node *x, int dim);                          // inclusive
sy_node *sy_scan_with(const sy_func *body, sy_node *identity, sy_node *x, int dim);
