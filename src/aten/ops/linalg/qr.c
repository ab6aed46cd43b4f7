// The QR factorization by Householder's reflections, with LAPACK's signs.
#include "aten/ops/common/loop.h"
#include "aten/ops/common/tables.h"
#include "aten/ops/linalg/matrices.h"
#include "aten/program/promote.h"

// Reflection k is I - tau[k] v v', where v is column k of `packed` below the diagonal, with 1 on it.
typedef struct reflections {
  sy_node *packed, *tau;
} reflections;

// The norm of a column, as a 1 x 1 matrix. It is scaled first, so that the squares stay in range.
static sy_node *length_of(sy_node *column) {
  sy_ints rows = SY_INTS(sy_batch(column).n);
  sy_node *sizes = sy_abs(column), *scale = sy_fold(SY_OP_MAXIMUM, sizes, rows);
  scale = sy_select(sy_is(scale, SY_EQ, 0), sy_like(scale, 1), scale);
  sy_node *sum = sy_fold(SY_OP_ADD, sy_square(sy_div(sizes, sy_unfold_like(scale, sizes, rows))), rows);
  return sy_unsqueeze(sy_mul(sy_sqrt(sum), scale), sy_batch(column).n);
}

static reflections reflect(sy_node *x, sy_node *step) {
  int dim = sy_batch(x).n;
  sy_node *column = sy_narrow_at(x, dim + 1, step, 1), *head = sy_narrow_at(column, dim, step, 1);
  sy_node *below = sy_against_step(column, dim, SY_GT, step), *at = sy_against_step(column, dim, SY_EQ, step);
  sy_node *tail = sy_select(below, column, sy_like(column, 0)), *length = length_of(tail);
  sy_node *done = sy_and(sy_is(length, SY_EQ, 0), sy_is(sy_imag(head), SY_EQ, 0));
  sy_node *image = sy_cast(sy_negate(sy_copy_sign(sy_hypot(sy_abs(head), length), sy_real(head))), x->type.dtype);
  sy_node *tau = sy_select(done, sy_like(head, 0), sy_div(sy_sub(image, head), image));
  tail = sy_div(tail, sy_expand(sy_select(done, sy_like(head, 1), sy_sub(head, image)), sy_dims(tail)));
  sy_node *v = sy_select(at, sy_like(tail, 1), tail), *shares = sy_multiply(sy_adjoint(v), x);
  shares = sy_mul(shares, sy_expand(sy_conj(tau), sy_dims(shares)));
  sy_node *reflected = sy_sub(x, sy_mul(sy_expand(v, sy_dims(x)), sy_expand(shares, sy_dims(x))));
  column = sy_select(below, tail, sy_select(at, sy_expand(sy_select(done, head, image), sy_dims(column)), column));
  x = sy_select(sy_against_step(x, dim + 1, SY_EQ, step), sy_expand(column, sy_dims(x)), x);
  return (reflections){sy_select(sy_against_step(x, dim + 1, SY_GT, step), reflected, x), tau};
}

static reflections factor_panel(sy_node *x) {
  int64_t steps = sy_min64(sy_rows(x), sy_columns(x));
  sy_list sizes = sy_batch_of(x, SY_INTS(steps));
  sy_loop loop = sy_loop_repeat(x->func, steps);
  sy_node *step = sy_from((double)steps - 1, loop.counter), *packed = sy_loop_carry(&loop, x);
  sy_node *taus = sy_loop_carry(&loop, sy_splat_int(x->func, x->type.dtype, SY_VIEW(sizes), 0));
  reflections next = reflect(packed, step);
  sy_loop_set(&loop, packed, next.packed);
  sy_loop_set(&loop, taus, sy_record_step(taus, step, next.tau));
  sy_loop_end(&loop);
  return (reflections){sy_loop_result(&loop, packed), sy_loop_result(&loop, taus)};
}

// Q b, or Q' b. All the reflections together are I - V T V', where (I + tau U) T = tau, and U is what lies above the
// diagonal of V' V.
static sy_node *apply(reflections r, sy_node *b, bool adjoint) {
  sy_node *v = sy_unit_lower(sy_leading(r.packed, sy_rows(r.packed), sy_columns(r.tau)));
  sy_node *gram = sy_multiply(sy_adjoint(v), v), *shares = sy_multiply(sy_adjoint(v), b);
  sy_node *tau = sy_unsqueeze(r.tau, r.tau->type.rank), *system = sy_mul(sy_expand(tau, sy_dims(gram)), gram);
  tau = sy_expand(tau, sy_dims(shares));
  shares = adjoint ? sy_mul(sy_conj(tau), sy_solve_with(system, shares, true, (sy_triangle){false, true, SY_ADJOINT}))
                   : sy_solve_with(system, sy_mul(tau, shares), true, (sy_triangle){.unit_diagonal = true});
  return sy_sub(b, sy_multiply(v, shares));
}

