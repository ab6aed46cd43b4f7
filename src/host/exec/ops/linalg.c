#include "host/exec/ops/linalg.h"

#include <float.h>
#include <math.h>

#include "host/linalg/householder.h"
#include "host/linalg/spectral.h"
#include "host/linalg/triangular.h"

enum { TRANSPOSED_ROWS = 8 }; // are copied together, so that a transposing copy uses much of each cache line

// One matrix of the batch.
typedef struct problem {
  const sy_linalg_step *s;
  char *const *results, *const *inputs;
  int64_t number;
  sy_workspace w;
} problem;

// ---- Copies

static inline __attribute__((always_inline)) void copy_element(sy_dtype dtype, bool loads, char *array, int64_t at,
                                                               double *x) {
  if (dtype == SY_F32 && loads) *x = ((const float *)array)[at];
  if (dtype == SY_F32 && !loads) ((float *)array)[at] = (float)*x;
  if (dtype == SY_F64 && loads) *x = ((const double *)array)[at];
  if (dtype == SY_F64 && !loads) ((double *)array)[at] = *x;
  if (dtype == SY_F32 || dtype == SY_F64) return;
  if (loads) *x = sy_load_double(dtype, array + at * sy_dtype_bytes(dtype));
  if (!loads) sy_store_double(dtype, *x, array + at * sy_dtype_bytes(dtype));
}

static inline __attribute__((always_inline)) void copy_as(sy_dtype dtype, bool loads, char *array, sy_matrix_access a,
                                                          sy_dense x) {
  int64_t row = 0;
  for (; a.column_stride != 1 && row + TRANSPOSED_ROWS <= a.rows; row += TRANSPOSED_ROWS) {
    for (int64_t j = 0; j < a.columns; j++) {
#pragma GCC unroll 8
      for (int64_t i = row; i < row + TRANSPOSED_ROWS; i++)
        copy_element(dtype, loads, array, i * a.row_stride + j * a.column_stride, sy_dense_row(x, i) + j);
    }
  }
  for (; row < a.rows; row++) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < a.columns; j++)
      copy_element(dtype, loads, array, row * a.row_stride + j * a.column_stride, sy_dense_row(x, row) + j);
  }
}

// Copies between x and this problem's matrix in a batch. Of complex numbers it copies one part, 0 or 1.
static inline __attribute__((always_inline)) void copy(const problem *p, bool loads, char *batch, sy_matrix_access a,
                                                       int part, sy_dense x) {
  const sy_dtype dtype = sy_part_dtype(p->s->dtype);
  batch += (p->number * a.rows * a.columns + a.first) * sy_dtype_bytes(p->s->dtype) + part * sy_dtype_bytes(dtype);
  if (dtype != p->s->dtype) {
    a.row_stride *= 2;
    a.column_stride *= 2;
  }
  switch (dtype) {
  case SY_F32: copy_as(SY_F32, loads, batch, a, x); break;
  case SY_F64: copy_as(SY_F64, loads, batch, a, x); break;
  default: copy_as(dtype, loads, batch, a, x);
  }
}

static sy_dense load(problem *p, int input, sy_matrix_access a, int part) {
  const sy_dense x = sy_dense_zeros(&p->w, a.rows, a.columns);
  copy(p, true, p->inputs[input], a, part, x);
  return x;
}

static void store(const problem *p, int result, sy_matrix_access a, int part, sy_dense x) {
  if (p->results[result]) copy(p, false, p->results[result], a, part, x);
}

static void store_rows(const problem *p, int result, sy_dense x) {
  store(p, result, sy_row_major_access(x.rows, x.columns), 0, x);
}

// Writes the transpose of x.
static void store_columns(const problem *p, int result, sy_dense x) {
  store(p, result, sy_transposed_access(sy_row_major_access(x.columns, x.rows)), 0, x);
}

static sy_dense load_columns(problem *p) { return load(p, 0, sy_transposed_access(p->s->matrix), 0); }

// ---- Complex triangles

typedef struct complex_matrix {
  sy_dense re, im;
} complex_matrix;

static complex_matrix load_complex(problem *p, int input, sy_matrix_access a, bool conjugates) {
  const sy_dense re = load(p, input, a, 0), im = load(p, input, a, 1);
  if (conjugates) p->w.loops->divide(im.rows * im.stride, im.at, -1);
  return (complex_matrix){re, im};
}

// Takes any length, unlike the vector loop.
static double dot(const problem *p, const double *x, const double *y, int64_t count) {
  double total = p->w.loops->dot(sy_aligned_column(count), x, y);
  for (int64_t i = sy_aligned_column(count); i < count; i++) total += x[i] * y[i];
  return total;
}

