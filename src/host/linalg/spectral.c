#include "host/linalg/spectral.h"

#include <float.h>
#include <math.h>

#include "host/linalg/householder.h"

// Rotations are logged, and applied to the vectors LOGGED_SWEEPS at a time, one strip of columns after
// another.
enum { LOGGED_SWEEPS = 32, BLOCK_ROWS = 128, THREADED_ROTATIONS = 1 << 19, MOST_SWEEPS_PER_VALUE = 40 };

// A matrix is scaled if its largest element is further than this power of two from 1. After that, the square of a
// number does not overflow, and a number below TINY is negligible.
enum { LARGEST_EXPONENT = 100 };
static const double TINY = 1e-140;

int64_t sy_spectral_workspace(int64_t shorter, int64_t longer) {
  // Two square matrices, two logs of two doubles for each rotation, and some rows.
  return (2 * shorter + 4 * LOGGED_SWEEPS + 8) * sy_dense_stride(shorter) + 4 * sy_dense_stride(longer) +
         sy_reflectors_workspace(shorter, longer);
}

// Divides the matrix by a power of two if it is very large or small. Returns that power, or NaN unless it is finite.
static double normalize(sy_workspace w, sy_dense a) {
  double largest = 0;
  bool finite = true;
  for (int64_t i = 0; i < a.rows; i++) {
    for (const double *x = sy_dense_row(a, i), *end = x + a.columns; x < end; x++) {
      if (!(fabs(*x) <= largest)) finite &= isfinite(largest = fabs(*x)) != 0;
    }
  }
  if (!finite) return NAN;
  const int exponent = largest == 0 ? 0 : ilogb(largest);
  if (exponent >= -LARGEST_EXPONENT && exponent <= LARGEST_EXPONENT) return 1;
  w.loops->divide(a.rows * a.stride, a.at, ldexp(1, exponent));
  return ldexp(1, exponent);
}

// ---- Rotations

// A run of rotations of neighbouring rows, from row `first` down.
typedef struct sweep {
  int32_t first, count;
} sweep;

typedef struct rotation_log {
  sy_workspace w;
  sy_dense vectors;
  sy_givens *rotations;
  sweep sweeps[LOGGED_SWEEPS];
  int64_t nrotations, nsweeps;
} rotation_log;

// The rotations act on the first n rows and columns of the vectors.
static rotation_log open_log(sy_workspace *w, sy_dense vectors, int64_t n) {
  vectors.rows = vectors.columns = n;
  const rotation_log log = {*w, vectors, .rotations = (sy_givens *)w->free};
  w->free += n * 2 * LOGGED_SWEEPS;
  return log;
}

// Goes down the strip in blocks of rows, which stay in the L1 cache for all the sweeps. A sweep must stay a row behind
// the one before it, so each one's part of a block starts a row higher.
static void rotate_strip(const void *context, int64_t strip, int worker) {
  (void)worker;
  const rotation_log *log = context;
  for (int64_t block = 0; block < log->vectors.rows + log->nsweeps; block += BLOCK_ROWS) {
    const sy_givens *rotations = log->rotations;
    for (int64_t i = 0; i < log->nsweeps; rotations += log->sweeps[i++].count) {
      const sweep s = log->sweeps[i];
      const int64_t first = sy_max64(s.first, block - i), end = sy_min64(s.first + s.count, block + BLOCK_ROWS - i);
      if (first >= end) continue;
      log->w.loops->rotate(sy_dense_row(log->vectors, first) + strip * SY_ROTATED_COLUMNS, log->vectors.stride,
                           end - first, rotations + first - s.first);
    }
  }
}

static void flush(rotation_log *log) {
  sy_pool *pool = log->nrotations * log->vectors.columns < THREADED_ROTATIONS ? NULL : log->w.pool;
  if (log->vectors.at) sy_pool_run(pool, rotate_strip, log, sy_ceil_div(log->vectors.columns, SY_ROTATED_COLUMNS));
  log->nrotations = log->nsweeps = 0;
}

// Returns room for the rotations of a sweep over rows `first` to `last`, indexed from 0.
static sy_givens *log_sweep(rotation_log *log, int64_t first, int64_t last) {
  if (log->nsweeps == LOGGED_SWEEPS) flush(log);
  log->sweeps[log->nsweeps++] = (sweep){(int32_t)first, (int32_t)(last - first)};
  log->nrotations += last - first;
  return log->rotations + log->nrotations - (last - first);
}

