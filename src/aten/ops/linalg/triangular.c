// Triangular systems, Cholesky's factorization, and the exponential of a matrix.
#include <math.h>

#include "aten/ops/common/tables.h"
#include "aten/ops/linalg/matrix_arguments.h"
#include "aten/program/promote.h"
#include "ir/algorithms/loop.h"

static void lower_solve_triangular(sy_lowering *l, const sy_arg *a) {
  sy_node *matrix = sy_read_squares(l, &a[0]), *b = sy_read_matrices(l, &a[1]);
  sy_match_system(l, &matrix, &b, sy_flag(&a[3]));
  sy_yield_matrices(
      l, sy_solve_with(matrix, b, sy_flag(&a[3]), (sy_triangle){!sy_flag(&a[2]), sy_flag(&a[4]), SY_NO_TRANSPOSE}));
}

static void lower_triangular_solve(sy_lowering *l, const sy_arg *a) {
  sy_node *matrix = sy_read_squares(l, &a[1]), *b = sy_read_matrices(l, &a[0]);
  sy_match_system(l, &matrix, &b, true);
  sy_triangle triangle = {!sy_flag(&a[2]), sy_flag(&a[4]), sy_flag(&a[3]) ? SY_TRANSPOSE : SY_NO_TRANSPOSE};
  sy_yield_matrices(l, sy_solve_with(matrix, b, true, triangle));
  sy_yield_matrices(l, matrix);
}

static sy_node *first_bad_pivot(sy_node *factor) {
  return sy_first_flagged(sy_not(sy_is(sy_real(sy_diagonal(factor)), SY_GT, 0)));
}

// Returns whether each matrix's leading minor of that order is positive-definite.
static sy_node *minor_is_definite(sy_node *a, sy_node *order, bool lower) {
  int rows = sy_batch(a).n;
  sy_node *reach = sy_convert(sy_max(sy_iota_like(a, rows), sy_iota_like(a, rows + 1)), SY_I32);
  sy_node *inside = sy_compare(SY_LT, reach, sy_broadcast_like(order, a, SY_INTS(rows, rows + 1)));
  return sy_is(first_bad_pivot(sy_cholesky(sy_select(inside, a, sy_eye_like(a)), lower)), SY_EQ, 0);
}

// Returns the order of the first leading minor that is not positive-definite, or 0, given the first bad pivot.
// StableHLO leaves a failed factor undefined, and XLA fills all of it with NaN. In that case the order is found by
// bisection, in a loop that otherwise does not run.
static sy_node *failed_minor(sy_node *a, sy_node *info, bool lower) {
  int64_t order = sy_row_count(a);
  if (order == 1 || sy_type_count(&a->type) == 0) return info;
  sy_node *corner = sy_reshape(sy_real(sy_top_left(a, 1, 1)), sy_dims(info));
  sy_node *unknown = sy_and(sy_is(info, SY_EQ, 1), sy_is(corner, SY_GT, 0));
  sy_loop loop = sy_loop_begin(unknown, (int)ceil(log2((double)order)));
  sy_node *good = sy_loop_carry(&loop, info);
  sy_node *bad = sy_loop_carry(&loop, sy_select(unknown, sy_like_int(info, order), info));
  sy_node *middle = sy_over(sy_plus(sy_add(good, bad), 1), 2);
  sy_node *passes = minor_is_definite(sy_loop_carry(&loop, a), middle, lower);
  sy_loop_set(&loop, good, sy_select(passes, middle, good));
  sy_loop_set(&loop, bad, sy_select(passes, bad, middle));
  sy_loop_end(&loop);
  return sy_loop_result(&loop, bad);
}

enum { RAISES, WITH_INFO };

static void lower_cholesky(sy_lowering *l, const sy_arg *a) {
  bool lower = !sy_flag(&a[1]), with_info = sy_current_op(l)->variant == WITH_INFO;
  sy_node *matrix = sy_read_squares(l, &a[0]), *x = matrix;
  if (sy_type_count(&x->type)) x = sy_keep_triangle(sy_cholesky(x, lower), lower ? SY_GE : SY_LE);
  sy_node *info = first_bad_pivot(x);
  if (!with_info || sy_flag(&a[2]))
    sy_fail_if(l, sy_is(info, SY_NE, 0), SY_INVALID, "the input is not positive-definite");
  sy_yield_matrices(l, x);
  if (with_info) sy_yield(l, failed_minor(matrix, info, lower));
}

