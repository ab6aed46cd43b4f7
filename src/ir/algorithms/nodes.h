// Small array operations over the IR's builders, which the ATen lowerings and the importer share.
//
// Like the builders, they leave a failure in the module and return a placeholder, so calls can nest without checks.
#pragma once

#include "ir/algorithms/list.h"
#include "ir/core/build.h"

// Returns the type for indices up to `size`. It is i32 wherever possible, because a TPU only emulates 64-bit types.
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
static inline sy_node *sy_xor(sy_node *a, sy_node *b) { return sy_binary(SY_OP_XOR, a, b); }
static inline sy_node *sy_shift_left(sy_node *x, int bits) {
  return sy_binary(SY_OP_SHIFT_LEFT, x, sy_like_int(x, bits));
}
static inline sy_node *sy_shift_right(sy_node *x, int bits) {
  return sy_binary(SY_OP_SHIFT_RIGHT_LOGICAL, x, sy_like_int(x, bits));
}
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

// These two accept every element type, and return x itself where they would change nothing.
sy_node *sy_conj(sy_node *x);
sy_node *sy_abs(sy_node *x);

sy_node *sy_as_pairs(sy_node *x);   // adds a last dimension that holds the real and the imaginary part
sy_node *sy_from_pairs(sy_node *x); // makes a complex vector from a real array with twice as many elements

// Rounds x, which is in the compute type of `dtype`, to the values of `dtype` and keeps its type. A plugin may skip the
// rounding of a convert, but never this one.
sy_node *sy_round_to(sy_node *x, sy_dtype dtype);

// Shapes

sy_node *sy_iota_like(const sy_node *x, int dim); // gives each element of x its index along `dim`
sy_node *sy_expand(sy_node *x, sy_ints sizes);    // broadcasts as NumPy does, aligning the last dimensions
sy_node *sy_broadcast_along(sy_node *x, sy_ints sizes, int dim); // broadcasts a vector, which becomes dimension `dim`
// Broadcasts a reduction of x over `dims` back to the sizes of x.
sy_node *sy_broadcast_like(sy_node *reduced, const sy_node *x, sy_ints dims);
sy_node *sy_permute(sy_node *x, sy_ints permutation); // a transpose, merged with the one that made x
sy_node *sy_move_dim(sy_node *x, int from, int to);
sy_node *sy_flatten(sy_node *x);
sy_node *sy_at_least_1d(sy_node *x);
sy_node *sy_unsqueeze(sy_node *x, int dim);
sy_node *sy_repeat_each(sy_node *x, int dim, int64_t times); // a b becomes a a b b
// Cuts `dim` into runs of `length` neighbours, which lie along a new dimension after it.
sy_node *sy_split_runs(sy_node *x, int dim, int64_t length);
// Pads with zeros. A negative amount removes elements.
sy_node *sy_pad_along(sy_node *x, int dim, int64_t low, int64_t high, int64_t interior);

// Slices and indices

sy_node *sy_slice_along(sy_node *x, int dim, int64_t start, int64_t length);
// These two read and replace a slice whose start is an integer scalar that the program computes.
sy_node *sy_slice_at(sy_node *x, int dim, sy_node *start, int64_t length);
sy_node *sy_update_at(sy_node *x, int dim, sy_node *start, sy_node *part);
// Gathers slices as numpy.take does: the dimensions of the indices replace `dim`. The indices must be in range.
sy_node *sy_take(sy_node *x, int dim, sy_node *indices);
// Scatters slices to a vector of indices, and combines them with x by `op`. SY_OP_PARAMETER replaces the old slice. An
// index that is out of range is dropped.
sy_node *sy_put(sy_node *x, int dim, sy_node *indices, sy_node *updates, sy_op op);

// Reductions, in which `op` is add, multiply, maximum, minimum, and, or or.

sy_node *sy_identity(sy_func *func, sy_op op, sy_dtype dtype);
sy_node *sy_reduce_by(sy_op op, sy_node *x, sy_ints dims);
sy_node *sy_reduce_all(sy_op op, sy_node *x);
sy_node *sy_mean(sy_node *x, sy_ints dims);
// Adds up each run of `length` neighbours along `dim`. This is the transpose of sy_repeat_each.
sy_node *sy_sum_runs(sy_node *x, int dim, int64_t length);
// These two are inclusive scans, such as a cumulative sum.
sy_node *sy_scan_by(sy_op op, sy_node *x, int dim);
sy_node *sy_scan_with(const sy_func *body, sy_node *identity, sy_node *x, int dim);
