#include "runtime/target/tpu.h"

#include <math.h>

#include "ir/core/build.h"
#include "ir/core/collective.h"
#include "ir/core/copy.h"

static sy_node *integers_like(const sy_node *x, sy_dtype dtype, int64_t value) {
  return sy_splat_int(x->func, dtype, sy_dims(x), value);
}

static sy_node *shift(sy_op op, sy_node *x, int64_t bits) {
  return bits ? sy_binary(op, x, integers_like(x, x->type.dtype, bits)) : x;
}

// ---- The bits of an f64. A TPU holds an f64 as a pair of f32, so it cannot reinterpret one.

enum { MANTISSA_BITS = 52, EXPONENT_BIAS = 1023, SPECIAL_EXPONENT = 2047 };

// Scales a magnitude into [1, 2) by a binary search over powers of two, and gives the exponent that it had. A subnormal
// number ends below 1, with the exponent -1023. Powers that a TPU takes for 0 or infinity are never chosen there.
static sy_node *normalize(sy_node **magnitude) {
  sy_node *m = *magnitude, *exponent = integers_like(m, SY_I32, 0);
  for (int step = (EXPONENT_BIAS + 1) / 2; step >= 1; step /= 2) {
    sy_node *large = sy_compare(SY_GE, m, sy_like(m, ldexp(1, step)));
    sy_node *small = sy_compare(SY_LT, m, sy_like(m, ldexp(1, 1 - step)));
    sy_node *raised = sy_select(small, sy_mul(m, sy_like(m, ldexp(1, step))), m);
    m = sy_select(large, sy_mul(m, sy_like(m, ldexp(1, -step))), raised);
    sy_node *lowered = sy_select(small, sy_sub(exponent, sy_like(exponent, step)), exponent);
    exponent = sy_select(large, sy_add(exponent, sy_like(exponent, step)), lowered);
  }
  *magnitude = m;
  return exponent;
}

// Every NaN becomes the quiet one with no payload.
static sy_node *bits_of_f64(sy_node *x) {
  if (x->op == SY_OP_BITCAST && sy_dtype_bytes(x->args[0]->type.dtype) == 8) return sy_bitcast(x->args[0], SY_I64);
  sy_node *magnitude = sy_unary(SY_OP_ABS, x), *m = magnitude, *exponent = normalize(&m);
  sy_node *biased = sy_convert(sy_add(exponent, sy_like(exponent, EXPONENT_BIAS)), SY_I64);
  sy_node *subnormal = sy_compare(SY_LE, exponent, sy_like(exponent, -EXPONENT_BIAS));
  sy_node *half = sy_mul(m, sy_like(m, 0.5)), *fraction = sy_select(subnormal, half, sy_sub(m, sy_like(m, 1)));
  sy_node *mantissa = sy_convert(sy_mul(fraction, sy_like(m, ldexp(1, MANTISSA_BITS))), SY_I64);
  sy_node *bits = sy_binary(SY_OP_OR, shift(SY_OP_SHIFT_LEFT, biased, MANTISSA_BITS), mantissa);

  const int64_t infinity = (int64_t)SPECIAL_EXPONENT << MANTISSA_BITS, nan = infinity | INT64_C(1)
                                                                                            << (MANTISSA_BITS - 1);
  sy_node *zero = integers_like(x, SY_I64, 0), *infinite = sy_compare(SY_EQ, magnitude, sy_like(x, INFINITY));
  bits = sy_select(sy_compare(SY_EQ, magnitude, sy_like(x, 0)), zero, bits);
  bits = sy_select(infinite, integers_like(x, SY_I64, infinity), bits);
  sy_node *is_nan = sy_compare(SY_NE, x, x), *negative = sy_sign_bit(sy_convert(x, SY_F32));
  bits = sy_select(is_nan, integers_like(x, SY_I64, nan), bits);
  return sy_binary(SY_OP_OR, bits, sy_select(negative, integers_like(x, SY_I64, INT64_MIN), zero));
}

// ---- Bitcasts that change the width. StableHLO makes them through a last dimension of 2 or 4, which a TPU would pad
// to 128. These forms keep the long rows of the array.

// The array of which x is a reshape, if its rows hold whole groups of elements; otherwise x as a vector.
static sy_node *as_rows(sy_node *x, int group) {
  if (x->op == SY_OP_RESHAPE) x = x->args[0];
  int64_t columns = x->type.rank ? x->type.dims[x->type.rank - 1] : 0;
  return columns > group && columns % group == 0 ? x : sy_reshape(x, SY_INTS(sy_type_count(&x->type)));
}

