// Stockham's self-sorting passes, one for each factor of the length. The butterflies of a large prime factor are
// Bluestein's convolutions, at a length that has only small factors.
#include "host/kernels/fft.h"

#include <math.h>

#include "base/util.h"

enum { LARGEST_RADIX = 31 };

static sy_phasor sum(sy_phasor a, sy_phasor b) { return (sy_phasor){a.re + b.re, a.im + b.im}; }
static sy_phasor difference(sy_phasor a, sy_phasor b) { return (sy_phasor){a.re - b.re, a.im - b.im}; }
static sy_phasor conjugate(sy_phasor a) { return (sy_phasor){a.re, -a.im}; }
static sy_phasor over_i(sy_phasor a) { return (sy_phasor){a.im, -a.re}; }
static sy_phasor product(sy_phasor a, sy_phasor b) {
  return (sy_phasor){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// exp(-2 pi i k / n), which is exact at quarter turns.
static sy_phasor root_of_unity(int64_t k, int64_t n) {
  double angle = M_PI_2 * (double)(4 * k % n) / (double)n;
  sy_phasor root = {cos(angle), -sin(angle)};
  for (int64_t quarters = 4 * k / n; quarters > 0; quarters--) root = over_i(root);
  return root;
}

// For n above 1: 4 if it divides n, or else the least prime that does.
static int64_t next_radix(int64_t n) {
  if (n % 4 == 0) return 4;
  for (int64_t radix = 2; radix * radix <= n; radix++) {
    if (n % radix == 0) return radix;
  }
  return n;
}

// The length of a radix's convolution: a power of two, or three quarters of one. It is 0 if the radix needs none.
static int64_t padded_length(int64_t radix) {
  if (radix <= LARGEST_RADIX) return 0;
  int64_t padded = 1;
  while (padded < 2 * radix - 1) padded *= 2;
  return padded / 4 * 3 >= 2 * radix - 1 ? padded / 4 * 3 : padded;
}

// A convolution's table has the roots of its length, the filter's transform and the chirp.
static int64_t convolution_count(int64_t radix) { return padded_length(radix) ? 2 * padded_length(radix) + radix : 0; }

// The transform of `radix` elements. Inputs lie `span` apart, as do the radix's roots; outputs lie `stride` apart.
__attribute__((always_inline)) static inline void butterfly(int radix, const sy_phasor *x, int64_t span,
                                                            const sy_phasor *roots, sy_phasor *y, int64_t stride) {
  if (radix == 4) {
    sy_phasor even = sum(x[0], x[2 * span]), odd = sum(x[span], x[3 * span]);
    sy_phasor first = difference(x[0], x[2 * span]), second = over_i(difference(x[span], x[3 * span]));
    y[0] = sum(even, odd);
    y[stride] = sum(first, second);
    y[2 * stride] = difference(even, odd);
    y[3 * stride] = difference(first, second);
    return;
  }
  if (radix == 2) {
    y[0] = sum(x[0], x[span]);
    y[stride] = difference(x[0], x[span]);
    return;
  }
  if (radix == 3) {
    sy_phasor both = sum(x[span], x[2 * span]), apart = over_i(difference(x[span], x[2 * span]));
    sy_phasor middle = {x[0].re - both.re / 2, x[0].im - both.im / 2};
    apart = (sy_phasor){apart.re * -roots[span].im, apart.im * -roots[span].im};
    y[0] = sum(x[0], both);
    y[stride] = sum(middle, apart);
    y[2 * stride] = difference(middle, apart);
    return;
  }
  for (int k = 0; k < radix; k++) {
    sy_phasor total = x[0];
    for (int r = 1, turn = k; r < radix; r++, turn += k - (turn + k >= radix ? radix : 0)) {
      total = sum(total, turn ? product(x[r * span], roots[turn * span]) : x[r * span]);
    }
    y[k * stride] = total;
  }
}

static sy_phasor *run_passes(int64_t n, const sy_phasor *table, sy_phasor *scratch);

// The same transform for a large radix.
static void convolve(int64_t radix, const sy_phasor *x, int64_t span, const sy_phasor *table, sy_phasor *y,
                     int64_t stride, sy_phasor *scratch) {
  int64_t n = padded_length(radix);
  const sy_phasor *filter = table + n, *chirp = filter + n;
  for (int64_t k = 0; k < n; k++) scratch[k] = k < radix ? product(x[k * span], chirp[k]) : (sy_phasor){0, 0};
  const sy_phasor *z = run_passes(n, table, scratch);
  for (int64_t k = 0; k < n; k++) scratch[k] = conjugate(product(z[k], filter[k]));
  z = run_passes(n, table, scratch);
  for (int64_t k = 0; k < radix; k++) y[k * stride] = product(conjugate(z[k]), chirp[k]);
}

typedef struct pass {
  const sy_phasor *x, *roots, *convolution;
  sy_phasor *y, *scratch;
  int64_t stride, span;
} pass;

// Inlined, so that a constant radix leaves only its own butterfly in the loop.
__attribute__((always_inline)) static inline void run_pass(int64_t radix, pass p) {
  for (int64_t first = 0; first < p.span; first += p.stride) {
    for (int64_t i = 0; i < p.stride; i++) {
      sy_phasor *out = p.y + first * radix + i;
      if (radix <= LARGEST_RADIX) {
        butterfly((int)radix, p.x + first + i, p.span, p.roots, out, p.stride);
      } else {
        convolve(radix, p.x + first + i, p.span, p.convolution, out, p.stride, p.scratch);
      }
      for (int64_t k = 1; k < radix && first; k++) out[k * p.stride] = product(out[k * p.stride], p.roots[first * k]);
    }
  }
}

// Transforms the first n phasors of the scratch, and gives those or the next n, whichever hold the result.
static sy_phasor *run_passes(int64_t n, const sy_phasor *table, sy_phasor *scratch) {
  const sy_phasor *convolution = table + n;
  sy_phasor *x = scratch, *y = scratch + n;
  for (int64_t stride = 1; stride < n;) {
    int64_t radix = next_radix(n / stride);
    pass p = {x, table, convolution, y, scratch + 2 * n, stride, n / radix};
    switch (radix) {
    case 2: run_pass(2, p); break;
    case 3: run_pass(3, p); break;
    case 4: run_pass(4, p); break;
    default: run_pass(radix, p);
    }
    sy_phasor *done = y;
    y = x;
    x = done;
    stride *= radix;
    convolution += convolution_count(radix);
  }
  return x;
}

// A table holds the roots of the length, and then the table of each pass that convolves.
int64_t sy_fourier_table_count(int64_t length) {
  int64_t count = length;
  for (int64_t rest = length; rest > 1; rest /= next_radix(rest)) count += convolution_count(next_radix(rest));
  return count;
}

int64_t sy_fourier_scratch_count(int64_t length) {
  int64_t padded = 0;
  for (int64_t rest = length; rest > 1; rest /= next_radix(rest)) padded = padded_length(next_radix(rest));
  return 2 * (length + padded); // the last radix is the largest
}

static void fill_convolution(int64_t radix, sy_phasor *table, sy_phasor *scratch) {
  int64_t n = padded_length(radix);
  sy_fourier_fill_table(n, table, scratch);
  sy_phasor *filter = table + n, *chirp = filter + n;
  memset(scratch, 0, (size_t)n * sizeof *scratch);
  for (int64_t k = 0, square = 0; k < radix; square = (square + 2 * k++ + 1) % (2 * radix)) {
    chirp[k] = root_of_unity(square, 2 * radix);
    scratch[k] = scratch[k ? n - k : 0] = (sy_phasor){chirp[k].re / (double)n, -chirp[k].im / (double)n};
  }
  memcpy(filter, run_passes(n, table, scratch), (size_t)n * sizeof *filter);
}

void sy_fourier_fill_table(int64_t length, sy_phasor *table, sy_phasor *scratch) {
  for (int64_t k = 0; k < length; k++) *table++ = root_of_unity(k, length);
  for (int64_t rest = length; rest > 1; rest /= next_radix(rest)) {
    int64_t radix = next_radix(rest);
    if (radix > LARGEST_RADIX) fill_convolution(radix, table, scratch);
    table += convolution_count(radix);
  }
}

static inline sy_phasor load(sy_dtype dtype, const void *array, int64_t i) {
  switch (dtype) {
  case SY_F32: return (sy_phasor){((const float *)array)[i], 0};
  case SY_F64: return (sy_phasor){((const double *)array)[i], 0};
  case SY_C64: return (sy_phasor){((const float *)array)[2 * i], ((const float *)array)[2 * i + 1]};
  default: return ((const sy_phasor *)array)[i];
  }
}

static inline void store(sy_dtype dtype, void *array, int64_t i, sy_phasor z) {
  switch (dtype) {
  case SY_F32: ((float *)array)[i] = (float)z.re; break;
  case SY_F64: ((double *)array)[i] = z.re; break;
  case SY_C64:
    ((float *)array)[2 * i] = (float)z.re;
    ((float *)array)[2 * i + 1] = (float)z.im;
    break;
  default: ((sy_phasor *)array)[i] = z;
  }
}

typedef struct job {
  const sy_fourier *f;
  void *out;
  const void *in;
  sy_phasor *scratch;
} job;

// The inverse is the forward transform between two conjugations.
static void run_tile(const void *context, int64_t tile, int worker) {
  const job *j = context;
  const sy_fourier *f = j->f;
  int64_t length = f->length, lines = f->outer * f->inner;
  int64_t given = sy_is_complex(f->to) ? length : length / 2 + 1;
  int64_t wanted = sy_is_complex(f->from) ? length : length / 2 + 1;
  double scale = f->inverse ? 1 / (double)length : 1, flip = f->inverse ? -1 : 1;
  sy_phasor *x = j->scratch + (f->lines_per_tile < lines ? sy_fourier_scratch_count(length) * worker : 0);
  for (int64_t line = tile * f->lines_per_tile; line < sy_min64(lines, (tile + 1) * f->lines_per_tile); line++) {
    int64_t block = line / f->inner, across = line % f->inner;
    for (int64_t k = 0; k < given; k++) {
      x[k] = load(f->from, j->in, (block * given + k) * f->inner + across);
      x[k].im *= flip;
    }
    for (int64_t k = given; k < length; k++) x[k] = conjugate(x[length - k]);
    const sy_phasor *y = run_passes(length, f->table, x);
    for (int64_t k = 0; k < wanted; k++) {
      store(f->to, j->out, (block * wanted + k) * f->inner + across,
            (sy_phasor){y[k].re * scale, y[k].im * scale * flip});
    }
  }
}

void sy_fourier_run(sy_pool *pool, const sy_fourier *f, void *out, const void *in, sy_phasor *scratch) {
  sy_pool_run(pool, run_tile, &(job){f, out, in, scratch}, sy_ceil_div(f->outer * f->inner, f->lines_per_tile));
}
