// One builder for each op, over sy_intern. A move or conversion that would change nothing returns its operand, and a
// reshape of a reshape is one reshape. A list of operands must not be empty: the first one names the function.
#pragma once

#include "ir/core/ir.h"

sy_node *sy_constant(sy_func *func, const sy_type *type, const void *elements);
sy_node *sy_splat(sy_func *func, sy_dtype dtype, sy_ints dims, double value);
sy_node *sy_splat_int(sy_func *func, sy_dtype dtype, sy_ints dims, int64_t value);
sy_node *sy_iota(sy_func *func, sy_dtype dtype, sy_ints dims, int dim);

// Pointwise operands must have equal sizes, except that these builders broadcast one of rank 0.
sy_node *sy_unary(sy_op op, sy_node *x);
sy_node *sy_binary(sy_op op, sy_node *a, sy_node *b);
sy_node *sy_compare(sy_direction direction, sy_node *a, sy_node *b);
sy_node *sy_select(sy_node *condition, sy_node *yes, sy_node *no);
sy_node *sy_convert(sy_node *x, sy_dtype dtype);
sy_node *sy_bitcast(sy_node *x, sy_dtype dtype);
// The unsigned integers to which a real type can be bitcast.
static inline sy_dtype sy_bits_dtype(sy_dtype dtype) {
  int bytes = sy_dtype_bytes(dtype);
  return bytes == 1 ? SY_U8 : bytes == 2 ? SY_U16 : bytes == 4 ? SY_U32 : SY_U64;
}
sy_node *sy_reduce_precision(sy_node *x, int exponent_bits, int mantissa_bits);
sy_node *sy_complex(sy_node *real, sy_node *imaginary);
sy_node *sy_real(sy_node *x); // these two take any type
sy_node *sy_imag(sy_node *x);

static inline sy_node *sy_add(sy_node *a, sy_node *b) { return sy_binary(SY_OP_ADD, a, b); }
static inline sy_node *sy_sub(sy_node *a, sy_node *b) { return sy_binary(SY_OP_SUBTRACT, a, b); }
static inline sy_node *sy_mul(sy_node *a, sy_node *b) { return sy_binary(SY_OP_MULTIPLY, a, b); }
static inline sy_node *sy_div(sy_node *a, sy_node *b) { return sy_binary(SY_OP_DIVIDE, a, b); }
// A constant with the type of x.
static inline sy_node *sy_like(const sy_node *x, double value) {
  return sy_splat(x->func, x->type.dtype, sy_dims(x), value);
}

// For f32 and f64. These tell the two zeros apart.
sy_node *sy_sign_bit(sy_node *x);
sy_node *sy_copy_sign(sy_node *size, sy_node *sign);
sy_node *sy_hypot(sy_node *a, sy_node *b); // overflows only if the result does

sy_node *sy_broadcast(sy_node *x, sy_ints sizes, sy_ints dims); // dimension i of x becomes dims[i]
sy_node *sy_reshape(sy_node *x, sy_ints sizes);
sy_node *sy_transpose(sy_node *x, sy_ints permutation);
sy_node *sy_slice(sy_node *x, sy_ints start, sy_ints limit, sy_ints strides); // no strides: all 1
sy_node *sy_reverse(sy_node *x, sy_ints dims);
sy_node *sy_pad(sy_node *x, sy_node *value, sy_ints low, sy_ints high, sy_ints interior); // no interior: all 0
sy_node *sy_concatenate(int count, sy_node *const *parts, int dim);
sy_node *sy_dynamic_slice(sy_node *x, sy_node *const *starts, sy_ints sizes); // one scalar start for each dimension
sy_node *sy_dynamic_update_slice(sy_node *x, sy_node *update, sy_node *const *starts);

// The dimension numbers of a gather or scatter, without batching dimensions.
typedef struct sy_indexing {
  sy_ints window_dims;    // offset_dims, update_window_dims
  sy_ints collapsed_dims; // collapsed_slice_dims, inserted_window_dims
  sy_ints index_map;
  int index_vector_dim;
} sy_indexing;

sy_node *sy_gather(sy_node *x, sy_node *indices, const sy_indexing *indexing, sy_ints slice_sizes);
sy_node *sy_scatter(sy_node *x, sy_node *indices, sy_node *updates, const sy_indexing *indexing, const sy_func *body);

// The region (a, b) -> op(a, b) on scalars, made once for each module. SY_OP_PARAMETER gives (a, b) -> b.
const sy_func *sy_combiner(sy_module *module, sy_op op, sy_dtype dtype);

// These two take `count` operands; take their values from ->results.
sy_node *sy_reduce(int count, sy_node *const *operands, sy_node *const *initial, sy_ints dims, const sy_func *body);
sy_node *sy_sort(int count, sy_node *const *operands, int dim, const sy_func *comparator); // stable

// An empty list means the default: strides and dilations of 1, no padding.
typedef struct sy_window {
  sy_ints strides, padding, base_dilations, dilations;
} sy_window;

sy_node *sy_reduce_window(sy_node *x, sy_node *initial, sy_ints sizes, const sy_window *window, const sy_func *body);

typedef struct sy_dot_dims {
  sy_ints lhs_batch, rhs_batch, lhs_contract, rhs_contract;
} sy_dot_dims;

sy_node *sy_dot(sy_node *lhs, sy_node *rhs, const sy_dot_dims *dims, sy_dtype result, sy_precision precision);

typedef struct sy_conv_dims {
  sy_ints input, kernel, output; // as SY_CONV_INPUT_DIMS and its neighbours
  int64_t groups;
} sy_conv_dims;

sy_node *sy_convolution(sy_node *x, sy_node *kernel, const sy_conv_dims *dims, const sy_window *window, sy_dtype result,
                        sy_precision precision);

sy_node *sy_fft(sy_node *x, sy_fft_type type, sy_ints lengths); // over the last dimensions
sy_node *sy_cholesky(sy_node *a, bool lower);                   // the other triangle of the result is unspecified

typedef struct sy_triangle {
  bool lower, unit_diagonal;
  sy_transposition transposition;
} sy_triangle;

// x such that a x = b, or x a = b, for a batch of matrices.
sy_node *sy_triangular_solve(sy_node *a, sy_node *b, bool left, sy_triangle triangle);

sy_node *sy_composite(const char *name, int nargs, sy_node *const *args, int nsettings, const sy_setting *settings,
                      const sy_func *decomposition);

// Gives its operands back as ->results. XLA moves no computation across it, and folds nothing through it.
sy_node *sy_optimization_barrier(int count, sy_node *const *operands);