static sy_node *join_elements(sy_node *x, sy_dtype dtype) {
  int bytes = sy_dtype_bytes(x->type.dtype), group = sy_dtype_bytes(dtype) / bytes;
  sy_node *rows = sy_bitcast(as_rows(x, group), sy_bits_dtype(x->type.dtype)), *joined = NULL;
  int rank = rows->type.rank;
  int64_t start[SY_MAX_RANK] = {0}, strides[SY_MAX_RANK];
  for (int d = 0; d < rank; d++) strides[d] = d == rank - 1 ? group : 1;
  for (int64_t k = 0; k < group && rank > 0; k++) {
    start[rank - 1] = k;
    sy_node *part = sy_slice(rows, (sy_ints){rank, start}, sy_dims(rows), (sy_ints){rank, strides});
    part = shift(SY_OP_SHIFT_LEFT, sy_convert(part, sy_bits_dtype(dtype)), 8 * k * bytes);
    joined = joined ? sy_binary(SY_OP_OR, joined, part) : part;
  }
  return joined ? sy_bitcast(joined, dtype) : rows;
}

static sy_node *split_elements(sy_node *x, sy_dtype dtype) {
  int bytes = sy_dtype_bytes(dtype), group = sy_dtype_bytes(x->type.dtype) / bytes;
  sy_node *rows = sy_bitcast(as_rows(x, 1), sy_bits_dtype(x->type.dtype)), *split = NULL;
  sy_node *zero = sy_splat_int(x->func, sy_bits_dtype(dtype), SY_NO_INTS, 0);
  int rank = rows->type.rank;
  int64_t low[SY_MAX_RANK] = {0}, high[SY_MAX_RANK] = {0}, interior[SY_MAX_RANK] = {0};
  for (int64_t k = 0; k < group && rank; k++) {
    low[rank - 1] = k;
    high[rank - 1] = group - 1 - k;
    interior[rank - 1] = group - 1;
    sy_node *part = sy_convert(shift(SY_OP_SHIFT_RIGHT_LOGICAL, rows, 8 * k * bytes), sy_bits_dtype(dtype));
    part = sy_pad(part, zero, (sy_ints){rank, low}, (sy_ints){rank, high}, (sy_ints){rank, interior});
    split = split ? sy_binary(SY_OP_OR, split, part) : part;
  }
  return split ? sy_bitcast(split, dtype) : rows;
}

// A 64-bit element is two arrays of words on a TPU already, so a change to or from that width is left alone.
static sy_node *bitcast(sy_node *x, const sy_type *type) {
  if (x->type.dtype == SY_F64) x = bits_of_f64(x);
  int from = sy_dtype_bytes(x->type.dtype), to = sy_dtype_bytes(type->dtype);
  if (from == to || from > 4 || to > 4 || !sy_type_count(type)) return sy_bitcast(x, type->dtype);
  return sy_reshape((from < to ? join_elements : split_elements)(x, type->dtype), (sy_ints){type->rank, type->dims});
}

// ---- Of the 64-bit reductions between chips, libtpu is known to emulate only sums. For the others, each chip gets the
// operands of its result from all the chips, and combines them itself.

static bool is_wide_reduction(const sy_node *node) {
  if (node->op != SY_OP_ALL_REDUCE && node->op != SY_OP_REDUCE_SCATTER) return false;
  return sy_dtype_bytes(node->type.dtype) == 8 && !sy_is_complex(node->type.dtype) &&
         node->body->results[0]->op != SY_OP_ADD;
}

static sy_node *reduce_locally(sy_node *x, const sy_node *node) {
  sy_rows_of_replicas groups = sy_node_replicas(node);
  bool scatters = node->op == SY_OP_REDUCE_SCATTER;
  int dim = scatters ? (int)sy_attr(node, SY_SPLIT_DIM) : 0;
  sy_node *all = scatters ? sy_all_to_all(x, groups, dim, dim) : sy_all_gather(as_rows(x, 1), groups, 0);
  sy_type limit = all->type;
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a group has at least one replica
  int64_t start[SY_MAX_RANK] = {0}, each = all->type.dims[dim] / groups.columns;
  sy_node *result = NULL;
  for (int64_t i = 0; i < groups.columns; i++) {
    start[dim] = i * each;
    limit.dims[dim] = (i + 1) * each;
    sy_node *part = sy_slice(all, (sy_ints){limit.rank, start}, (sy_ints){limit.rank, limit.dims}, SY_NO_INTS);
    result = result ? sy_binary(node->body->results[0]->op, result, part) : part;
  }
  return result ? sy_reshape(result, sy_dims(node)) : all;
}

static sy_node *rewrite_node(sy_node_copy *copy) {
  const sy_node *node = copy->original;
  if (node->op == SY_OP_BITCAST) return bitcast(copy->args[0], &node->type);
  if (node->op == SY_OP_RESHAPE) return sy_reshape(copy->args[0], sy_dims(node)); // merges with a bitcast's own reshape
  return is_wide_reduction(node) ? reduce_locally(copy->args[0], node) : NULL;
}

void sy_rewrite_for_tpu(const sy_func *func, sy_func *into) {
  sy_func_copy(func, into, &(sy_rewrite){.node = rewrite_node, .nested = true}, NULL);
}
