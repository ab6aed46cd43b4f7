// The tables of the Fourier transform, the transform in f64, and the sharing of lines among threads.

#include <math.h>

#include "host/kernels/vector/routines.h"

typedef double fft_part;
typedef double fft_number;
static inline double fft_fma(double a, double b, double c) { return a * b + c; }

#include "host/kernels/isa.h"
#include "host/kernels/vector/fft_passes.h"

// Vectors pay from this many lines on. Longer lines would take megabytes of scratch for each thread.
enum { FEWEST_IN_VECTORS = 4, LONGEST_IN_VECTORS = 1 << 14 };

static int64_t adjacent_lines(const sy_fourier *f) { return f->inner > 1 ? f->inner : f->outer; }

static bool in_vectors(const sy_fourier *f) {
  return (f->from == SY_F32 || f->from == SY_C64) && adjacent_lines(f) >= FEWEST_IN_VECTORS &&
         passes_length(f) <= LONGEST_IN_VECTORS;
}

// exp(-2 pi i k / n), which is exact at quarter turns.
static twiddle root_of_unity(int64_t k, int64_t n) {
  double angle = M_PI_2 * (double)(4 * k % n) / (double)n;
  twiddle root = {cos(angle), -sin(angle)};
  for (int64_t quarters = 4 * k / n; quarters > 0; quarters--) root = (twiddle){root.im, -root.re};
  return root;
}

static int64_t table_count(const sy_fourier *f) {
  return passes_table_count(passes_length(f)) + (is_packed(f) ? f->length / 4 + 1 : 0);
}

// The phasors that the convolutions need. The last radix is the largest.
static int64_t convolving_scratch(const sy_fourier *f) {
  int64_t padded = 0;
  for (int64_t rest = passes_length(f); rest > 1; rest /= next_radix(rest)) padded = padded_length(next_radix(rest));
  return 2 * padded;
}

int64_t sy_fourier_table_key(const sy_fourier *f) { return 4 * f->length + (is_packed(f) ? 2 : 0) + in_vectors(f); }

size_t sy_fourier_table_bytes(const sy_fourier *f) {
  return (size_t)table_count(f) * 2 * (in_vectors(f) ? sizeof(float) : sizeof(double));
}

// A table of f32 is rounded from one of f64.
size_t sy_fourier_filling_scratch(const sy_fourier *f) {
  return (size_t)(convolving_scratch(f) + (in_vectors(f) ? table_count(f) : 0)) * sizeof(phasor);
}

static twiddle *fill_passes_table(int64_t length, twiddle *table, phasor *scratch);

static twiddle *fill_convolution(int64_t radix, twiddle *table, phasor *scratch) {
  const int64_t n = padded_length(radix);
  twiddle *filter = fill_passes_table(n, table, scratch), *chirp = filter + n;
  memset(scratch, 0, (size_t)n * sizeof *scratch);
  for (int64_t k = 0, square = 0; k < radix; square = (square + 2 * k++ + 1) % (2 * radix)) {
    chirp[k] = root_of_unity(square, 2 * radix);
    scratch[k] = scratch[k ? n - k : 0] = (phasor){chirp[k].re / (double)n, -chirp[k].im / (double)n};
  }
  memcpy(filter, run_passes(n, table, scratch), (size_t)n * sizeof *filter);
  return chirp + radix;
}

// Returns the end of what it filled.
static twiddle *fill_passes_table(int64_t length, twiddle *table, phasor *scratch) {
  for (int64_t k = 0; k < length; k++) *table++ = root_of_unity(k, length);
  for (int64_t rest = length; rest > 1; rest /= next_radix(rest)) {
    if (next_radix(rest) > LARGEST_RADIX) table = fill_convolution(next_radix(rest), table, scratch);
  }
  return table;
}