// Solves the first `count` equations of the triangle in place, for the right-hand side x + iy.
static void substitute(const problem *p, complex_matrix triangle, int64_t count, double *x, double *y) {
  for (int64_t i = 0; i < count; i++) {
    const double *a = sy_dense_row(triangle.re, i), *b = sy_dense_row(triangle.im, i), size = hypot(a[i], b[i]);
    const double re = x[i] - dot(p, a, x, i) + dot(p, b, y, i), im = y[i] - dot(p, a, y, i) - dot(p, b, x, i);
    x[i] = p->s->unit_diagonal ? re : (re * (a[i] / size) + im * (b[i] / size)) / size;
    y[i] = p->s->unit_diagonal ? im : (im * (a[i] / size) - re * (b[i] / size)) / size;
  }
}

// Each row of the factor is the conjugate of what the rows above it give as the solution for its own conjugate.
static void complex_cholesky(problem *p) {
  const complex_matrix l = load_complex(p, 0, p->s->matrix, true);
  for (int64_t row = 0; row < l.re.rows; row++) {
    double *x = sy_dense_row(l.re, row), *y = sy_dense_row(l.im, row);
    substitute(p, l, row, x, y);
    const double square = x[row] - dot(p, x, x, row) - dot(p, y, y, row);
    x[row] = square > 0 ? sqrt(square) : NAN;
    for (int64_t i = 0; i < l.re.columns; i++) {
      x[i] = i <= row ? x[i] : 0;
      y[i] = i < row ? -y[i] : 0;
    }
  }
  store(p, 0, p->s->matrix, 0, l.re);
  store(p, 0, p->s->matrix, 1, l.im);
}

static void complex_solve(problem *p) {
  const sy_matrix_access sides = sy_transposed_access(p->s->sides);
  const complex_matrix l = load_complex(p, 0, p->s->matrix, p->s->conjugates), b = load_complex(p, 1, sides, false);
  for (int64_t i = 0; i < sides.rows; i++) substitute(p, l, l.re.rows, sy_dense_row(b.re, i), sy_dense_row(b.im, i));
  store(p, 0, sides, 0, b.re);
  store(p, 0, sides, 1, b.im);
}

// ---- Real matrices

static void cholesky(problem *p) {
  const sy_dense u = load_columns(p);
  sy_dense_cholesky(p->w, u);
  for (int64_t i = 1; i < u.rows; i++) memset(sy_dense_row(u, i), 0, (size_t)i * sizeof(double));
  store(p, 0, sy_transposed_access(p->s->matrix), 0, u);
}

static void solve(problem *p) {
  const sy_dense l = load(p, 0, p->s->matrix, 0), b = load(p, 1, p->s->sides, 0);
  sy_dense_solve(p->w, l, p->s->unit_diagonal, b);
  store(p, 0, p->s->sides, 0, b);
}

static void lu(problem *p) {
  const sy_dense t = load_columns(p);
  const int64_t rank = sy_min64(t.rows, t.columns);
  int32_t *pivots = p->results[1] ? (int32_t *)p->results[1] + p->number * rank : (int32_t *)p->w.free;
  sy_dense_lu(p->w, t, pivots);
  store_columns(p, 0, t);
  if (!p->results[2]) return;
  int32_t *permutation = (int32_t *)p->results[2] + p->number * t.columns;
  for (int32_t i = 0; i < t.columns; i++) permutation[i] = i;
  for (int64_t i = 0; i < rank; i++) {
    const int32_t row = permutation[i];
    permutation[i] = permutation[pivots[i]];
    permutation[pivots[i]] = row;
  }
}

static void qr(problem *p) {
  const sy_dense t = load_columns(p), taus = sy_dense_zeros(&p->w, 1, sy_min64(t.rows, t.columns));
  sy_dense_qr(p->w, t, taus.at);
  store_columns(p, 0, t);
  store_rows(p, 1, taus);
}

static void householder_product(problem *p) {
  const sy_dense t = load_columns(p), taus = load(p, 1, sy_row_major_access(1, p->s->reflectors), 0);
  const sy_dense q = sy_dense_identity(&p->w, t.rows, t.columns);
  sy_apply_reflectors(p->w, &(sy_reflectors){sy_dense_rows(t, 0, taus.columns), taus.at, 0}, q, true);
  store_columns(p, 0, q);
}

// Results of fewer bits than f64's need fewer sweeps.
static double tolerance(const problem *p) { return p->s->dtype == SY_F64 ? DBL_EPSILON / 2 : FLT_EPSILON / 256; }

static sy_dense vectors_if(problem *p, bool wanted, int64_t count, int64_t length) {
  return wanted ? sy_dense_identity(&p->w, count, length) : (sy_dense){0};
}

