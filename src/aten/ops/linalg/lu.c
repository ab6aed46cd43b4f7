// Gaussian elimination with partial pivoting, and what rests on it: solutions, inverses and determinants.
#include "aten/ops/common/selection.h"
#include "aten/ops/common/sorting.h"
#include "aten/ops/common/tables.h"
#include "aten/ops/linalg/matrix_arguments.h"
#include "aten/program/promote.h"
#include "ir/algorithms/composite.h"
#include "ir/algorithms/loop.h"

// An LU factorization in LAPACK's form, in which row k was exchanged with row pivots[k] - 1.
typedef struct factors {
  sy_node *lu, *pivots;
  sy_node *order; // a column that says which row of the matrix each row of the factors came from
} factors;

static sy_node *across(sy_node *part, const sy_node *x) { return sy_expand(part, sy_dims(x)); }

// Gathers rows of each matrix. `order` is a column of their indices.
static sy_node *take_rows(sy_node *x, sy_node *order) {
  sy_list sizes = sy_batch_of(x, SY_INTS(sy_row_count(order), 1)), indexed = sy_range(0, sizes.n - 1);
  sy_node *rows = sy_reshape(sy_expand(order, SY_VIEW(sizes)), (sy_ints){indexed.n, sizes.v}),
          *coordinates[SY_MAX_RANK];
  for (int d = 0; d < indexed.n; d++) coordinates[d] = d == indexed.n - 1 ? rows : sy_iota_like(rows, d);
  sy_selection s = sy_select_windows(sy_dims(x), SY_VIEW(indexed), coordinates, sy_dims(rows));
  return sy_take_selected(x, &s);
}

// Exchanges two rows. `row` is a scalar, and `other` holds an index for each matrix, as a 1 x 1 matrix.
static sy_node *exchange_rows(sy_node *x, sy_node *row, sy_node *other) {
  int dim = sy_batch(x).n;
  sy_node *rows = sy_iota_like(x, dim), *own = sy_slice_at(x, dim, row, 1), *taken = take_rows(x, other);
  x = sy_select(sy_compare(SY_EQ, rows, across(other, x)), across(own, x), x);
  return sy_select(sy_compare_index(x, dim, SY_EQ, row), across(taken, x), x);
}

static sy_node *pivot_row(sy_node *column, sy_node *step) {
  int dim = sy_batch(column).n;
  sy_node *size = sy_add(sy_abs(sy_real(column)), sy_abs(sy_imag(column)));
  size = sy_select(sy_compare_index(size, dim, SY_GE, step), size, sy_like(size, -1));
  return sy_unsqueeze(sy_arg_extreme(SY_OP_MAXIMUM, size, dim).indices, dim);
}

// Clears column `step` below the pivot in `row`, and stores the multipliers where the zeros would be.
static sy_node *eliminate(sy_node *x, sy_node *row, sy_node *step) {
  int dim = sy_batch(x).n;
  sy_node *column = sy_slice_at(x, dim + 1, step, 1), *pivot = across(sy_slice_at(column, dim, row, 1), column);
  sy_node *multipliers = across(sy_select(sy_is(pivot, SY_EQ, 0), column, sy_div(column, pivot)), x);
  sy_node *reduced = sy_sub(x, sy_mul(multipliers, across(sy_slice_at(x, dim, row, 1), x)));
  sy_node *changes = sy_and(sy_compare_index(x, dim, SY_GT, row), sy_compare_index(x, dim + 1, SY_GE, step));
  return sy_select(changes, sy_select(sy_compare_index(x, dim + 1, SY_EQ, step), multipliers, reduced), x);
}

static sy_node *rows_in_order(const sy_node *x) {
  sy_list sizes = sy_batch_of(x, SY_INTS(sy_row_count(x), 1));
  return sy_iota(x->func, sy_index_dtype(sy_row_count(x)), SY_VIEW(sizes), sy_batch(x).n);
}

// Returns the state before the first of `steps` eliminations.
static factors unfactored(sy_node *x, int64_t steps) {
  sy_list sizes = sy_batch_of(x, SY_INTS(steps));
  return (factors){x, sy_splat_int(x->func, SY_I32, SY_VIEW(sizes), 1), rows_in_order(x)};
}

static factors carry_factors(sy_loop *loop, factors f) {
  f.lu = sy_loop_carry(loop, f.lu);
  f.pivots = sy_loop_carry(loop, f.pivots);
  f.order = sy_loop_carry(loop, f.order);
  return f;
}

static factors end_loop(sy_loop *loop, factors f, factors next) {
  sy_loop_set(loop, f.lu, next.lu);
  sy_loop_set(loop, f.pivots, next.pivots);
  sy_loop_set(loop, f.order, next.order);
  sy_loop_end(loop);
  return (factors){sy_loop_result(loop, f.lu), sy_loop_result(loop, f.pivots), sy_loop_result(loop, f.order)};
}

