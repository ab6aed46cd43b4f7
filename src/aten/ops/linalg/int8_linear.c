// The linear layer of systolic.quantize: 8-bit weights, and activations that are rotated and quantised as they arrive.
// ir/core/composites.h defines the arithmetic, and python/systolic/quantization/op.py has it in ATen ops.
#include <math.h>

#include "aten/ops/common/tables.h"
#include "aten/program/lowering.h"
#include "aten/program/promote.h"
#include "ir/algorithms/composite.h"

// The decomposition holds a whole Hadamard matrix, and a sum of MAX_FEATURES products of 8-bit numbers fits in i32.
enum { MAX_GROUP = 4096, MAX_FEATURES = 1 << 17, LARGEST_LEVEL = 127 };

// A row whose peak is below this is quantised as if it had this peak, which keeps a row of zeros from giving NaN.
#define LEAST_PEAK 1e-30

// The Kronecker power of the matrix that has -1/2 on its antidiagonal and 1/2 elsewhere. Each digit of the row and
// the column, in base 4, contributes one factor.
static sy_node *hadamard(sy_func *func, int64_t group) {
  sy_ints square = SY_INTS(group, group);
  sy_node *digits = sy_binary(SY_OP_XOR, sy_iota(func, SY_I32, square, 0), sy_iota(func, SY_I32, square, 1));
  sy_node *matrix = sy_splat(func, SY_F32, square, 1 / sqrt((double)group));
  for (int64_t place = 1; place < group; place *= 4) {
    sy_node *mask = sy_like_int(digits, 3 * place);
    matrix = sy_select(sy_compare(SY_EQ, sy_and(digits, mask), mask), sy_negate(matrix), matrix);
  }
  return matrix;
}

// Gives f32. The matrix's entries are powers of two, so the type of x holds them exactly.
static sy_node *rotate(sy_node *x, int64_t group) {
  if (group == 1) return sy_convert(x, SY_F32);
  sy_node *groups = sy_reshape(x, SY_INTS(x->type.dims[0], x->type.dims[1] / group, group));
  sy_dot_dims dims = {.lhs_contract = SY_INTS(2), .rhs_contract = SY_INTS(0)};
  sy_node *matrix = sy_convert(hadamard(x->func, group), x->type.dtype);
  return sy_reshape(sy_dot(groups, matrix, &dims, SY_F32, SY_PRECISION_HIGHEST), sy_dims(x));
}

static sy_node *int8_linear(sy_node *x, sy_node *weight, sy_node *weight_scale, sy_node *bias, int64_t group) {
  sy_composite_builder c = {0};
  x = sy_composite_pass(&c, x);
  weight = sy_composite_pass(&c, weight);
  weight_scale = sy_composite_pass(&c, weight_scale);
  bias = sy_composite_pass(&c, bias);

  sy_node *rotated = rotate(x, group), *peak = sy_reduce_by(SY_OP_MAXIMUM, sy_abs(rotated), SY_INTS(1));
  sy_node *gain = sy_div(sy_like(peak, LARGEST_LEVEL), sy_max(peak, sy_like(peak, LEAST_PEAK)));
  sy_node *levels = sy_unary(SY_OP_ROUND_EVEN, sy_mul(rotated, sy_broadcast_along(gain, sy_dims(x), 0)));
  sy_dot_dims dims = {.lhs_contract = SY_INTS(1), .rhs_contract = SY_INTS(1)};
  sy_node *y = sy_convert(sy_dot(sy_convert(levels, SY_I8), weight, &dims, SY_I32, SY_PRECISION_DEFAULT), SY_F32);
  y = sy_mul(y, sy_broadcast_along(sy_over(peak, LARGEST_LEVEL), sy_dims(y), 0));
  y = sy_mul(y, sy_broadcast_along(weight_scale, sy_dims(y), 1));
  if (bias) y = sy_add(y, sy_broadcast_along(sy_convert(bias, SY_F32), sy_dims(y), 1));
  y = sy_convert(y, x->type.dtype);

  sy_setting settings[] = {{"group", (double)group}, {"bias", bias != NULL}};
  return sy_composite_finish(&c, SY_COMPOSITE_INT8_LINEAR, 1, &y, SY_COUNT(settings), settings);
}