static void fill_with_nan(sy_dense x) {
  for (int64_t i = 0; i < x.rows * x.stride; i++) x.at[i] = NAN;
}

static void eigh(problem *p) {
  const sy_dense a = load_columns(p), values = sy_dense_zeros(&p->w, 1, a.rows);
  const sy_dense vectors = vectors_if(p, p->results[0], a.rows, a.rows);
  if (!sy_dense_eigh(p->w, a, tolerance(p), values.at, vectors)) {
    fill_with_nan(values);
    fill_with_nan(vectors);
  }
  store_columns(p, 0, vectors);
  store_rows(p, 1, values);
}

// A wide matrix is decomposed as its transpose, so the two sets of vectors change places.
static void svd(problem *p) {
  const bool wide = p->s->matrix.rows < p->s->matrix.columns;
  const sy_dense t = wide ? load(p, 0, p->s->matrix, 0) : load_columns(p), values = sy_dense_zeros(&p->w, 1, t.rows);
  const bool wanted = p->results[1] || p->results[2];
  const sy_dense left = vectors_if(p, wanted, p->s->full_basis ? t.columns : t.rows, t.columns);
  const sy_dense right = vectors_if(p, wanted, t.rows, t.rows);
  if (!sy_dense_svd(p->w, t, tolerance(p), values.at, left, right)) {
    fill_with_nan(values);
    fill_with_nan(left);
    fill_with_nan(right);
  }
  store_rows(p, 0, values);
  store_columns(p, 1, wide ? right : left);
  store_rows(p, 2, wide ? left : right);
}

// ---- The step

int64_t sy_linalg_scratch(const sy_linalg_step *s) {
  const int64_t rows = s->matrix.rows, columns = s->matrix.columns;
  const int64_t shorter = sy_min64(rows, columns), longer = sy_max64(rows, columns);
  const int64_t by_columns = columns * sy_dense_stride(rows), row = sy_dense_stride(shorter);
  if (sy_is_complex(s->dtype)) return 2 * (by_columns + s->sides.columns * row);
  switch (s->method) {
  case SY_LINALG_CHOLESKY: return by_columns;
  case SY_LINALG_SOLVE: return by_columns + rows * sy_dense_stride(s->sides.columns);
  case SY_LINALG_LU: return by_columns + row;
  case SY_LINALG_QR: return by_columns + row + sy_reflectors_workspace(shorter, longer);
  case SY_LINALG_HOUSEHOLDER_PRODUCT: return 2 * by_columns + row + sy_reflectors_workspace(shorter, longer);
  default:
    return (shorter + (s->full_basis ? longer : shorter)) * sy_dense_stride(longer) + (shorter + 1) * row +
           sy_spectral_workspace(shorter, longer);
  }
}

static void run_matrices(const void *context, int64_t tile, int worker) {
  static void (*const methods[])(problem *) = {[SY_LINALG_CHOLESKY] = cholesky,
                                               [SY_LINALG_SOLVE] = solve,
                                               [SY_LINALG_LU] = lu,
                                               [SY_LINALG_QR] = qr,
                                               [SY_LINALG_HOUSEHOLDER_PRODUCT] = householder_product,
                                               [SY_LINALG_EIGH] = eigh,
                                               [SY_LINALG_SVD] = svd};
  const sy_linalg_step *s = ((const problem *)context)->s;
  void (*method)(problem *) = methods[s->method];
  if (sy_is_complex(s->dtype)) method = s->method == SY_LINALG_CHOLESKY ? complex_cholesky : complex_solve;
  const int64_t own_scratch = worker * sy_linalg_scratch(s);
  for (int64_t number = tile * s->per_tile; number < sy_min64(s->count, (tile + 1) * s->per_tile); number++) {
    problem p = *(const problem *)context;
    p.number = number;
    p.w.free += own_scratch;
    method(&p);
  }
}

void sy_run_linalg(const sy_machine *machine, const void *params, char *const *operands) {
  const sy_linalg_step *s = params;
  problem all = {s, operands + SY_LINALG_RESULTS, operands + SY_LINALG_INPUTS,
                 .w = {sy_dense_loops_for(machine->kernels), NULL, (double *)operands[SY_LINALG_SCRATCH]}};
  if (s->per_tile < s->count) {
    sy_pool_run(machine->pool, run_matrices, &all, sy_ceil_div(s->count, s->per_tile));
  } else {
    all.w.pool = machine->pool;
    run_matrices(&all, 0, 0);
  }
}

void sy_run_fft(const sy_machine *machine, const void *params, char *const *operands) {
  sy_fourier_run(machine, params, operands[0], operands[2], operands[1]);
}
