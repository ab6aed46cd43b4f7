// Sums, means, extremes, moments, norms and scans.
#include "aten/ops/reductions/reduction.h"

#include <math.h>

#include "aten/ops/common/tables.h"
#include "aten/program/promote.h"
#include "ir/algorithms/nodes.h"

static const sy_arg absent = {.kind = SY_ARG_NONE};

sy_list sy_reduced_dims(sy_lowering *l, const sy_arg *input, const sy_arg *dims) {
  int rank = sy_sizes_of(input).n;
  return sy_ints_of(dims).n ? sy_wrap_dims(l, sy_ints_of(dims), rank) : sy_range(0, rank);
}

void sy_yield_reduced(sy_lowering *l, sy_node *value, const sy_arg *input, const sy_list *dims, const sy_arg *keepdim) {
  sy_list sizes = sy_list_of(sy_sizes_of(input));
  for (int i = 0; i < dims->n; i++) sizes.v[dims->v[i]] = 1;
  sy_yield(l, sy_flag(keepdim) ? sy_reshape(value, SY_VIEW(sizes)) : value);
}

static int64_t reduced_count(const sy_arg *input, const sy_list *dims) {
  int64_t count = 1;
  for (int i = 0; i < dims->n; i++) count *= input->tensor.sizes[dims->v[i]];
  return count;
}

void sy_expect_elements(sy_lowering *l, const sy_arg *input, const sy_list *dims) {
  SY_EXPECT(l, reduced_count(input, dims) > 0, "Expected reduction dim to have non-zero size");
}

// Returns the requested type, or else that of out=, or else the input's, except that integers accumulate in 64 bits.
static sy_dtype accumulated_dtype(sy_lowering *l, const sy_arg *input, const sy_arg *requested) {
  sy_dtype own = sy_dtype_of(input);
  if (sy_destination(l)) return sy_dtype_or(requested, sy_destination(l)->dtype);
  return sy_dtype_or(requested, sy_is_inexact(own) ? own : SY_I64);
}

static sy_node *squared_size(sy_node *x) {
  return sy_is_complex(x->type.dtype) ? sy_add(sy_square(sy_real(x)), sy_square(sy_imag(x))) : sy_square(x);
}

// `variant` is the sy_op that accumulates; SY_OP_DIVIDE stands for the mean.
static void accumulate(sy_lowering *l, const sy_arg *input, const sy_arg *dim, const sy_arg *keepdim,
                       const sy_arg *type) {
  sy_op op = (sy_op)sy_current_op(l)->variant;
  sy_dtype dtype = accumulated_dtype(l, input, type);
  sy_list dims = sy_reduced_dims(l, input, dim);
  sy_node *x = sy_read_rounded(l, input, dtype);
  SY_EXPECT(l, op != SY_OP_DIVIDE || sy_is_inexact(dtype), "the dtype must be floating point, but is %s",
            sy_dtype_name(dtype));
  sy_node *y = op == SY_OP_DIVIDE ? sy_mean(x, SY_VIEW(dims)) : sy_reduce_by(op, x, SY_VIEW(dims));
  sy_yield_reduced(l, sy_convert(y, dtype), input, &dims, keepdim);
}

static void lower_accumulate_all(sy_lowering *l, const sy_arg *a) { accumulate(l, &a[0], &absent, &absent, &a[1]); }

static void lower_accumulate(sy_lowering *l, const sy_arg *a) { accumulate(l, &a[0], &a[1], &a[2], &a[3]); }

static void yield_extreme(sy_lowering *l, const sy_arg *a, sy_op op) {
  sy_list dims = sy_reduced_dims(l, &a[0], &a[1]);
  sy_expect_elements(l, &a[0], &dims);
  sy_node *y = sy_reduce_by(op, sy_read_wide(l, &a[0]), SY_VIEW(dims));
  sy_yield_reduced(l, sy_convert(y, sy_dtype_of(&a[0])), &a[0], &dims, &a[2]);
}

static void lower_extreme(sy_lowering *l, const sy_arg *a) { yield_extreme(l, a, (sy_op)sy_current_op(l)->variant); }

static void lower_both_extremes(sy_lowering *l, const sy_arg *a) {
  yield_extreme(l, a, SY_OP_MINIMUM);
  yield_extreme(l, a, SY_OP_MAXIMUM);
}

