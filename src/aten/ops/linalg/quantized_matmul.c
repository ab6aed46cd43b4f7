// Products of 8-bit operands. A weight is widened right where it is multiplied, in the order in which it is stored, so
// that a plugin can do that piece by piece.
#include "aten/ops/common/tables.h"
#include "aten/ops/linalg/matmul.h"
#include "aten/program/promote.h"
#include "ir/algorithms/loop.h"

// `inner` is the dimension of the right operand that is summed over.
static void check_matrices(sy_lowering *l, const sy_arg *a, int inner) {
  sy_ints left = sy_sizes_of(&a[0]), right = sy_sizes_of(&a[1]);
  SY_EXPECT(l, left.n == 2 && right.n == 2, "expected 2-D tensors, but got %d-D and %d-D", left.n, right.n);
  SY_EXPECT(l, left.v[1] == right.v[inner], "mat1 and mat2 shapes cannot be multiplied (%s and %s)", sy_show(left).text,
            sy_show(right).text);
}

// Both factors are converted to `dtype`, which must hold them exactly. Floats are summed in f32, and integers in i32.
static sy_node *multiply_as(sy_factor a, sy_factor b, sy_dtype dtype, sy_precision precision) {
  sy_dot_dims dims = {.lhs_contract = SY_INTS(a.inner), .rhs_contract = SY_INTS(b.inner)};
  return sy_dot(sy_convert(a.node, dtype), sy_convert(b.node, dtype), &dims, sy_is_float(dtype) ? SY_F32 : SY_I32,
                precision);
}

static sy_factor read_factor(sy_lowering *l, const sy_arg *matrix, int inner) {
  return sy_as_stored_factor(sy_read(l, matrix), inner);
}

static void lower_int_mm(sy_lowering *l, const sy_arg *a) {
  sy_dtype left = sy_dtype_of(&a[0]), right = sy_dtype_of(&a[1]);
  SY_EXPECT(l, (left == SY_I8 || left == SY_U8) && right == SY_I8,
            "expected int8 or uint8 times int8, but got %s and %s", sy_dtype_name(left), sy_dtype_name(right));
  check_matrices(l, a, 0);
  if (sy_failed(l)) return;
  sy_factor x = read_factor(l, &a[0], 1), weight = read_factor(l, &a[1], 0);
  sy_yield(l, multiply_as(x, weight, left == SY_I8 ? SY_I8 : SY_I16, SY_PRECISION_DEFAULT));
}

static void lower_int8_weight_mm(sy_lowering *l, const sy_arg *a) {
  sy_dtype dtype = sy_dtype_of(&a[0]);
  SY_EXPECT(l, (dtype == SY_F32 || sy_is_half(dtype)) && sy_dtype_of(&a[1]) == SY_I8,
            "expected f32, bf16 or f16 times int8, but got %s and %s", sy_dtype_name(dtype),
            sy_dtype_name(sy_dtype_of(&a[1])));
  check_matrices(l, a, 1);
  if (sy_failed(l)) return;
  int64_t outputs = sy_sizes_of(&a[1]).v[0];
  SY_EXPECT(l, sy_is_float(sy_dtype_of(&a[2])) && sy_ints_equal(sy_sizes_of(&a[2]), SY_INTS(outputs)),
            "expected scales to be floats of shape [%" PRId64 "], but got %s of shape %s", outputs,
            sy_dtype_name(sy_dtype_of(&a[2])), sy_show(sy_sizes_of(&a[2])).text);
  sy_factor x = read_factor(l, &a[0], 1), weight = read_factor(l, &a[1], 1);
  sy_node *y = multiply_as(x, weight, dtype, sy_precision_for(l, dtype));
  sy_yield(l, sy_cast(sy_mul(y, sy_expand(sy_read_as(l, &a[2], SY_F32), sy_dims(y))), dtype));
}

enum { BLOCK = 128 };