static sy_node *solve_with_cholesky(sy_node *factor, sy_node *b, bool lower) {
  b = sy_solve_with(factor, b, true, (sy_triangle){lower, false, lower ? SY_NO_TRANSPOSE : SY_ADJOINT});
  return sy_solve_with(factor, b, true, (sy_triangle){lower, false, lower ? SY_ADJOINT : SY_NO_TRANSPOSE});
}

static void lower_cholesky_solve(sy_lowering *l, const sy_arg *a) {
  sy_node *factor = sy_read_squares(l, &a[1]), *b = sy_read_matrices(l, &a[0]);
  sy_match_system(l, &factor, &b, true);
  sy_yield_matrices(l, solve_with_cholesky(factor, b, !sy_flag(&a[2])));
}

static void lower_cholesky_inverse(sy_lowering *l, const sy_arg *a) {
  sy_node *factor = sy_read_squares(l, &a[0]);
  sy_fail_if(l, sy_is(sy_diagonal(factor), SY_EQ, 0), SY_INVALID,
             "a diagonal element is zero, so the matrix is singular");
  sy_yield_matrices(l, solve_with_cholesky(factor, sy_eye_like(factor), !sy_flag(&a[1])));
}

static sy_node *read_exponent(sy_lowering *l, const sy_arg *arg) {
  sy_node *x = sy_read(l, arg);
  if (sy_is_inexact(x->type.dtype) && x->type.rank >= 2 && sy_row_count(x) == sy_column_count(x)) {
    return sy_widen(x);
  }
  return sy_fail(l, SY_INVALID, "expected batches of square matrices of floats or complex numbers");
}

// Returns how often each matrix must be halved for its 1-norm to be at most 1, or 0 if the norm is not finite.
static sy_node *halvings(sy_node *x) {
  sy_ints rows = SY_INTS(sy_batch(x).n);
  sy_node *norm = sy_reduce_by(SY_OP_MAXIMUM, sy_reduce_by(SY_OP_ADD, sy_abs(x), rows), rows);
  sy_node *count = sy_unary(SY_OP_CEIL, sy_over(sy_log(norm), M_LN2));
  return sy_select(sy_and(sy_is(norm, SY_GT, 1), sy_is(norm, SY_LT, INFINITY)), count, sy_like(count, 0));
}

static void measure_exponential(sy_lowering *l, const sy_arg *a) {
  sy_yield(l, sy_convert(sy_reduce_all(SY_OP_MAXIMUM, halvings(read_exponent(l, &a[0]))), SY_I32));
}

// Computes the exponential by scaling and squaring, with a Taylor series for the scaled matrix.
static void lower_exponential(sy_lowering *l, const sy_arg *a) {
  sy_node *x = read_exponent(l, &a[0]);
  sy_list batch = sy_range(0, sy_batch(x).n);
  sy_node *count = sy_broadcast(halvings(x), sy_dims(x), SY_VIEW(batch)), *y = sy_eye_like(x);
  x = sy_mul(x, sy_cast(sy_binary(SY_OP_POWER, sy_like(count, 0.5), count), x->type.dtype));
  for (int k = count->type.dtype == SY_F64 ? 18 : 11; k >= 1; k--)
    y = sy_add(sy_eye_like(x), sy_over(sy_matrix_product(x, y), k));
  for (int64_t i = 0; i < sy_measured(l).v[0]; i++)
    y = sy_select(sy_is(count, SY_GT, (double)i), sy_matrix_product(y, y), y);
  sy_yield(l, sy_convert(y, sy_dtype_of(&a[0])));
}

const sy_aten_op sy_triangular_ops[] = {
    {"linalg_solve_triangular", "Tensor self, Tensor B, bool upper, bool left, bool unitriangular",
     .lower = lower_solve_triangular},
    {"triangular_solve", "Tensor self, Tensor A, bool upper, bool transpose, bool unitriangular -> (Tensor, Tensor)",
     .lower = lower_triangular_solve},
    {"cholesky", "Tensor self, bool upper", lower_cholesky, .variant = RAISES},
    {"linalg_cholesky_ex", "Tensor self, bool upper, bool check_errors -> (Tensor, Tensor)", lower_cholesky,
     .variant = WITH_INFO},
    {"_cholesky_solve_helper", "Tensor self, Tensor A, bool upper", .lower = lower_cholesky_solve},
    {"cholesky_inverse", "Tensor self, bool upper", .lower = lower_cholesky_inverse},
    {"linalg_matrix_exp", "Tensor self", lower_exponential, .measure = measure_exponential},
    {0},
};