// For any and all, unlike other reductions, an empty list of dimensions reduces nothing.
static void lower_truth(sy_lowering *l, const sy_arg *a) {
  sy_list dims = a[1].kind == SY_ARG_INTS && a[1].count == 0 ? (sy_list){0} : sy_reduced_dims(l, &a[0], &a[1]);
  sy_node *y = sy_reduce_by((sy_op)sy_current_op(l)->variant, sy_read_as(l, &a[0], SY_BOOL), SY_VIEW(dims));
  sy_yield_reduced(l, sy_dtype_of(&a[0]) == SY_U8 ? sy_convert(y, SY_U8) : y, &a[0], &dims, &a[2]);
}

enum { ROOT = 1, WITH_MEAN = 2 };

static void lower_variance(sy_lowering *l, const sy_arg *a) {
  int variant = sy_current_op(l)->variant;
  sy_dtype dtype = sy_dtype_of(&a[0]);
  sy_list dims = sy_reduced_dims(l, &a[0], &a[1]);
  sy_node *x = sy_read_rounded(l, &a[0], dtype);
  SY_EXPECT(l, sy_is_inexact(dtype), "std and var only support floating point and complex dtypes");
  sy_node *mean = sy_mean(x, SY_VIEW(dims));
  sy_node *squares =
      sy_reduce_by(SY_OP_ADD, squared_size(sy_sub(x, sy_broadcast_like(mean, x, SY_VIEW(dims)))), SY_VIEW(dims));
  sy_node *y = sy_over(squares, fmax((double)reduced_count(&a[0], &dims) - sy_fixed_or(&a[2], 1), 0));
  sy_yield_reduced(l, sy_convert(variant & ROOT ? sy_sqrt(y) : y, sy_part_dtype(dtype)), &a[0], &dims, &a[3]);
  if (variant & WITH_MEAN) sy_yield_reduced(l, sy_convert(mean, dtype), &a[0], &dims, &a[3]);
}

sy_node *sy_vector_norm(sy_node *x, double order, sy_ints dims) {
  sy_node *size = sy_abs(x);
  if (isinf(order)) return sy_reduce_by(order > 0 ? SY_OP_MAXIMUM : SY_OP_MINIMUM, size, dims);
  if (order == 0) return sy_reduce_by(SY_OP_ADD, sy_convert(sy_is(x, SY_NE, 0), size->type.dtype), dims);
  if (order == 1) return sy_reduce_by(SY_OP_ADD, size, dims);
  if (order == 2) return sy_sqrt(sy_reduce_by(SY_OP_ADD, squared_size(x), dims));
  sy_node *sum = sy_reduce_by(SY_OP_ADD, sy_binary(SY_OP_POWER, size, sy_like(size, order)), dims);
  return sy_binary(SY_OP_POWER, sum, sy_like(sum, 1 / order));
}

static void lower_vector_norm(sy_lowering *l, const sy_arg *a) {
  sy_dtype dtype = sy_dtype_or(&a[4], sy_dtype_of(&a[0]));
  sy_list dims = sy_reduced_dims(l, &a[0], &a[2]);
  sy_node *x = sy_read_rounded(l, &a[0], dtype);
  SY_EXPECT(l, sy_is_inexact(dtype), "Expected a floating point or complex tensor as input. Got %s",
            sy_dtype_name(dtype));
  SY_EXPECT(l, sy_is_complex(dtype) == sy_is_complex(sy_dtype_of(&a[0])),
            "the dtype must be complex for a complex input, and real for a real one");
  double order = sy_fixed_or(&a[1], 2);
  if (order < 0 || isinf(order)) sy_expect_elements(l, &a[0], &dims);
  sy_yield_reduced(l, sy_convert(sy_vector_norm(x, order, SY_VIEW(dims)), sy_part_dtype(dtype)), &a[0], &dims, &a[3]);
}

static void lower_logsumexp(sy_lowering *l, const sy_arg *a) {
  SY_SUPPORT(l, !sy_is_complex(sy_dtype_of(&a[0])), "it is not lowered for complex numbers");
  sy_dtype dtype = sy_float_dtype(l, sy_dtype_of(&a[0]));
  sy_list dims = sy_reduced_dims(l, &a[0], &a[1]);
  sy_node *x = sy_read_rounded(l, &a[0], dtype), *peak = sy_reduce_by(SY_OP_MAXIMUM, x, SY_VIEW(dims));
  peak = sy_select(sy_is(sy_abs(peak), SY_EQ, INFINITY), sy_like(peak, 0), peak);
  sy_node *sum = sy_reduce_by(SY_OP_ADD, sy_exp(sy_sub(x, sy_broadcast_like(peak, x, SY_VIEW(dims)))), SY_VIEW(dims));
  sy_yield_reduced(l, sy_convert(sy_add(sy_log(sum), peak), dtype), &a[0], &dims, &a[2]);
}