enum { INPUT, WEIGHT, WEIGHT_SCALE, BIAS, GROUP_SIZE };

static bool is_group_size(int64_t size) {
  int64_t power = 1;
  while (power < size && power < MAX_GROUP) power *= 4;
  return power == size;
}

static void check_arguments(sy_lowering *l, const sy_arg *a) {
  sy_dtype dtype = sy_dtype_of(&a[INPUT]);
  SY_EXPECT(l, sy_is_float(dtype) && sy_dtype_bytes(dtype) > 1 && sy_dtype_of(&a[WEIGHT]) == SY_I8,
            "expected floats times int8, but got %s and %s", sy_dtype_name(dtype),
            sy_dtype_name(sy_dtype_of(&a[WEIGHT])));
  sy_ints x = sy_sizes_of(&a[INPUT]), weight = sy_sizes_of(&a[WEIGHT]), scale = sy_sizes_of(&a[WEIGHT_SCALE]);
  SY_EXPECT(l, x.n >= 1 && weight.n == 2 && x.v[x.n - 1] == weight.v[1],
            "input and weight shapes cannot be multiplied (%s and %s)", sy_show(x).text, sy_show(weight).text);
  int64_t outputs = weight.v[0], features = weight.v[1], group = a[GROUP_SIZE].integer;
  SY_EXPECT(l, features >= 1 && features <= MAX_FEATURES, "expected from 1 to %d input features", MAX_FEATURES);
  SY_EXPECT(l, is_group_size(group) && features % group == 0,
            "the group size must be a power of four up to %d that divides %" PRId64 ", but got %" PRId64, MAX_GROUP,
            features, group);
  SY_EXPECT(l, sy_is_float(sy_dtype_of(&a[WEIGHT_SCALE])) && sy_ints_equal(scale, SY_INTS(outputs, 1)),
            "expected weight_scale to be floats of shape [%" PRId64 ", 1]", outputs);
  if (!sy_given(&a[BIAS])) return;
  SY_EXPECT(l, sy_is_float(sy_dtype_of(&a[BIAS])) && sy_ints_equal(sy_sizes_of(&a[BIAS]), SY_INTS(outputs)),
            "expected the bias to be floats of shape [%" PRId64 "]", outputs);
}

static void lower_int8_linear(sy_lowering *l, const sy_arg *a) {
  check_arguments(l, a);
  if (sy_failed(l)) return;
  sy_dtype dtype = sy_dtype_of(&a[INPUT]);
  sy_list sizes = sy_list_of(sy_sizes_of(&a[INPUT]));
  // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): the input has at least one dimension
  int64_t rows = sy_product(sizes.n - 1, sizes.v), features = sizes.v[sizes.n - 1];
  sizes.v[sizes.n - 1] = sy_sizes_of(&a[WEIGHT]).v[0];
  if (sy_product(sizes.n, sizes.v) == 0) {
    sy_yield(l, sy_splat(sy_main(l), dtype, SY_VIEW(sizes), 0));
    return;
  }
  sy_node *x = sy_reshape(sy_read_as(l, &a[INPUT], dtype == SY_F64 ? SY_F32 : dtype), SY_INTS(rows, features));
  sy_node *weight = sy_read(l, &a[WEIGHT]), *scale = sy_flatten(sy_read_as(l, &a[WEIGHT_SCALE], SY_F32));
  sy_node *bias = sy_given(&a[BIAS]) ? sy_read(l, &a[BIAS]) : NULL;
  if (sy_failed(l)) return;
  sy_node *y = int8_linear(x, weight, scale, bias, a[GROUP_SIZE].integer);
  sy_yield(l, sy_reshape(sy_convert(y, dtype), SY_VIEW(sizes)));
}

const sy_aten_op sy_int8_linear_ops[] = {
    {"systolic::int8_linear", "Tensor input, Tensor weight, Tensor weight_scale, Tensor? bias, int group_size",
     lower_int8_linear, .contracts = true},
    {0},
};