// An fp8 operand, whose `scales` are [outer, inner] with one entry for each block, or 1 along what they do not cut.
typedef struct scaled_factor {
  sy_factor values;
  sy_node *scales;
  sy_scaling scaling;
} scaled_factor;

static int64_t outer_size(sy_factor x) { return x.node->type.dims[1 - x.inner]; }
static int64_t inner_size(sy_factor x) { return x.node->type.dims[x.inner]; }

static bool has_blocks(sy_scaling kind) { return kind == SY_ROW_BLOCKS || kind == SY_SQUARE_BLOCKS; }

static sy_list scale_sizes(sy_factor x, sy_scaling kind) {
  int64_t outer = kind == SY_TENSOR_WISE ? 1 : sy_ceil_div(outer_size(x), kind == SY_SQUARE_BLOCKS ? BLOCK : 1);
  return sy_list_of(SY_INTS(outer, has_blocks(kind) ? sy_ceil_div(inner_size(x), BLOCK) : 1));
}

// Broadcasts one column of an operand's scales along the dimension of the product that comes from that operand.
static sy_node *broadcast_scales(const scaled_factor *x, sy_node *column, const sy_node *product, int side) {
  column = sy_flatten(column);
  if (x->scaling == SY_SQUARE_BLOCKS)
    column = sy_slice_along(sy_repeat_each(column, 0, BLOCK), 0, 0, outer_size(x->values));
  return sy_broadcast_along(column, sy_dims(product), side);
}

static sy_node *multiply_scaled(const scaled_factor x[2], sy_precision precision) {
  sy_node *y = multiply_as(x[0].values, x[1].values, SY_BF16, precision);
  for (int side = 0; side < 2; side++) y = sy_mul(y, broadcast_scales(&x[side], x[side].scales, y, side));
  return y;
}

// Each iteration of a loop multiplies one block of the inner dimension, so only one block is widened at a time.
static sy_node *multiply_blocks(const scaled_factor x[2], sy_precision precision) {
  int64_t inner = inner_size(x[0].values), blocks = sy_ceil_div(inner, BLOCK);
  sy_loop loop = sy_loop_repeat(x[0].scales->func, blocks);
  scaled_factor block[2] = {x[0], x[1]};
  for (int side = 0; side < 2; side++) {
    sy_factor whole = x[side].values;
    if (inner % BLOCK) whole.node = sy_pad_along(whole.node, whole.inner, 0, blocks * BLOCK - inner, 0);
    block[side].values.node =
        sy_slice_at(sy_loop_carry(&loop, whole.node), whole.inner, sy_times(loop.counter, BLOCK), BLOCK);
    block[side].scales = sy_slice_at(sy_loop_carry(&loop, x[side].scales), 1, loop.counter, 1);
  }
  sy_node *part = multiply_scaled(block, precision);
  sy_node *accumulator = sy_loop_carry(&loop, sy_splat(loop.outside, SY_F32, sy_dims(part), 0));
  sy_loop_set(&loop, accumulator, sy_add(accumulator, part));
  sy_loop_end(&loop);
  return sy_loop_result(&loop, accumulator);
}

static bool read_fp8_factors(sy_lowering *l, const sy_arg *a, scaled_factor x[2]) {
  if (!sy_is_fp8(sy_dtype_of(&a[0])) || !sy_is_fp8(sy_dtype_of(&a[1]))) {
    sy_fail(l, SY_INVALID, "expected both operands to be Float8, but got %s and %s", sy_dtype_name(sy_dtype_of(&a[0])),
            sy_dtype_name(sy_dtype_of(&a[1])));
  }
  check_matrices(l, a, 0);
  if (sy_failed(l)) return false;
  for (int side = 0; side < 2; side++) x[side].values = read_factor(l, &a[side], 1 - side);
  return true;
}

