#include "ir/algorithms/householder.h"

#include "ir/algorithms/loop.h"

// Returns the norm of a column as a 1 x 1 matrix. The column is scaled first, so that its squares cannot overflow.
static sy_node *length_of(sy_node *column) {
  sy_ints rows = SY_INTS(sy_batch(column).n);
  sy_node *sizes = sy_abs(column), *scale = sy_reduce_by(SY_OP_MAXIMUM, sizes, rows);
  scale = sy_select(sy_is(scale, SY_EQ, 0), sy_like(scale, 1), scale);
  sy_node *sum = sy_reduce_by(SY_OP_ADD, sy_square(sy_div(sizes, sy_broadcast_like(scale, sizes, rows))), rows);
  return sy_unsqueeze(sy_mul(sy_sqrt(sum), scale), sy_batch(column).n);
}

// Applies the reflection that clears column `step` below `row`, and stores that reflection where the zeros would be.
static sy_reflections reflect(sy_node *x, sy_node *row, sy_node *step) {
  int dim = sy_batch(x).n;
  sy_node *column = sy_slice_at(x, dim + 1, step, 1), *head = sy_slice_at(column, dim, row, 1);
  sy_node *below = sy_compare_index(column, dim, SY_GT, row), *at = sy_compare_index(column, dim, SY_EQ, row);
  sy_node *tail = sy_select(below, column, sy_like(column, 0)), *length = length_of(tail);
  sy_node *done = sy_and(sy_is(length, SY_EQ, 0), sy_is(sy_imag(head), SY_EQ, 0));
  sy_node *image = sy_negate(sy_copy_sign(sy_hypot(sy_abs(head), length), sy_real(head)));
  if (sy_is_complex(x->type.dtype)) image = sy_complex(image, sy_like(image, 0));
  sy_node *tau = sy_select(done, sy_like(head, 0), sy_div(sy_sub(image, head), image));
  tail = sy_div(tail, sy_expand(sy_select(done, sy_like(head, 1), sy_sub(head, image)), sy_dims(tail)));
  sy_node *v = sy_select(at, sy_like(tail, 1), tail), *projections = sy_matrix_product(sy_adjoint(v), x);
  projections = sy_mul(projections, sy_expand(sy_conj(tau), sy_dims(projections)));
  sy_node *reflected = sy_sub(x, sy_mul(sy_expand(v, sy_dims(x)), sy_expand(projections, sy_dims(x))));
  column = sy_select(below, tail, sy_select(at, sy_expand(sy_select(done, head, image), sy_dims(column)), column));
  x = sy_select(sy_compare_index(x, dim + 1, SY_EQ, step), sy_expand(column, sy_dims(x)), x);
  return (sy_reflections){sy_select(sy_compare_index(x, dim + 1, SY_GT, step), reflected, x), tau};
}

static sy_node *zero_taus(const sy_node *x, int64_t count) {
  sy_list sizes = sy_batch_of(x, SY_INTS(count));
  return sy_splat_int(x->func, x->type.dtype, SY_VIEW(sizes), 0);
}

// Factors a panel column by column. Its diagonal starts in row `first`, which is an i32 scalar.
static sy_reflections factor_panel(sy_node *x, sy_node *first) {
  int64_t steps = sy_min64(sy_row_count(x), sy_column_count(x));
  sy_loop loop = sy_loop_repeat(x->func, steps);
  sy_node *step = sy_from((double)steps - 1, loop.counter), *packed = sy_loop_carry(&loop, x);
  sy_node *taus = sy_loop_carry(&loop, zero_taus(x, steps));
  sy_reflections next = reflect(packed, sy_add(sy_loop_carry(&loop, first), step), step);
  sy_loop_set(&loop, packed, next.packed);
  sy_loop_set(&loop, taus, sy_set_entry(taus, step, next.tau));
  sy_loop_end(&loop);
  return (sy_reflections){sy_loop_result(&loop, packed), sy_loop_result(&loop, taus)};
}