// Factors a panel column by column. Its diagonal starts in row `first`, which is an i32 scalar.
static factors factor_panel(sy_node *x, sy_node *first) {
  int64_t steps = sy_min64(sy_row_count(x), sy_column_count(x));
  sy_loop loop = sy_loop_repeat(x->func, steps);
  factors f = carry_factors(&loop, unfactored(x, steps));
  sy_node *step = sy_from((double)steps - 1, loop.counter), *row = sy_add(sy_loop_carry(&loop, first), step);
  sy_node *pivot = pivot_row(sy_slice_at(f.lu, sy_batch(x).n + 1, step, 1), row);
  sy_node *lu = eliminate(exchange_rows(f.lu, row, pivot), row, step);
  sy_node *pivots = sy_set_entry(f.pivots, step, sy_plus(sy_convert(pivot, SY_I32), 1));
  return end_loop(&loop, f, (factors){lu, pivots, exchange_rows(f.order, row, pivot)});
}

// Factors the first `columns` of x panel by panel, and updates the others. ir/algorithms/matrices.h explains the
// stages.
static factors factor_stage(sy_node *x, int64_t columns) {
  int dim = sy_batch(x).n;
  sy_loop loop = sy_loop_repeat(x->func, columns / SY_PANEL);
  factors f = carry_factors(&loop, unfactored(x, columns));
  sy_node *first = sy_from((double)(columns - SY_PANEL), sy_times(loop.counter, SY_PANEL));
  factors panel = factor_panel(sy_slice_at(f.lu, dim + 1, first, SY_PANEL), first);
  sy_node *lu = take_rows(f.lu, panel.order);
  sy_node *upper = sy_solve_with(sy_slice_at(panel.lu, dim, first, SY_PANEL), sy_slice_at(lu, dim, first, SY_PANEL),
                                 true, (sy_triangle){true, true, SY_NO_TRANSPOSE});
  sy_node *reduced = sy_update_at(sy_sub(lu, sy_matrix_product(panel.lu, upper)), dim, first, upper);
  sy_node *changes = sy_and(sy_compare_index(lu, dim, SY_GE, first), sy_compare_index(lu, dim + 1, SY_GE, first));
  lu = sy_update_at(sy_select(changes, reduced, lu), dim + 1, first, panel.lu);
  sy_node *pivots = sy_update_at(f.pivots, dim, first, panel.pivots);
  return end_loop(&loop, f, (factors){lu, pivots, take_rows(f.order, panel.order)});
}

static factors factor_in_stages(sy_lowering *l, sy_node *x) {
  int64_t steps = sy_min64(sy_row_count(x), sy_column_count(x));
  if (sy_type_count(&x->type) == 0 || sy_failed(l)) return unfactored(x, steps);
  if (steps <= SY_PANEL) return factor_panel(x, sy_splat_int(x->func, SY_I32, SY_NO_INTS, 0));
  int64_t done = sy_stage_columns(steps);
  factors stage = factor_stage(x, done);
  sy_node *bottom = sy_rows_from(stage.lu, done);
  factors rest = factor_in_stages(l, sy_columns_from(bottom, done));
  bottom = sy_hstack(take_rows(sy_top_left(bottom, sy_row_count(bottom), done), rest.order), rest.lu);
  sy_node *order = take_rows(sy_rows_from(stage.order, done), rest.order);
  return (factors){sy_vstack(sy_top_left(stage.lu, done, sy_column_count(x)), bottom),
                   sy_hstack(stage.pivots, sy_plus(rest.pivots, (double)done)),
                   sy_vstack(sy_top_left(stage.order, done, 1), order)};
}

// The composite counts its pivots from 0, and has the order as a vector.
static factors factor(sy_lowering *l, sy_node *x) {
  if (sy_failed(l) || !sy_has_factorization_composite(x)) return factor_in_stages(l, x);
  sy_composite_builder c = {0};
  factors f = factor_in_stages(l, sy_composite_pass(&c, x));
  sy_list rows = sy_batch_of(x, SY_INTS(sy_row_count(x)));
  sy_node *results[] = {f.lu, sy_plus(f.pivots, -1), sy_reshape(f.order, SY_VIEW(rows))};
  sy_node *lu = sy_composite_finish(&c, SY_COMPOSITE_LU, SY_COUNT(results), results, 0, NULL);
  if (sy_failed(l)) return unfactored(x, 0);
  return (factors){lu->results[0], sy_plus(lu->results[1], 1), sy_unsqueeze(lu->results[2], rows.n)};
}