void sy_fourier_fill_table(const sy_fourier *f, void *table, void *scratch) {
  twiddle *exact = in_vectors(f) ? (twiddle *)scratch + convolving_scratch(f) : table;
  twiddle *roots = fill_passes_table(passes_length(f), exact, scratch);
  for (int64_t k = 0; is_packed(f) && k <= f->length / 4; k++) roots[k] = root_of_unity(k, f->length);
  for (int64_t k = 0, count = in_vectors(f) ? table_count(f) : 0; k < count; k++) {
    ((float *)table)[2 * k] = (float)exact[k].re;
    ((float *)table)[2 * k + 1] = (float)exact[k].im;
  }
}

static int64_t group_lines(const sy_machine *machine, const sy_fourier *f) {
  return in_vectors(f) ? machine->kernels->routines->lanes : 1;
}

int64_t sy_fourier_groups(const sy_machine *machine, const sy_fourier *f) {
  return sy_ceil_div(adjacent_lines(f), group_lines(machine, f)) * (f->inner > 1 ? f->outer : 1);
}

size_t sy_fourier_scratch(const sy_machine *machine, const sy_fourier *f) {
  const size_t part = in_vectors(f) ? (size_t)group_lines(machine, f) * sizeof(float) : sizeof(double);
  return (size_t)(2 * passes_length(f) + convolving_scratch(f) + 1) * 2 * part;
}

static int number_bytes(const sy_fourier *f) { return f->from == SY_F32 || f->from == SY_C64 ? 4 : 8; }

static void transform_in_f64(const sy_fourier *f, void *out, const void *in, void *scratch) {
  const bool narrow = number_bytes(f) == 4;
  const int64_t given = numbers_in_line(f, f->from), wanted = numbers_in_line(f, f->to), gap = f->inner - 1;
  double *x = scratch;
  for (int64_t k = 0; k < given; k++) {
    const int64_t at = k + (k & ~1) * gap;
    x[k] = narrow ? ((const float *)in)[at] : ((const double *)in)[at];
  }
  const double *y = transform_line(f, scratch);
  // NOLINTBEGIN(clang-analyzer-security.ArrayBound): a line of complex numbers is read as their parts
  for (int64_t k = 0; k < wanted && narrow; k++) ((float *)out)[k + (k & ~1) * gap] = (float)y[k];
  for (int64_t k = 0; k < wanted && !narrow; k++) ((double *)out)[k + (k & ~1) * gap] = y[k];
  // NOLINTEND(clang-analyzer-security.ArrayBound)
}

typedef struct fourier_job {
  const sy_machine *machine;
  const sy_fourier *f;
  char *out, *scratch;
  const char *in;
  int64_t groups;
  size_t scratch_each; // 0 if one thread does all
} fourier_job;

static void run_tile(const void *context, int64_t tile, int worker) {
  const fourier_job *job = context;
  const sy_fourier *f = job->f;
  const int64_t width = group_lines(job->machine, f), adjacent = adjacent_lines(f), each = sy_ceil_div(adjacent, width);
  const int64_t end = sy_min64(job->groups, (tile + 1) * f->groups_per_tile);
  char *scratch = job->scratch + job->scratch_each * (size_t)worker;
  for (int64_t group = tile * f->groups_per_tile; group < end; group++) {
    const int64_t first = group % each * width;
    const int64_t block = f->inner > 1 ? group / each * f->inner : first, across = f->inner > 1 ? 2 * first : 0;
    const void *in = job->in + (block * numbers_in_line(f, f->from) + across) * number_bytes(f);
    void *out = job->out + (block * numbers_in_line(f, f->to) + across) * number_bytes(f);
    if (in_vectors(f)) {
      job->machine->kernels->routines->fourier(f, out, in, sy_min64(width, adjacent - first), scratch);
    } else {
      transform_in_f64(f, out, in, scratch);
    }
  }
}

void sy_fourier_run(const sy_machine *machine, const sy_fourier *f, void *out, const void *in, void *scratch) {
  const int64_t groups = sy_fourier_groups(machine, f), tiles = sy_ceil_div(groups, f->groups_per_tile);
  const fourier_job job = {machine, f, out, scratch, in, groups, tiles > 1 ? sy_fourier_scratch(machine, f) : 0};
  sy_pool_run(machine->pool, run_tile, &job, tiles);
}