// Applies the reflections whose vectors are the columns of V. Their product is I - V T V', where T solves
// (I + tau U) T = tau, and U is the part of V' V above its diagonal.
static sy_node *apply(sy_node *v, sy_node *tau, sy_node *b, bool adjoint) {
  sy_node *gram = sy_matrix_product(sy_adjoint(v), v), *w = sy_matrix_product(sy_adjoint(v), b);
  tau = sy_unsqueeze(tau, tau->type.rank);
  sy_node *system = sy_mul(sy_expand(tau, sy_dims(gram)), gram);
  tau = sy_expand(tau, sy_dims(w));
  w = adjoint ? sy_mul(sy_conj(tau), sy_solve_with(system, w, true, (sy_triangle){false, true, SY_ADJOINT}))
              : sy_solve_with(system, sy_mul(tau, w), true, (sy_triangle){.unit_diagonal = true});
  return sy_sub(b, sy_matrix_product(v, w));
}

// Returns the vectors of a factored panel whose diagonal starts in row `first`.
static sy_node *panel_vectors(sy_node *packed, sy_node *first) {
  int dim = sy_batch(packed).n;
  sy_node *diagonal = sy_add(sy_iota_like(packed, dim + 1), first);
  sy_node *above = sy_select(sy_compare_index(packed, dim, SY_EQ, diagonal), sy_like(packed, 1), sy_like(packed, 0));
  return sy_select(sy_compare_index(packed, dim, SY_GT, diagonal), packed, above);
}

// Factors the first `columns` of x panel by panel, and updates the others.
static sy_reflections factor_stage(sy_node *x, int64_t columns) {
  int dim = sy_batch(x).n;
  sy_loop loop = sy_loop_repeat(x->func, columns / SY_PANEL);
  sy_node *first = sy_from((double)(columns - SY_PANEL), sy_times(loop.counter, SY_PANEL));
  sy_node *packed = sy_loop_carry(&loop, x), *taus = sy_loop_carry(&loop, zero_taus(x, columns));
  sy_reflections panel = factor_panel(sy_slice_at(packed, dim + 1, first, SY_PANEL), first);
  sy_node *reflected = apply(panel_vectors(panel.packed, first), panel.tau, packed, true);
  reflected = sy_select(sy_compare_index(packed, dim + 1, SY_GE, first), reflected, packed);
  sy_loop_set(&loop, packed, sy_update_at(reflected, dim + 1, first, panel.packed));
  sy_loop_set(&loop, taus, sy_update_at(taus, dim, first, panel.tau));
  sy_loop_end(&loop);
  return (sy_reflections){sy_loop_result(&loop, packed), sy_loop_result(&loop, taus)};
}

sy_reflections sy_qr(sy_node *x) {
  int64_t steps = sy_min64(sy_row_count(x), sy_column_count(x));
  if (sy_type_count(&x->type) == 0 || sy_module_failed(x->func->module))
    return (sy_reflections){x, zero_taus(x, steps)};
  if (steps <= SY_PANEL) return factor_panel(x, sy_splat_int(x->func, SY_I32, SY_NO_INTS, 0));
  int64_t done = sy_stage_columns(steps);
  sy_reflections stage = factor_stage(x, done);
  sy_node *right = sy_columns_from(stage.packed, done);
  sy_reflections rest = sy_qr(sy_rows_from(right, done));
  right = sy_vstack(sy_top_left(right, done, sy_column_count(right)), rest.packed);
  return (sy_reflections){sy_hstack(sy_top_left(stage.packed, sy_row_count(x), done), right),
                          sy_hstack(stage.tau, rest.tau)};
}

sy_node *sy_apply_q(sy_reflections r, sy_node *b, bool adjoint) {
  return apply(sy_unit_lower(sy_top_left(r.packed, sy_row_count(r.packed), sy_column_count(r.tau))), r.tau, b, adjoint);
}

sy_node *sy_form_q(sy_reflections r, int64_t columns) {
  sy_list sizes = sy_batch_of(r.packed, SY_INTS(sy_row_count(r.packed), columns));
  return sy_apply_q(r, sy_eye_like(sy_splat_int(r.packed->func, r.packed->type.dtype, SY_VIEW(sizes), 0)), false);
}