// Gives x these scales if they have the sizes that `kind` needs. Those of square blocks may have a padded inner size.
static bool take_scales(sy_lowering *l, scaled_factor *x, const sy_arg *scales, sy_scaling kind, bool transposed) {
  sy_list wanted = scale_sizes(x->values, kind);
  sy_node *given = sy_read(l, scales);
  if (given->type.dtype != SY_F32) return false;
  if (kind == SY_TENSOR_WISE && sy_type_count(&given->type) == 1) given = sy_reshape(given, SY_VIEW(wanted));
  if (given->type.rank != 2) return false;
  if (transposed) given = sy_permute(given, SY_INTS(1, 0));
  bool padded = kind == SY_SQUARE_BLOCKS && given->type.dims[1] == sy_round_up(wanted.v[1], 4);
  x->scales = given;
  x->scaling = kind;
  return given->type.dims[0] == wanted.v[0] && (given->type.dims[1] == wanted.v[1] || padded);
}

static void refuse_scales(sy_lowering *l, const sy_arg *a, const sy_arg *left, const sy_arg *right) {
  sy_fail(
      l, SY_INVALID,
      "Invalid scaling configuration. Scales must be f32, with one for each tensor, for each row of the first operand "
      "and column of the second, "
      "or for each block of 1 x 128 or 128 x 128. Operands of shapes %s and %s got %s of shape %s and %s of shape %s",
      sy_show(sy_sizes_of(&a[0])).text, sy_show(sy_sizes_of(&a[1])).text, sy_dtype_name(sy_dtype_of(left)),
      sy_show(sy_sizes_of(left)).text, sy_dtype_name(sy_dtype_of(right)), sy_show(sy_sizes_of(right)).text);
}

// `result_scale` may be NULL, and counts only for a result in fp8.
static void yield_scaled(sy_lowering *l, const scaled_factor x[2], const sy_arg *bias, const sy_arg *result_scale,
                         const sy_arg *out_dtype) {
  sy_dtype dtype = sy_dtype_or(out_dtype, sy_destination(l) ? sy_destination(l)->dtype : x[0].values.node->type.dtype);
  SY_EXPECT(l, sy_is_float(dtype), "out_dtype must be a floating point type, but got %s", sy_dtype_name(dtype));
  sy_precision precision = sy_precision_for(l, sy_is_fp8(dtype) ? SY_BF16 : dtype);
  sy_ints sizes = SY_INTS(outer_size(x[0].values), outer_size(x[1].values));
  sy_node *y = sy_splat(sy_main(l), SY_F32, sizes, 0);
  if (inner_size(x[0].values) > 0 && sy_type_count(&y->type) > 0) {
    y = has_blocks(x[0].scaling) ? multiply_blocks(x, precision) : multiply_scaled(x, precision);
  }
  if (sy_given(bias)) {
    sy_node *addend = sy_flatten(sy_read_as(l, bias, SY_F32));
    SY_EXPECT(l, addend->type.dims[0] == sizes.v[1], "Bias must be size %" PRId64 " but got %" PRId64, sizes.v[1],
              addend->type.dims[0]);
    y = sy_add(y, sy_expand(addend, sizes));
  }
  if (result_scale && sy_given(result_scale)) {
    sy_node *scale = sy_read(l, result_scale);
    SY_EXPECT(l, scale->type.dtype == SY_F32 && sy_type_count(&scale->type) == 1,
              "scale_result must be a float scalar");
    if (sy_is_fp8(dtype)) y = sy_mul(y, sy_reshape(scale, SY_NO_INTS)); // as on CUDA; the CPU divides
  }
  sy_yield(l, sy_cast(y, dtype));
}

// The shapes of the scales tell what they cover. The simplest reading comes first.
static void lower_scaled_mm(sy_lowering *l, const sy_arg *a) {
  static const sy_scaling pairs[][2] = {{SY_TENSOR_WISE, SY_TENSOR_WISE},  {SY_ROW_WISE, SY_ROW_WISE},
                                        {SY_TENSOR_WISE, SY_ROW_WISE},     {SY_ROW_WISE, SY_TENSOR_WISE},
                                        {SY_SQUARE_BLOCKS, SY_ROW_BLOCKS}, {SY_ROW_BLOCKS, SY_SQUARE_BLOCKS},
                                        {SY_ROW_BLOCKS, SY_ROW_BLOCKS}};
  scaled_factor x[2];
  if (!read_fp8_factors(l, a, x)) return;
  for (int i = 0; i < SY_COUNT(pairs); i++) {
    if (take_scales(l, &x[0], &a[2], pairs[i][0], false) && take_scales(l, &x[1], &a[3], pairs[i][1], true)) {
      yield_scaled(l, x, &a[4], &a[5], &a[6]);
      return;
    }
  }
  refuse_scales(l, a, &a[2], &a[3]);
}

