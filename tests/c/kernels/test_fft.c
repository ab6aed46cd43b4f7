// The Fourier transform, against the sum that defines it. A complex array is given to the kernel as pairs of floats.
#include "support.h"

typedef enum kind { FORWARD, INVERSE, FROM_REAL, TO_REAL, KINDS } kind;

typedef struct problem {
  sy_fourier fourier;
  array in, out;
} problem;

static size_t fft_scratch(const sy_machine *machine, const void *p) {
  return sy_fourier_scratch(machine, &((const problem *)p)->fourier) * (size_t)sy_pool_threads(machine->pool);
}

static void run_fft(const sy_machine *machine, const void *context, void *scratch) {
  const problem *p = context;
  sy_fourier_run(machine, &p->fourier, p->out.data, p->in.data, scratch);
}

// Returns the input or the output, as [outer, entries, inner, parts].
static array new_operand(const sy_fourier *f, sy_dtype dtype) {
  const bool paired = sy_is_complex(dtype);
  const int64_t entries = paired && f->from != f->to ? f->length / 2 + 1 : f->length;
  return array_new(sy_part_dtype(dtype), 4, (int64_t[]){f->outer, entries, f->inner, paired ? 2 : 1}, NULL, DENSE);
}

static int64_t place(const array *a, int64_t line, int64_t entry) {
  return ((line / a->sizes[2] * a->sizes[1] + entry) * a->sizes[2] + line % a->sizes[2]) * a->sizes[3];
}

// Rounding errors grow with the logarithm of the length, and are relative to the line's norm. A large prime factor
// takes three transforms in place of one, and the slack allows for that.
static void expect_line(const problem *p, const double *in, const double *roots, int64_t line, const expectation *e) {
  const int64_t n = p->fourier.length;
  const double scale = p->fourier.inverse ? 1 / (double)n : 1, epsilon = p->in.dtype == SY_F32 ? 0x1p-23 : 0x1p-52;
  for (int64_t k = 0; k < p->out.sizes[1]; k++) {
    long double re = 0, im = 0, squares = 0;
    for (int64_t j = 0; j < n; j++) {
      const bool mirrored = j >= p->in.sizes[1]; // the other half of a real signal's spectrum
      const double *x = in + place(&p->in, line, mirrored ? n - j : j), *root = roots + 2 * (j * k % n);
      const long double x_re = x[0], x_im = p->in.sizes[3] == 1 ? 0 : mirrored ? -x[1] : x[1];
      re += x_re * root[0] - x_im * root[1];
      im += x_re * root[1] + x_im * root[0];
      squares += x_re * x_re + x_im * x_im;
    }
    for (int64_t part = 0; part < p->out.sizes[3]; part++) {
      const int64_t at = place(&p->out, line, k) + part;
      e->values[at] = (double)(part ? im : re) * scale;
      e->slack[at] = 3 * epsilon * (1 + log2((double)n)) * sqrt((double)squares) * scale;
    }
  }
}

static void check_fft(sy_dtype real, kind how, int64_t outer, int64_t length, int64_t inner) {
  const sy_dtype paired = real == SY_F32 ? SY_C64 : SY_C128;
  problem p = {.fourier = {.outer = outer,
                           .length = length,
                           .inner = inner,
                           .from = how == FROM_REAL ? real : paired,
                           .to = how == TO_REAL ? real : paired,
                           .inverse = how == INVERSE || how == TO_REAL,
                           .groups_per_tile = 2}};
  sy_fourier *f = &p.fourier;
  p.in = new_operand(f, f->from);
  p.out = new_operand(f, f->to);
  void *twiddles = malloc(sy_fourier_table_bytes(f) + 1), *scratch = malloc(sy_fourier_filling_scratch(f) + 1);
  sy_fourier_fill_table(f, twiddles, scratch);
  f->table = twiddles;

  double *in = array_random(&p.in), *roots = calloc(2 * (size_t)length, sizeof *roots);
  for (int64_t k = 0; roots && k < length; k++) {
    const long double angle = (f->inverse ? 2 : -2) * acosl(-1) * (long double)k / (long double)length;
    roots[2 * k] = (double)cosl(angle);
    roots[2 * k + 1] = (double)sinl(angle);
  }
  expectation e = expect(&p.out);
  for (int64_t line = 0; roots && line < outer * inner; line++) expect_line(&p, in, roots, line, &e);
  if (!check_kernel((kernel_call){&p, fft_scratch, run_fft}, 1, &e)) {
    fprintf(stderr, "  kind %d of %s [%d, %d, %d]\n", how, sy_dtypes[real].name, (int)outer, (int)length, (int)inner);
  }
  free(in), free(roots), free(twiddles), free(scratch);
  array_free(&p.in), array_free(&p.out);
}

// One line is transformed in f64, and several lines of f32 in vectors.
static void check_length(int64_t length) {
  for (kind how = FORWARD; how < KINDS; how++) {
    check_fft(SY_F64, how, 2, length, 1);
    check_fft(SY_F32, how, 1, length, 1);
    check_fft(SY_F32, how, 9, length, 1);
  }
}

static void every_short_length(void) {
  for (int length = 1; length <= 36; length++) check_length(length);
}

static void powers_and_large_prime_factors(void) {
  static const int64_t lengths[] = {128, 125, 101, 134, 213};
  for (int i = 0; i < SY_COUNT(lengths); i++) check_length(lengths[i]);
}

static void every_tail_of_lines(void) {
  for (int lines = 2; lines <= 35; lines++) {
    check_fft(SY_F32, (kind)(lines % KINDS), lines, 10, 1);
    check_fft(SY_F32, lines % 2 ? FORWARD : INVERSE, 3, 6, lines);
  }
  check_fft(SY_F64, INVERSE, 2, 15, 3);
}

int main(void) {
  RUN(every_short_length);
  RUN(powers_and_large_prime_factors);
  RUN(every_tail_of_lines);
  return check_summary();
}