static factors read_factors(sy_lowering *l, const sy_arg *a) {
  factors f = {sy_read_matrices(l, &a[0]), .pivots = sy_read(l, &a[1])};
  sy_list sizes = sy_batch_of(f.lu, SY_INTS(sy_min64(sy_row_count(f.lu), sy_column_count(f.lu))));
  if (f.pivots->type.dtype != SY_I32 || !sy_ints_equal(sy_dims(f.pivots), SY_VIEW(sizes))) {
    sy_fail(l, SY_INVALID, "expected pivots of dtype Int and size %s", sy_show(SY_VIEW(sizes)).text);
  }
  sy_fail_if(l, sy_or(sy_is(f.pivots, SY_LT, 1), sy_is(f.pivots, SY_GT, (double)sy_row_count(f.lu))), SY_INVALID,
             "the pivots must be between 1 and the number of rows");
  return f;
}

// Factors that the caller gives have only their pivots.
static sy_node *row_order(sy_lowering *l, factors f) {
  if (f.order) return f.order;
  int dim = sy_batch(f.lu).n;
  sy_node *order = rows_in_order(f.lu);
  sy_node *rows = sy_convert(sy_plus(sy_unsqueeze(f.pivots, f.pivots->type.rank), -1), order->type.dtype);
  if (sy_failed(l) || sy_type_count(&rows->type) == 0) return order;
  sy_loop loop = sy_loop_repeat(order->func, sy_row_count(rows));
  sy_node *step = sy_from((double)sy_row_count(rows) - 1, loop.counter);
  order = sy_loop_carry(&loop, order);
  sy_loop_set(&loop, order, exchange_rows(order, step, sy_slice_at(sy_loop_carry(&loop, rows), dim, step, 1)));
  sy_loop_end(&loop);
  return sy_loop_result(&loop, order);
}

static sy_node *solve(sy_lowering *l, factors f, sy_node *b, bool left, bool adjoint) {
  sy_node *order = row_order(l, f), *lu = f.lu;
  sy_match_system(l, &lu, &b, left);
  if (!left) b = sy_adjoint(b); // x a = b is a' x' = b'
  int dim = sy_batch(b).n;
  if (adjoint == left) {
    b = sy_solve_with(lu, b, true, (sy_triangle){.transposition = SY_ADJOINT});
    b = sy_solve_with(lu, b, true, (sy_triangle){true, true, SY_ADJOINT});
    b = sy_put_along(b, dim, across(order, b), b, SY_OP_PARAMETER);
  } else {
    b = sy_solve_with(lu, take_rows(b, order), true, (sy_triangle){true, true, SY_NO_TRANSPOSE});
    b = sy_solve_with(lu, b, true, (sy_triangle){0});
  }
  return left ? b : sy_adjoint(b);
}

static void yield_factors(sy_lowering *l, factors f) {
  sy_yield_matrices(l, f.lu);
  sy_yield(l, f.pivots);
}

static void yield_info(sy_lowering *l, factors f, const sy_arg *check) {
  sy_node *info = sy_first_flagged(sy_is(sy_diagonal(f.lu), SY_EQ, 0));
  if (sy_flag(check)) sy_fail_if(l, sy_is(info, SY_NE, 0), SY_INVALID, "the input matrix is singular");
  sy_yield(l, info);
}

static factors factor_argument(sy_lowering *l, const sy_arg *a) {
  if (!sy_flag(&a[1])) sy_fail(l, SY_INVALID, "LU without pivoting is not implemented");
  return factor(l, sy_read_matrices(l, &a[0]));
}

static void lower_factor(sy_lowering *l, const sy_arg *a) {
  factors f = factor_argument(l, a);
  yield_factors(l, f);
  yield_info(l, f, &a[2]);
}

// Yields P, L and U. Those that are not wanted are empty.
static void yield_unpacked(sy_lowering *l, factors f, bool triangles, bool permutation) {
  int64_t rows = sy_row_count(f.lu), columns = sy_column_count(f.lu), steps = sy_min64(rows, columns);
  sy_node *p = sy_splat_int(sy_main(l), f.lu->type.dtype, SY_INTS(0), 0), *nothing = p;
  if (permutation) {
    sy_list sizes = sy_batch_of(f.lu, SY_INTS(rows, rows));
    sy_node *order = sy_expand(sy_transposed(row_order(l, f)), SY_VIEW(sizes));
    p = sy_cast(sy_compare(SY_EQ, sy_iota_like(order, sizes.n - 2), order), p->type.dtype);
  }
  sy_yield(l, p);
  sy_yield(l, triangles ? sy_unit_lower(sy_top_left(f.lu, rows, steps)) : nothing);
  sy_yield(l, triangles ? sy_keep_triangle(sy_top_left(f.lu, steps, columns), SY_LE) : nothing);
}