// The rotation that turns (x, y) into (*length, 0).
static inline sy_givens givens(double x, double y, double *length) {
  const double square = x * x + y * y;
  if (square > TINY * TINY) {
    *length = sqrt(square);
    return (sy_givens){x / *length, y / *length};
  }
  const double scale = fmax(fabs(x), fabs(y));
  *length = 0;
  if (scale == 0) return (sy_givens){1, 0};
  const double scaled = hypot(x / scale, y / scale);
  *length = scale * scaled;
  return (sy_givens){x / scale / scaled, y / scale / scaled};
}

// ---- The QR iteration

// A tridiagonal or an upper bidiagonal matrix: its diagonal d, and e beside that.
typedef struct band {
  int64_t n;
  double *d, *e;
  double tolerance, negligible;
  rotation_log left, right;
} band;

typedef void (*sweep_fn)(band *b, int64_t first, int64_t last);

// Chases the bulge of Wilkinson's shift down the block.
static void tridiagonal_sweep(band *b, int64_t first, int64_t last) {
  double *d = b->d, *e = b->e, length;
  const double gap = (d[last - 1] - d[last]) / 2, square = e[last - 1] * e[last - 1];
  const double shift = d[last] - square / (gap + copysign(sqrt(gap * gap + square), gap));
  sy_givens *logged = log_sweep(&b->left, first, last);
  double x = d[first] - shift, bulge = e[first];
  for (int64_t i = first; i < last; i++) {
    const sy_givens r = *logged++ = givens(x, bulge, &length);
    if (i > first) e[i - 1] = length;
    const double mixed = (d[i + 1] - d[i]) * r.sine + 2 * r.cosine * e[i];
    d[i] += r.sine * mixed;
    d[i + 1] -= r.sine * mixed;
    x = e[i] = r.cosine * mixed - e[i];
    if (i + 1 == last) break;
    bulge = r.sine * e[i + 1];
    e[i + 1] *= r.cosine;
  }
}

// Demmel and Kahan's sweep with no shift. It moves a zero on the diagonal to the end of the block, and splits it off.
static void unshifted_sweep(band *b, int64_t first, int64_t last) {
  double *d = b->d, *e = b->e, length;
  sy_givens *lefts = log_sweep(&b->left, first, last), *rights = log_sweep(&b->right, first, last);
  sy_givens l = {1, 0}, r = {1, 0};
  for (int64_t i = first; i < last; i++) {
    r = *rights++ = givens(d[i] * r.cosine, e[i], &length);
    if (i > first) e[i - 1] = l.sine * length;
    l = *lefts++ = givens(l.cosine * length, d[i + 1] * r.sine, &d[i]);
  }
  e[last - 1] = d[last] * r.cosine * l.sine;
  d[last] *= r.cosine * l.cosine;
}

// Golub and Kahan's sweep, shifted by the smaller singular value of the block's last two rows.
static void bidiagonal_sweep(band *b, int64_t first, int64_t last) {
  double *d = b->d, *e = b->e, length;
  bool singular = false;
  for (int64_t i = first; i <= last; i++) {
    if (fabs(d[i]) <= b->negligible) d[i] = 0;
    singular |= d[i] == 0;
  }
  if (singular) {
    unshifted_sweep(b, first, last);
    return;
  }
  const double p = fabs(d[last - 1]), q = fabs(d[last]), square = e[last - 1] * e[last - 1];
  const double shift = 2 * p * q / (sqrt((p + q) * (p + q) + square) + sqrt((p - q) * (p - q) + square));
  sy_givens *lefts = log_sweep(&b->left, first, last), *rights = log_sweep(&b->right, first, last);
  double x = (fabs(d[first]) - shift) * (copysign(1, d[first]) + shift / d[first]), bulge = e[first];
  for (int64_t i = first; i < last; i++) {
    const sy_givens r = *rights++ = givens(x, bulge, &length);
    if (i > first) e[i - 1] = length;
    const double beside = r.cosine * e[i] - r.sine * d[i], below = r.cosine * d[i + 1];
    const sy_givens l = *lefts++ = givens(r.cosine * d[i] + r.sine * e[i], r.sine * d[i + 1], &d[i]);
    x = e[i] = l.cosine * beside + l.sine * below;
    d[i + 1] = l.cosine * below - l.sine * beside;
    if (i + 1 == last) break;
    bulge = l.sine * e[i + 1];
    e[i + 1] *= l.cosine;
  }
}

// Whether the matrix falls into two blocks between rows i and i + 1.
static bool splits_after(band *b, int64_t i) {
  const double size = fabs(b->e[i]);
  if (size <= b->negligible || size <= b->tolerance * (fabs(b->d[i]) + fabs(b->d[i + 1]))) b->e[i] = 0;
  return b->e[i] == 0;
}