static void lower_scan(sy_lowering *l, const sy_arg *a) {
  sy_dtype dtype = accumulated_dtype(l, &a[0], &a[2]);
  int dim = sy_wrap_dim(l, a[1].integer, sy_sizes_of(&a[0]).n);
  sy_yield(l, sy_convert(sy_scan_by((sy_op)sy_current_op(l)->variant, sy_read_rounded(l, &a[0], dtype), dim), dtype));
}

const sy_aten_op sy_reduction_ops[] = {
    {"sum", "Tensor self, ScalarType? dtype", lower_accumulate_all, .variant = SY_OP_ADD},
    {"sum.dim_IntList", "Tensor self, int[]? dim, bool keepdim, ScalarType? dtype", lower_accumulate,
     .variant = SY_OP_ADD},
    {"prod", "Tensor self, ScalarType? dtype", lower_accumulate_all, .variant = SY_OP_MULTIPLY},
    {"prod.dim_int", "Tensor self, int dim, bool keepdim, ScalarType? dtype", lower_accumulate,
     .variant = SY_OP_MULTIPLY},
    {"mean", "Tensor self, ScalarType? dtype", lower_accumulate_all, .variant = SY_OP_DIVIDE},
    {"mean.dim", "Tensor self, int[]? dim, bool keepdim, ScalarType? dtype", lower_accumulate, .variant = SY_OP_DIVIDE},
    {"max", "Tensor self", lower_extreme, .variant = SY_OP_MAXIMUM},
    {"amax", "Tensor self, int[] dim, bool keepdim", lower_extreme, .variant = SY_OP_MAXIMUM},
    {"min", "Tensor self", lower_extreme, .variant = SY_OP_MINIMUM},
    {"amin", "Tensor self, int[] dim, bool keepdim", lower_extreme, .variant = SY_OP_MINIMUM},
    {"aminmax", "Tensor self, int? dim, bool keepdim -> (Tensor, Tensor)", .lower = lower_both_extremes},
    {"any", "Tensor self", lower_truth, .variant = SY_OP_OR},
    {"any.dim", "Tensor self, int dim, bool keepdim", lower_truth, .variant = SY_OP_OR},
    {"any.dims", "Tensor self, int[]? dim, bool keepdim", lower_truth, .variant = SY_OP_OR},
    {"all", "Tensor self", lower_truth, .variant = SY_OP_AND},
    {"all.dim", "Tensor self, int dim, bool keepdim", lower_truth, .variant = SY_OP_AND},
    {"all.dims", "Tensor self, int[]? dim, bool keepdim", lower_truth, .variant = SY_OP_AND},
    {"var.correction", "Tensor self, int[]? dim, fixed Scalar? correction, bool keepdim", lower_variance, .variant = 0},
    {"std.correction", "Tensor self, int[]? dim, fixed Scalar? correction, bool keepdim", lower_variance,
     .variant = ROOT},
    {"var_mean.correction", "Tensor self, int[]? dim, fixed Scalar? correction, bool keepdim -> (Tensor, Tensor)",
     lower_variance, .variant = WITH_MEAN},
    {"std_mean.correction", "Tensor self, int[]? dim, fixed Scalar? correction, bool keepdim -> (Tensor, Tensor)",
     lower_variance, .variant = ROOT | WITH_MEAN},
    {"linalg_vector_norm", "Tensor self, fixed Scalar ord, int[]? dim, bool keepdim, ScalarType? dtype",
     .lower = lower_vector_norm},
    {"logsumexp", "Tensor self, int[] dim, bool keepdim", .lower = lower_logsumexp},
    {"cumsum", "Tensor self, int dim, ScalarType? dtype", lower_scan, .variant = SY_OP_ADD},
    {"cumprod", "Tensor self, int dim, ScalarType? dtype", lower_scan, .variant = SY_OP_MULTIPLY},
    {0},
};
