#include "host/linalg/triangular.h"

#include <math.h>

// A problem of up to LEAF rows is solved row by row. A triangle is updated in bands of BAND rows.
enum { LEAF = SY_DENSE_PADDING, BAND = 96 };

// Where a range of more than LEAF rows is split. Whole vectors lie on the first side.
static int64_t middle(int64_t first, int64_t end) { return first + sy_round_up((end - first) / 2, LEAF); }

// Subtracts what the finished rows `first` up to `top` of u contribute to the rows from `top` up to `end`.
static void subtract_rows(sy_workspace w, sy_dense u, int64_t first, int64_t top, int64_t end) {
  const double *done = sy_dense_row(u, first);
  for (int64_t row = top; row < end && first < top; row += BAND) {
    const int64_t left = sy_aligned_column(row);
    sy_dense_subtract_product(
        w, &(sy_dense_update){sy_min64(BAND, end - row), u.columns - left, top - first, sy_dense_row(u, row) + left,
                              done + row, done + left, u.stride, 1, u.stride, u.stride});
  }
}

static void cholesky_rows(sy_workspace w, sy_dense u, int64_t first, int64_t end) {
  if (end - first > LEAF) {
    const int64_t half = middle(first, end);
    cholesky_rows(w, u, first, half);
    subtract_rows(w, u, first, half, end);
    cholesky_rows(w, u, half, end);
    return;
  }
  for (int64_t i = first; i < end; i++) {
    double *row = sy_dense_row(u, i);
    subtract_rows(w, u, first, i, i + 1);
    const double root = row[i] > 0 ? sqrt(row[i]) : NAN;
    w.loops->divide(u.columns - first, row + first, root);
    row[i] = root;
  }
}

void sy_dense_cholesky(sy_workspace w, sy_dense a) { cholesky_rows(w, a, 0, a.rows); }

// Subtracts what the solved rows `first` up to `top` contribute to the equations from `top` up to `end`.
static void substitute(sy_workspace w, sy_dense l, sy_dense b, int64_t first, int64_t top, int64_t end) {
  sy_dense_subtract_product(
      w, &(sy_dense_update){end - top, b.columns, top - first, sy_dense_row(b, top), sy_dense_row(l, top) + first,
                            sy_dense_row(b, first), b.stride, l.stride, 1, b.stride});
}

static void solve_rows(sy_workspace w, sy_dense l, bool unit_diagonal, sy_dense b, int64_t first, int64_t end) {
  if (end - first > LEAF) {
    const int64_t half = middle(first, end);
    solve_rows(w, l, unit_diagonal, b, first, half);
    substitute(w, l, b, first, half, end);
    solve_rows(w, l, unit_diagonal, b, half, end);
    return;
  }
  for (int64_t i = first; i < end; i++) {
    substitute(w, l, b, first, i, i + 1);
    if (!unit_diagonal) w.loops->divide(b.columns, sy_dense_row(b, i), sy_dense_row(l, i)[i]);
  }
}

void sy_dense_solve(sy_workspace w, sy_dense l, bool unit_diagonal, sy_dense b) {
  solve_rows(w, l, unit_diagonal, b, 0, l.rows);
}

// In LU, the comments speak of the matrix itself, whose columns are the rows of `t` and of `others`.

static void swap_rows(sy_dense others, const int32_t *pivots, int64_t first, int64_t end) {
  for (int64_t j = 0; j < others.rows; j++) {
    double *column = sy_dense_row(others, j);
    for (int64_t i = first; i < end; i++) {
      const double x = column[i];
      column[i] = column[pivots[i]];
      column[pivots[i]] = x;
    }
  }
}

// In the other columns, eliminates rows `first` up to `top` from the rows from `top` up to `end`.
static void eliminate(sy_workspace w, sy_dense t, sy_dense others, int64_t first, int64_t top, int64_t end) {
  sy_dense_subtract_product(
      w, &(sy_dense_update){others.rows, end - top, top - first, others.at + top, others.at + first,
                            sy_dense_row(t, first) + top, others.stride, others.stride, 1, t.stride});
}

// Gives the other columns their rows `first` up to `end` of u.
static void solve_columns(sy_workspace w, sy_dense t, sy_dense others, int64_t first, int64_t end) {
  if (end - first > LEAF) {
    const int64_t half = middle(first, end);
    solve_columns(w, t, others, first, half);
    eliminate(w, t, others, first, half, end);
    solve_columns(w, t, others, half, end);
    return;
  }
  for (int64_t j = 0; j < others.rows; j++) {
    double *column = sy_dense_row(others, j);
    for (int64_t i = first + 1; i < end; i++) {
      double x = column[i];
      for (int64_t k = first; k < i; k++) x -= column[k] * sy_dense_row(t, k)[i];
      column[i] = x;
    }
  }
}

// Applies the factored columns `first` up to `end` to later ones.
static void update_columns(sy_workspace w, sy_dense t, const int32_t *pivots, int64_t first, int64_t end,
                           int64_t last) {
  const sy_dense others = sy_dense_rows(t, end, last);
  swap_rows(others, pivots, first, end);
  solve_columns(w, t, others, first, end);
  eliminate(w, t, others, first, end, t.columns);
}

static void lu_panel(sy_workspace w, sy_dense t, int32_t *pivots, int64_t first, int64_t end) {
  for (int64_t j = first; j < end; j++) {
    double *column = sy_dense_row(t, j), largest = fabs(column[j]);
    int64_t pivot = j;
    for (int64_t i = j + 1; i < t.columns; i++) {
      if (!(fabs(column[i]) > largest)) continue;
      largest = fabs(column[i]);
      pivot = i;
    }
    pivots[j] = (int32_t)pivot;
    swap_rows(sy_dense_rows(t, first, end), pivots, j, j + 1);
    if (largest != 0) w.loops->divide(t.columns - j - 1, column + j + 1, column[j]);
    for (int64_t k = j + 1; k < end; k++) {
      double *later = sy_dense_row(t, k);
      w.loops->axpy(t.columns - j - 1, -later[j], column + j + 1, later + j + 1);
    }
  }
}

static void lu_columns(sy_workspace w, sy_dense t, int32_t *pivots, int64_t first, int64_t end) {
  if (end - first <= LEAF) {
    lu_panel(w, t, pivots, first, end);
    return;
  }
  const int64_t half = middle(first, end);
  lu_columns(w, t, pivots, first, half);
  update_columns(w, t, pivots, first, half, end);
  lu_columns(w, t, pivots, half, end);
  swap_rows(sy_dense_rows(t, first, half), pivots, half, end);
}

void sy_dense_lu(sy_workspace w, sy_dense t, int32_t *pivots) {
  const int64_t rank = sy_min64(t.rows, t.columns);
  lu_columns(w, t, pivots, 0, rank);
  if (t.rows > rank) update_columns(w, t, pivots, 0, rank, t.rows);
}
