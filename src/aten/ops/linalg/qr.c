// The QR factorization by Householder's reflections, with LAPACK's signs.
#include "aten/ops/common/tables.h"
#include "aten/ops/linalg/matrix_arguments.h"
#include "aten/program/promote.h"
#include "ir/algorithms/composite.h"
#include "ir/algorithms/householder.h"

static sy_reflections factor(sy_lowering *l, const sy_arg *matrices) {
  sy_node *x = sy_read_matrices(l, matrices);
  if (sy_failed(l) || !sy_has_factorization_composite(x)) return sy_qr(x);
  sy_composite_builder c = {0};
  sy_reflections r = sy_qr(sy_composite_pass(&c, x));
  sy_node *qr = sy_composite_finish(&c, SY_COMPOSITE_QR, 2, (sy_node *[]){r.packed, r.tau}, 0, NULL);
  return sy_failed(l) ? (sy_reflections){qr, qr} : (sy_reflections){qr->results[0], qr->results[1]};
}

// The composite takes the reflections in a matrix of the result's size.
static sy_node *form_q(sy_reflections r, int64_t columns) {
  if (sy_module_failed(r.tau->func->module) || !sy_has_factorization_composite(r.packed) || !sy_column_count(r.tau))
    return sy_form_q(r, columns);
  sy_composite_builder c = {0};
  int64_t given = sy_min64(columns, sy_column_count(r.packed));
  sy_node *packed = sy_top_left(r.packed, sy_row_count(r.packed), given);
  r.packed = sy_composite_pass(&c, sy_pad_along(packed, packed->type.rank - 1, 0, columns - given, 0));
  r.tau = sy_composite_pass(&c, r.tau);
  sy_node *q = sy_form_q(r, columns);
  return sy_composite_finish(&c, SY_COMPOSITE_HOUSEHOLDER_PRODUCT, 1, &q, 0, NULL);
}

static void lower_geqrf(sy_lowering *l, const sy_arg *a) {
  sy_reflections r = factor(l, &a[0]);
  sy_yield_matrices(l, r.packed);
  sy_yield(l, r.tau);
}

static void lower_qr(sy_lowering *l, const sy_arg *a) {
  bool complete = sy_text_is(&a[1], "complete"), only_r = sy_text_is(&a[1], "r");
  SY_EXPECT(l, complete || only_r || sy_text_is(&a[1], "reduced"), "mode must be one of 'reduced', 'r', or 'complete'");
  sy_reflections r = factor(l, &a[0]);
  int64_t kept = complete ? sy_row_count(r.packed) : sy_column_count(r.tau);
  if (only_r) {
    sy_yield(l, sy_splat_int(sy_main(l), r.packed->type.dtype, SY_INTS(0), 0));
  } else {
    sy_yield_matrices(l, form_q(r, kept));
  }
  sy_yield_matrices(l, sy_keep_triangle(sy_top_left(r.packed, kept, sy_column_count(r.packed)), SY_LE));
}

static sy_reflections read_reflections(sy_lowering *l, const sy_arg *a) {
  sy_reflections r = {sy_read_matrices(l, &a[0]), sy_read(l, &a[1])};
  sy_list sizes = sy_batch_of(
      r.packed, SY_INTS(sy_min64(sy_column_count(r.tau), sy_min64(sy_row_count(r.packed), sy_column_count(r.packed)))));
  if (r.tau->type.dtype != r.packed->type.dtype || !sy_ints_equal(sy_dims(r.tau), SY_VIEW(sizes))) {
    sy_fail(l, SY_INVALID, "tau must have the input's dtype and batch, and no more entries than its diagonal");
  }
  return r;
}

static void lower_householder_product(sy_lowering *l, const sy_arg *a) {
  sy_reflections r = read_reflections(l, a);
  SY_EXPECT(l, sy_row_count(r.packed) >= sy_column_count(r.packed),
            "input.shape[-2] must be greater than or equal to input.shape[-1]");
  sy_yield_matrices(l, form_q(r, sy_column_count(r.packed)));
}

static void lower_ormqr(sy_lowering *l, const sy_arg *a) {
  sy_reflections r = read_reflections(l, a);
  sy_node *b = sy_read_matrices(l, &a[2]);
  bool left = sy_flag(&a[3]), adjoint = sy_flag(&a[4]);
  SY_EXPECT(l, sy_ints_equal(sy_batch(b), sy_batch(r.packed)), "expected other to have the batch dimensions of input");
  sy_match_system(l, &r.packed, &b, left);
  sy_yield_matrices(l, left ? sy_apply_q(r, b, adjoint) : sy_adjoint(sy_apply_q(r, sy_adjoint(b), !adjoint)));
}

const sy_aten_op sy_qr_ops[] = {
    {"geqrf", "Tensor self -> (Tensor, Tensor)", .lower = lower_geqrf},
    {"linalg_qr", "Tensor A, str mode -> (Tensor, Tensor)", .lower = lower_qr},
    {"linalg_householder_product", "Tensor input, Tensor tau", .lower = lower_householder_product},
    {"ormqr", "Tensor self, Tensor input2, Tensor input3, bool left, bool transpose", .lower = lower_ormqr},
    {0},
};
