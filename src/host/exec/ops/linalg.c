#include "host/exec/ops/linalg.h"

#include <math.h>

#include "host/kernels/fft.h"

enum { LANES = 8 };

typedef struct job {
  const sy_triangular_step *s;
  char *const *operands;
} job;

// In the scratch, a line is its real parts and then any imaginary ones.
int64_t sy_triangular_line(const sy_triangular_step *s) { return sy_is_complex(s->dtype) ? 2 * s->order : s->order; }

int64_t sy_triangular_scratch(const sy_triangular_step *s) { return (s->order + 1) * sy_triangular_line(s); }

static char *line_start(const sy_triangular_step *s, const sy_matrix_lines *of, char *array, int64_t matrix,
                        int64_t line) {
  return array + (matrix * of->size + of->first + line * of->apart) * sy_dtype_bytes(s->dtype);
}

static void load_line(const sy_triangular_step *s, const char *from, int64_t step, int64_t count, bool conjugates,
                      double *x) {
  sy_dtype part = sy_part_dtype(s->dtype);
  for (int64_t i = 0; i < count; i++) {
    const char *element = from + i * step * sy_dtype_bytes(s->dtype);
    x[i] = sy_load_double(part, element);
    if (part != s->dtype)
      x[s->order + i] = (conjugates ? -1 : 1) * sy_load_double(part, element + sy_dtype_bytes(part));
  }
}

static void store_line(const sy_triangular_step *s, const double *x, char *to, int64_t step) {
  sy_dtype part = sy_part_dtype(s->dtype);
  for (int64_t i = 0; i < s->order; i++) {
    char *element = to + i * step * sy_dtype_bytes(s->dtype);
    sy_store_double(part, x[i], element);
    if (part != s->dtype) sy_store_double(part, x[s->order + i], element + sy_dtype_bytes(part));
  }
}

static double dot(const double *a, const double *b, int64_t count) {
  double partial[LANES] = {0}, total = 0;
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) {
    for (int lane = 0; lane < LANES; lane++) partial[lane] += a[i + lane] * b[i + lane];
  }
  for (; i < count; i++) total += a[i] * b[i];
  for (int lane = 0; lane < LANES; lane++) total += partial[lane];
  return total;
}

// Solves the first `count` equations in place.
static void substitute(const sy_triangular_step *s, const double *triangle, int64_t count, double *x) {
  double *y = x + s->order;
  for (int64_t i = 0; i < count; i++) {
    const double *a = triangle + i * sy_triangular_line(s), *b = a + s->order;
    double re = x[i] - dot(a, x, i);
    if (!sy_is_complex(s->dtype)) {
      x[i] = s->unit_diagonal ? re : re / a[i];
      continue;
    }
    re += dot(b, y, i);
    double im = y[i] - dot(a, y, i) - dot(b, x, i), size = hypot(a[i], b[i]);
    x[i] = s->unit_diagonal ? re : (re * (a[i] / size) + im * (b[i] / size)) / size;
    y[i] = s->unit_diagonal ? im : (im * (a[i] / size) - re * (b[i] / size)) / size;
  }
}

// Computes the Cholesky factor row by row: each row is the conjugate of the solution of the triangle above it. NaN
// appears from the row at which the matrix stops being positive definite.
static void factor(const sy_triangular_step *s, char *const *operands, int64_t matrix, double *triangle) {
  bool pairs = sy_is_complex(s->dtype);
  for (int64_t row = 0; row < s->order; row++) {
    double *x = triangle + row * sy_triangular_line(s), *y = x + s->order;
    memset(x, 0, (size_t)sy_triangular_line(s) * sizeof *x);
    load_line(s, line_start(s, &s->matrix, operands[2], matrix, row), s->matrix.step, row + 1, true, x);
    substitute(s, triangle, row, x);
    double square = x[row] - dot(x, x, row) - (pairs ? dot(y, y, row) : 0);
    x[row] = square > 0 ? sqrt(square) : NAN;
    for (int64_t i = 0; pairs && i <= row; i++) y[i] = i < row ? -y[i] : 0;
    store_line(s, x, line_start(s, &s->matrix, operands[0], matrix, row), s->matrix.step);
  }
}

static void solve(const sy_triangular_step *s, char *const *operands, int64_t matrix, double *triangle) {
  for (int64_t row = 0; row < s->order; row++) {
    load_line(s, line_start(s, &s->matrix, operands[2], matrix, row), s->matrix.step, row + 1, s->conjugates,
              triangle + row * sy_triangular_line(s));
  }
  double *x = triangle + s->order * sy_triangular_line(s);
  for (int64_t side = 0; side < s->sides.count; side++) {
    load_line(s, line_start(s, &s->sides, operands[3], matrix, side), s->sides.step, s->order, false, x);
    substitute(s, triangle, s->order, x);
    store_line(s, x, line_start(s, &s->sides, operands[0], matrix, side), s->sides.step);
  }
}

static void run_tile(const void *context, int64_t tile, int worker) {
  const job *j = context;
  const sy_triangular_step *s = j->s;
  double *triangle = (double *)j->operands[1] + (s->per_tile < s->count ? worker * sy_triangular_scratch(s) : 0);
  for (int64_t matrix = tile * s->per_tile; matrix < sy_min64(s->count, (tile + 1) * s->per_tile); matrix++) {
    (s->factors ? factor : solve)(s, j->operands, matrix, triangle);
  }
}

void sy_run_triangular(const sy_machine *machine, const void *params, char *const *operands) {
  const sy_triangular_step *s = params;
  sy_pool_run(machine->pool, run_tile, &(job){s, operands}, sy_ceil_div(s->count, s->per_tile));
}

void sy_run_fft(const sy_machine *machine, const void *params, char *const *operands) {
  sy_fourier_run(machine->pool, params, operands[0], operands[2], (sy_phasor *)operands[1]);
}