sy_scaling sy_scaling_of(sy_lowering *l, const sy_arg *lists) {
  sy_ints kinds = sy_ints_of(&lists[1]), swizzles = sy_ints_of(&lists[2]);
  if (lists[0].count != 1 || kinds.n != 1) {
    sy_fail(l, SY_INVALID, "expected one scale and one recipe for each operand");
  } else if (!sy_contains(SY_INTS(SY_TENSOR_WISE, SY_ROW_WISE, SY_ROW_BLOCKS, SY_SQUARE_BLOCKS), kinds.v[0])) {
    sy_fail(l, SY_INVALID, "the recipe must be TensorWise, RowWise, BlockWise1x128 or BlockWise128x128");
  } else if (swizzles.n > 0 && swizzles.v[0] != 0) {
    sy_fail(l, SY_INVALID, "swizzled scales are not supported");
  }
  return sy_failed(l) ? SY_TENSOR_WISE : (sy_scaling)kinds.v[0];
}

void sy_check_contraction(sy_lowering *l, const sy_arg *dims) {
  sy_ints summed = sy_ints_of(dims);
  SY_EXPECT(
      l, summed.n == 0 || (summed.n == 2 && sy_wrap_dim(l, summed.v[0], 2) == 1 && sy_wrap_dim(l, summed.v[1], 2) == 0),
      "contraction_dim must be [1, 0], but got %s", sy_show(summed).text);
}

static void lower_scaled_mm_v2(sy_lowering *l, const sy_arg *a) {
  scaled_factor x[2];
  if (!read_fp8_factors(l, a, x)) return;
  sy_check_contraction(l, &a[10]);
  const sy_arg *lists[] = {&a[2], &a[5]};
  bool fit = true;
  for (int side = 0; side < 2; side++) {
    sy_scaling kind = sy_scaling_of(l, lists[side]);
    if (sy_failed(l)) return;
    bool transposed = kind == SY_SQUARE_BLOCKS || (kind == SY_ROW_WISE && side == 1);
    fit = fit && take_scales(l, &x[side], sy_items(l, lists[side]), kind, transposed);
  }
  if (fit && has_blocks(x[0].scaling) == has_blocks(x[1].scaling)) {
    yield_scaled(l, x, &a[8], NULL, &a[9]);
  } else {
    refuse_scales(l, a, sy_items(l, lists[0]), sy_items(l, lists[1]));
  }
}

const sy_aten_op sy_quantized_matmul_ops[] = {
    {"_int_mm", "Tensor self, Tensor mat2", lower_int_mm, .contracts = true},
    {"_weight_int8pack_mm", "Tensor self, Tensor mat2, Tensor scales", lower_int8_weight_mm, .contracts = true},
    {"_scaled_mm",
     "Tensor self, Tensor mat2, Tensor scale_a, Tensor scale_b, Tensor? bias, Tensor? scale_result, "
     "ScalarType? out_dtype, unused bool use_fast_accum",
     lower_scaled_mm, .contracts = true},
    {"_scaled_mm_v2",
     "Tensor self, Tensor mat2, Tensor[] scale_a, int[] recipe_a, int[] swizzle_a, Tensor[] scale_b, int[] recipe_b, "
     "int[] swizzle_b, Tensor? bias, ScalarType? out_dtype, int[] contraction_dim, unused bool use_fast_accum",
     lower_scaled_mm_v2, .contracts = true},
    {0},
};