static reflections factor(sy_lowering *l, sy_node *x) {
  int64_t steps = sy_min64(sy_rows(x), sy_columns(x));
  if (sy_type_count(&x->type) == 0 || !sy_may_factor(l, steps)) {
    sy_list sizes = sy_batch_of(x, SY_INTS(steps));
    return (reflections){x, sy_splat_int(x->func, x->type.dtype, SY_VIEW(sizes), 0)};
  }
  if (steps <= SY_PANEL) return factor_panel(x);
  reflections left = factor_panel(sy_leading(x, sy_rows(x), SY_PANEL));
  sy_node *right = apply(left, sy_columns_from(x, SY_PANEL), true);
  reflections rest = factor(l, sy_rows_from(right, SY_PANEL));
  right = sy_above(sy_leading(right, SY_PANEL, sy_columns(right)), rest.packed);
  return (reflections){sy_beside(left.packed, right), sy_beside(left.tau, rest.tau)};
}

static sy_node *leading_columns_of_q(reflections r, int64_t count) {
  sy_list sizes = sy_batch_of(r.packed, SY_INTS(sy_rows(r.packed), count));
  return apply(r, sy_eye_like(sy_splat_int(r.packed->func, r.packed->type.dtype, SY_VIEW(sizes), 0)), false);
}

static void lower_geqrf(sy_lowering *l, const sy_arg *a) {
  reflections r = factor(l, sy_read_matrices(l, &a[0]));
  sy_yield_matrices(l, r.packed);
  sy_yield(l, r.tau);
}

static void lower_qr(sy_lowering *l, const sy_arg *a) {
  bool complete = sy_text_is(&a[1], "complete"), only_r = sy_text_is(&a[1], "r");
  SY_EXPECT(l, complete || only_r || sy_text_is(&a[1], "reduced"), "mode must be one of 'reduced', 'r', or 'complete'");
  reflections r = factor(l, sy_read_matrices(l, &a[0]));
  int64_t kept = complete ? sy_rows(r.packed) : sy_columns(r.tau);
  if (only_r) {
    sy_yield(l, sy_splat_int(sy_main(l), r.packed->type.dtype, SY_INTS(0), 0));
  } else {
    sy_yield_matrices(l, leading_columns_of_q(r, kept));
  }
  sy_yield_matrices(l, sy_side(sy_leading(r.packed, kept, sy_columns(r.packed)), SY_LE));
}

static reflections read_reflections(sy_lowering *l, const sy_arg *a) {
  reflections r = {sy_read_matrices(l, &a[0]), sy_read(l, &a[1])};
  sy_list sizes =
      sy_batch_of(r.packed, SY_INTS(sy_min64(sy_columns(r.tau), sy_min64(sy_rows(r.packed), sy_columns(r.packed)))));
  if (r.tau->type.dtype != r.packed->type.dtype || !sy_ints_equal(sy_dims(r.tau), SY_VIEW(sizes))) {
    sy_fail(l, SY_INVALID, "tau must have the input's dtype and batch, and no more entries than its diagonal");
  }
  return r;
}

static void lower_householder_product(sy_lowering *l, const sy_arg *a) {
  reflections r = read_reflections(l, a);
  SY_EXPECT(l, sy_rows(r.packed) >= sy_columns(r.packed),
            "input.shape[-2] must be greater than or equal to input.shape[-1]");
  sy_yield_matrices(l, leading_columns_of_q(r, sy_columns(r.packed)));
}

static void lower_ormqr(sy_lowering *l, const sy_arg *a) {
  reflections r = read_reflections(l, a);
  sy_node *b = sy_read_matrices(l, &a[2]);
  bool left = sy_flag(&a[3]), adjoint = sy_flag(&a[4]);
  SY_EXPECT(l, sy_ints_equal(sy_batch(b), sy_batch(r.packed)), "expected other to have the batch dimensions of input");
  sy_match_system(l, &r.packed, &b, left);
  sy_yield_matrices(l, left ? apply(r, b, adjoint) : sy_adjoint(apply(r, sy_adjoint(b), !adjoint)));
}

const sy_aten_op sy_qr_ops[] = {
    {"geqrf", "Tensor self -> (Tensor, Tensor)", .lower = lower_geqrf},
    {"linalg_qr", "Tensor A, str mode -> (Tensor, Tensor)", .lower = lower_qr},
    {"linalg_householder_product", "Tensor input, Tensor tau", .lower = lower_householder_product},
    {"ormqr", "Tensor self, Tensor input2, Tensor input3, bool left, bool transpose", .lower = lower_ormqr},
    {0},
};