static void lower_lu(sy_lowering *l, const sy_arg *a) { yield_unpacked(l, factor_argument(l, a), true, true); }

static void lower_unpack(sy_lowering *l, const sy_arg *a) {
  factors f = sy_flag(&a[3]) ? read_factors(l, a) : (factors){.lu = sy_read_matrices(l, &a[0])};
  yield_unpacked(l, f, sy_flag(&a[2]), sy_flag(&a[3]));
}

static void lower_lu_solve(sy_lowering *l, const sy_arg *a) {
  sy_read_squares(l, &a[0]);
  sy_yield_matrices(l, solve(l, read_factors(l, a), sy_read_matrices(l, &a[2]), sy_flag(&a[3]), sy_flag(&a[4])));
}

static void lower_solve(sy_lowering *l, const sy_arg *a) {
  factors f = factor(l, sy_read_squares(l, &a[0]));
  sy_ints sizes = sy_sizes_of(&a[1]);
  bool vectors = sizes.n == 1 || sy_ints_equal(sizes, (sy_ints){f.lu->type.rank - 1, f.lu->type.dims});
  SY_EXPECT(l, !vectors || sy_flag(&a[2]), "a vector is not supported on the right-hand side with left=False");
  sy_node *b = vectors ? sy_unsqueeze(sy_read(l, &a[1]), sizes.n) : sy_read_matrices(l, &a[1]);
  sy_node *x = solve(l, f, b, sy_flag(&a[2]), false);
  if (sy_failed(l)) return;
  if (vectors) {
    sy_yield(l, sy_reshape(x, (sy_ints){x->type.rank - 1, x->type.dims}));
  } else {
    sy_yield_matrices(l, x);
  }
  yield_factors(l, f);
  yield_info(l, f, &a[3]);
}

static void lower_inverse(sy_lowering *l, const sy_arg *a) {
  factors f = factor(l, sy_read_squares(l, &a[0]));
  sy_yield_matrices(l, solve(l, f, sy_eye_like(f.lu), true, false));
  yield_info(l, f, &a[1]);
}

enum { PRODUCT, SIGN_AND_LOGARITHM };

// Autograd expects the factors of the transpose if the matrix is real and contiguous.
static void lower_determinant(sy_lowering *l, const sy_arg *a) {
  sy_node *x = sy_read_squares(l, &a[0]);
  if (sy_failed(l)) return;
  factors f = factor(l, sy_is_contiguous(&a[0].tensor) && sy_is_float(x->type.dtype) ? sy_transposed(x) : x);
  int last = sy_batch(x).n;
  sy_node *terms = sy_diagonal(f.lu);
  terms = sy_select(sy_compare(SY_EQ, f.pivots, sy_plus(sy_iota_like(f.pivots, last), 1)), terms, sy_negate(terms));
  if (sy_current_op(l)->variant == PRODUCT) {
    sy_yield(l, sy_reduce_by(SY_OP_MULTIPLY, terms, SY_INTS(last)));
  } else {
    sy_yield(l, sy_reduce_by(SY_OP_MULTIPLY, sy_unary(SY_OP_SIGN, terms), SY_INTS(last)));
    sy_yield(l, sy_reduce_by(SY_OP_ADD, sy_log(sy_abs(terms)), SY_INTS(last)));
  }
  yield_factors(l, f);
}

const sy_aten_op sy_lu_ops[] = {
    {"linalg_lu_factor_ex", "Tensor A, bool pivot, bool check_errors -> (Tensor, Tensor, Tensor)",
     .lower = lower_factor},
    {"linalg_lu", "Tensor A, bool pivot -> (Tensor, Tensor, Tensor)", .lower = lower_lu},
    {"lu_unpack", "Tensor LU_data, Tensor LU_pivots, bool unpack_data, bool unpack_pivots -> (Tensor, Tensor, Tensor)",
     .lower = lower_unpack},
    {"linalg_lu_solve", "Tensor LU, Tensor pivots, Tensor B, bool left, bool adjoint", .lower = lower_lu_solve},
    {"_linalg_solve_ex", "Tensor A, Tensor B, bool left, bool check_errors -> (Tensor, Tensor, Tensor, Tensor)",
     .lower = lower_solve},
    {"linalg_inv_ex", "Tensor A, bool check_errors -> (Tensor, Tensor)", .lower = lower_inverse},
    {"_linalg_det", "strided Tensor A -> (Tensor, Tensor, Tensor)", lower_determinant, .variant = PRODUCT},
    {"_linalg_slogdet", "strided Tensor A -> (Tensor, Tensor, Tensor, Tensor)", lower_determinant,
     .variant = SIGN_AND_LOGARITHM},
    {0},
};
