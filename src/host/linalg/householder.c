#include "host/linalg/householder.h"

#include <math.h>

// Reflectors are applied BLOCK at a time, as two matrix products, if there are FEWEST of them and as many rows.
enum { BLOCK = 24, FEWEST = 12 };

// Between these bounds a sum of squares has lost nothing to underflow or overflow.
static const double LEAST_SQUARE = 1e-280, GREATEST_SQUARE = 1e280;

double sy_make_reflector(sy_workspace w, double *x, int64_t length) {
  double tail = w.loops->dot(length - 1, x + 1, x + 1), scale = 1;
  if (!(tail > LEAST_SQUARE && tail + x[0] * x[0] < GREATEST_SQUARE) && !isnan(tail)) {
    scale = 0;
    for (int64_t i = 1; i < length; i++) scale = fmax(scale, fabs(x[i]));
    if (scale == 0) return 0;
    scale = fmax(scale, fabs(x[0]));
    w.loops->divide(length, x, scale);
    tail = w.loops->dot(length - 1, x + 1, x + 1);
  }
  const double alpha = x[0], beta = -copysign(sqrt(alpha * alpha + tail), alpha);
  w.loops->divide(length - 1, x + 1, alpha - beta);
  x[0] = beta * scale;
  return (beta - alpha) / beta;
}

void sy_expand_reflector(const sy_reflectors *h, int64_t j, double *v) {
  const int64_t one = j + h->offset;
  for (int64_t i = sy_aligned_column(one); i <= one; i++) v[i] = i == one;
  memcpy(v + one + 1, sy_dense_row(h->vectors, j) + one + 1, (size_t)(h->vectors.columns - one - 1) * sizeof *v);
}

int64_t sy_reflectors_workspace(int64_t count, int64_t longest) {
  const int64_t stride = sy_dense_stride(longest);
  return stride + (count < FEWEST ? 0 : 2 * BLOCK * stride + (2 * longest + BLOCK) * sy_dense_stride(BLOCK));
}

// `v` is a row to work in.
static void apply_one(sy_workspace w, const sy_reflectors *h, int64_t j, sy_dense x, double *v) {
  if (h->taus[j] == 0) return;
  const int64_t left = sy_aligned_column(j + h->offset);
  sy_expand_reflector(h, j, v);
  w.loops->reflect(x.rows, x.columns - left, x.at + left, x.stride, v + left, h->taus[j]);
}

// The product of the reflectors is 1 + v' z, where the rows of v are theirs, and row j of z is -tau v times the
// reflectors that are applied after number j.
static void apply_together(sy_workspace w, const sy_reflectors *h, int64_t first, int64_t count, bool backward,
                           sy_dense x) {
  const int64_t left = sy_aligned_column(first + h->offset), length = x.columns - left;
  const sy_dense v = sy_dense_zeros(&w, count, x.columns), z = sy_dense_zeros(&w, count, length);
  const sy_dense columns = sy_dense_zeros(&w, length, count);
  const sy_dense gram = sy_dense_zeros(&w, count, count), weights = sy_dense_zeros(&w, x.rows, count);
  for (int64_t j = 0; j < count; j++) {
    sy_expand_reflector(h, first + j, sy_dense_row(v, j));
    for (int64_t i = 0; i < length; i++) sy_dense_row(columns, i)[j] = sy_dense_row(v, j)[left + i];
  }
  w.loops->update(&(sy_dense_update){count, count, length, gram.at, v.at + left, columns.at, gram.stride, v.stride, 1,
                                     columns.stride});
  for (int64_t done = 0; done < count; done++) {
    const int64_t j = backward ? done : count - 1 - done, later = backward ? 0 : j + 1;
    double *row = sy_dense_row(v, j) + left;
    w.loops->update(&(sy_dense_update){1, length, done, row, sy_dense_row(gram, j) + later, sy_dense_row(z, later), 0,
                                       0, 1, z.stride});
    w.loops->axpy(length, -h->taus[first + j], row, sy_dense_row(z, j));
  }
  sy_dense_subtract_product(w, &(sy_dense_update){x.rows, count, length, weights.at, x.at + left, columns.at,
                                                  weights.stride, x.stride, 1, columns.stride});
  sy_dense_subtract_product(w, &(sy_dense_update){x.rows, length, count, x.at + left, weights.at, z.at, x.stride,
                                                  weights.stride, 1, z.stride});
}

static void apply_block(sy_workspace w, const sy_reflectors *h, int64_t first, int64_t count, bool backward,
                        sy_dense x) {
  if (count >= FEWEST && x.rows >= FEWEST) {
    apply_together(w, h, first, count, backward, x);
    return;
  }
  double *v = sy_dense_zeros(&w, 1, x.columns).at;
  for (int64_t i = 0; i < count; i++) apply_one(w, h, first + (backward ? count - 1 - i : i), x, v);
}

void sy_dense_qr(sy_workspace w, sy_dense t, double *taus) {
  const sy_reflectors h = {t, taus, 0};
  const int64_t rank = sy_min64(t.rows, t.columns);
  for (int64_t first = 0; first < rank; first += BLOCK) {
    const int64_t end = sy_min64(first + BLOCK, rank);
    sy_workspace panel = w;
    double *v = sy_dense_zeros(&panel, 1, t.columns).at;
    for (int64_t j = first; j < end; j++) {
      taus[j] = sy_make_reflector(w, sy_dense_row(t, j) + j, t.columns - j);
      apply_one(w, &h, j, sy_dense_rows(t, j + 1, end), v);
    }
    if (end < t.rows) apply_block(w, &h, first, end - first, false, sy_dense_rows(t, end, t.rows));
  }
}

void sy_apply_reflectors(sy_workspace w, const sy_reflectors *h, sy_dense x, bool identity) {
  const int64_t count = h->vectors.rows;
  for (int64_t first = sy_round_up(count, BLOCK) - BLOCK; first >= 0; first -= BLOCK) {
    const sy_dense changed = sy_dense_rows(x, identity ? first + h->offset : 0, x.rows);
    apply_block(w, h, first, sy_min64(BLOCK, count - first), true, changed);
  }
}