// Sweeps over the last block that is not diagonal, until there is none.
static bool diagonalize(band *b, sweep_fn run_sweep) {
  double largest = 0;
  for (int64_t i = 0; i < b->n; i++) largest = fmax(largest, fabs(b->d[i]) + fabs(b->e[i]));
  b->negligible = largest * DBL_EPSILON / 2;
  int64_t sweeps_left = MOST_SWEEPS_PER_VALUE * b->n;
  for (int64_t last = b->n - 1; last > 0;) {
    int64_t first = last;
    while (first > 0 && !splits_after(b, first - 1)) first--;
    if (first == last) {
      last--;
      continue;
    }
    if (sweeps_left-- == 0) return false;
    run_sweep(b, first, last);
  }
  flush(&b->left);
  flush(&b->right);
  return true;
}

static void swap(double *x, double *y, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    const double kept = x[i];
    x[i] = y[i];
    y[i] = kept;
  }
}

// Puts the values and their vectors into the order in which `sign` times the values rises.
static void sort_values(const band *b, double sign) {
  const sy_dense sides[] = {b->left.vectors, b->right.vectors};
  for (int64_t i = 0; i < b->n; i++) {
    int64_t least = i;
    for (int64_t j = i + 1; j < b->n; j++) least = sign * b->d[j] < sign * b->d[least] ? j : least;
    if (least == i) continue;
    swap(&b->d[i], &b->d[least], 1);
    for (int side = 0; side < SY_COUNT(sides); side++) {
      if (sides[side].at) swap(sy_dense_row(sides[side], i), sy_dense_row(sides[side], least), b->n);
    }
  }
}

// ---- Eigenvalues

// Leaves the reflectors in the rows of `a`. Each step changes the rest of the matrix by v w' + w v'. That change is
// made in the next step's pass over the matrix, so there is one pass for each step.
static void tridiagonalize(sy_workspace w, sy_dense a, const band *b, double *taus) {
  const int64_t n = a.rows;
  const sy_reflectors h = {a, taus, 1};
  const sy_dense rows = sy_dense_zeros(&w, 4, n);
  for (int64_t j = 0; j < n; j++) {
    double *v = sy_dense_row(rows, j % 2), *weights = sy_dense_row(rows, 2 + j % 2);
    double *u = sy_dense_row(rows, 1 - j % 2), *p = sy_dense_row(rows, 3 - j % 2), *row = sy_dense_row(a, j);
    w.loops->axpy(n - j, -v[j], weights + j, row + j);
    w.loops->axpy(n - j, -weights[j], v + j, row + j);
    b->d[j] = row[j];
    if (j + 1 == n) break;
    const double tau = taus[j] = sy_make_reflector(w, row + j + 1, n - j - 1);
    b->e[j] = row[j + 1];
    sy_expand_reflector(&h, j, u);
    memset(p, 0, (size_t)n * sizeof *p);
    for (int64_t i = j + 1; i < n; i++) w.loops->symmetric_row(i, n, sy_dense_row(a, i), v, weights, u, p);
    const double along = tau / 2 * w.loops->dot(n - j - 1, p + j + 1, u + j + 1);
    for (int64_t i = j + 1; i < n; i++) p[i] = tau * (p[i] - along * u[i]);
  }
}

bool sy_dense_eigh(sy_workspace w, sy_dense a, double tolerance, double *values, sy_dense vectors) {
  const int64_t n = a.rows;
  for (int64_t i = 0; i < n; i++) {
    for (int64_t j = 0; j < i; j++) sy_dense_row(a, i)[j] = j < sy_aligned_column(i) ? 0 : sy_dense_row(a, j)[i];
  }
  const double scale = normalize(w, a);
  if (isnan(scale)) return false;
  double *taus = sy_dense_zeros(&w, 1, n).at;
  band b = {n, values, sy_dense_zeros(&w, 1, n).at, .tolerance = tolerance};
  tridiagonalize(w, a, &b, taus);
  b.left = open_log(&w, vectors, n);
  if (!diagonalize(&b, tridiagonal_sweep)) return false;
  sort_values(&b, 1);
  for (int64_t i = 0; i < n; i++) values[i] *= scale;
  if (vectors.at) sy_apply_reflectors(w, &(sy_reflectors){sy_dense_rows(a, 0, n - 1), taus, 1}, vectors, false);
  return true;
}

// ---- Singular values

// Leaves the reflectors from the left in the rows of `t`, and those from the right in the rows of `across`. There is
// one pass over the matrix for each step. It applies the step's reflector from the left, and the previous step's from
// the right, which subtracts multiples of the row `change`. It also sums up the rows for the next such change.
static void bidiagonalize(sy_workspace w, sy_dense t, sy_dense across, const band *b, double *taus,
                          double *right_taus) {
  const int64_t n = t.rows;
  const sy_reflectors h = {t, taus, 0};
  const sy_dense rows = sy_dense_zeros(&w, 3, t.columns);
  double *v = rows.at, *change = sy_dense_row(rows, 1), *weighted = sy_dense_row(rows, 2);
  for (int64_t j = 0; j < n; j++) {
    const int64_t left = sy_aligned_column(j), length = t.columns - left;
    const double *u = sy_dense_row(across, sy_max64(0, j - 1));
    double *x = sy_dense_row(across, j), *column = sy_dense_row(t, j);
    w.loops->axpy(length, -1, change + left, column + left);
    taus[j] = sy_make_reflector(w, column + j, t.columns - j);
    b->d[j] = column[j];
    if (j + 1 == n) break;
    sy_expand_reflector(&h, j, v);
    memset(weighted + left, 0, (size_t)length * sizeof *weighted);
    for (int64_t i = j + 1; i < n; i++) {
      double *later = sy_dense_row(t, i);
      w.loops->axpy(length, -u[i], change + left, later + left);
      w.loops->reflect(1, length, later + left, 0, v + left, taus[j]);
      x[i] = later[j];
      w.loops->axpy(length, x[i], later + left, weighted + left);
    }
    const double alpha = x[j + 1], tau = sy_make_reflector(w, x + j + 1, n - j - 1), beta = b->e[j] = x[j + 1];
    right_taus[j] = fabs(beta) < TINY ? 0 : tau;
    const double factor = right_taus[j] == 0 ? 0 : tau / (alpha - beta), *next = sy_dense_row(t, j + 1);
    change[j] = 0;
    for (int64_t i = j + 1; i < t.columns; i++) change[i] = factor * (weighted[i] - beta * next[i]);
  }
}

static bool svd_by_bidiagonal(sy_workspace w, sy_dense t, double tolerance, double *values, sy_dense left,
                              sy_dense right) {
  const int64_t n = t.rows;
  const sy_dense across = sy_dense_zeros(&w, n, n);
  double *taus = sy_dense_zeros(&w, 1, n).at, *right_taus = sy_dense_zeros(&w, 1, n).at;
  band b = {n, values, sy_dense_zeros(&w, 1, n).at, .tolerance = tolerance};
  bidiagonalize(w, t, across, &b, taus, right_taus);
  b.left = open_log(&w, left, n);
  b.right = open_log(&w, right, n);
  if (!diagonalize(&b, bidiagonal_sweep)) return false;
  for (int64_t i = 0; i < n; i++) {
    if (values[i] < 0 && right.at) w.loops->divide(n, sy_dense_row(right, i), -1);
    values[i] = fabs(values[i]);
  }
  sort_values(&b, -1);
  if (left.at) sy_apply_reflectors(w, &(sy_reflectors){t, taus, 0}, left, false);
  if (right.at) sy_apply_reflectors(w, &(sy_reflectors){sy_dense_rows(across, 0, n - 1), right_taus, 1}, right, false);
  return true;
}

// A tall matrix is first reduced to the triangle of its QR factorisation, which takes matrix products.
static bool svd_by_qr(sy_workspace w, sy_dense t, double tolerance, double *values, sy_dense left, sy_dense right) {
  const int64_t n = t.rows;
  double *taus = sy_dense_zeros(&w, 1, n).at;
  sy_dense_qr(w, t, taus);
  const sy_dense triangle = sy_dense_zeros(&w, n, n);
  for (int64_t j = 0; j < n; j++)
    memcpy(sy_dense_row(triangle, j), sy_dense_row(t, j), (size_t)(j + 1) * sizeof(double));
  if (!svd_by_bidiagonal(w, triangle, tolerance, values, (sy_dense){left.at, n, n, left.stride}, right)) return false;
  if (left.at) sy_apply_reflectors(w, &(sy_reflectors){t, taus, 0}, left, false);
  return true;
}

bool sy_dense_svd(sy_workspace w, sy_dense t, double tolerance, double *values, sy_dense left, sy_dense right) {
  const double scale = normalize(w, t);
  if (isnan(scale) || !(t.columns >= 2 * t.rows ? svd_by_qr : svd_by_bidiagonal)(w, t, tolerance, values, left, right))
    return false;
  for (int64_t i = 0; i < t.rows; i++) values[i] *= scale;
  return true;
}
