// The transform of one line in scratch memory: Stockham's self-sorting passes, one for each factor of the length. The
// butterflies of a large prime factor are Bluestein's convolutions, at a length that has only small factors.
//
// The file that includes this one first defines `fft_part`, which is a number or a vector of them, `fft_number`, the
// type of those numbers, and fft_fma(part, number, part).
#pragma once

#include "base/util.h"
#include "host/kernels/kernels.h"

#define FFT_INLINE static inline __attribute__((always_inline))

enum { LARGEST_RADIX = 31 };

typedef struct phasor {
  fft_part re, im;
} phasor;

// An entry of the table. A table holds the roots of unity of the passes' length, then the table of each pass that
// convolves, and last, if the transform is packed, the first quarter of the roots of the transform's own length.
typedef struct twiddle {
  fft_number re, im;
} twiddle;

// A real line of even length is packed into half as many complex numbers.
static inline bool is_packed(const sy_fourier *f) {
  return f->length % 2 == 0 && sy_is_complex(f->from) != sy_is_complex(f->to);
}

static inline int64_t passes_length(const sy_fourier *f) { return is_packed(f) ? f->length / 2 : f->length; }

// The f32 or f64 numbers in a line of the input or the output.
static inline int64_t numbers_in_line(const sy_fourier *f, sy_dtype dtype) {
  return !sy_is_complex(dtype) ? f->length : f->from == f->to ? 2 * f->length : 2 * (f->length / 2 + 1);
}

// For n above 1: 4 if it divides n, or else the least prime that does.
static inline int64_t next_radix(int64_t n) {
  if (n % 4 == 0) return 4;
  for (int64_t radix = 2; radix * radix <= n; radix++) {
    if (n % radix == 0) return radix;
  }
  return n;
}

// The length of a radix's convolution: a power of two, or three quarters of one. It is 0 if the radix needs none.
static inline int64_t padded_length(int64_t radix) {
  if (radix <= LARGEST_RADIX) return 0;
  int64_t padded = 1;
  while (padded < 2 * radix - 1) padded *= 2;
  return padded / 4 * 3 >= 2 * radix - 1 ? padded / 4 * 3 : padded;
}

// A convolution's table has the roots of its length, the filter's transform and the chirp.
static inline int64_t convolution_count(int64_t radix) {
  return padded_length(radix) ? 2 * padded_length(radix) + radix : 0;
}

static inline int64_t passes_table_count(int64_t n) {
  int64_t count = n;
  for (int64_t rest = n; rest > 1; rest /= next_radix(rest)) count += convolution_count(next_radix(rest));
  return count;
}

FFT_INLINE phasor z_add(phasor a, phasor b) { return (phasor){a.re + b.re, a.im + b.im}; }
FFT_INLINE phasor z_subtract(phasor a, phasor b) { return (phasor){a.re - b.re, a.im - b.im}; }
FFT_INLINE phasor z_conjugate(phasor a) { return (phasor){a.re, -a.im}; }
FFT_INLINE phasor z_over_i(phasor a) { return (phasor){a.im, -a.re}; }
FFT_INLINE phasor z_fma(phasor a, fft_number b, phasor c) {
  return (phasor){fft_fma(a.re, b, c.re), fft_fma(a.im, b, c.im)};
}
FFT_INLINE phasor z_times(phasor a, twiddle b) {
  return (phasor){fft_fma(a.re, b.re, -(a.im * b.im)), fft_fma(a.re, b.im, a.im * b.re)};
}

// The transform of `radix` elements. The inputs lie `span` apart, as do the radix's roots.
FFT_INLINE void butterfly(int radix, const phasor *x, int64_t span, const twiddle *roots, phasor *y) {
  if (radix == 4) {
    phasor even = z_add(x[0], x[2 * span]), odd = z_add(x[span], x[3 * span]);
    phasor first = z_subtract(x[0], x[2 * span]), second = z_over_i(z_subtract(x[span], x[3 * span]));
    y[0] = z_add(even, odd);
    y[1] = z_add(first, second);
    y[2] = z_subtract(even, odd);
    y[3] = z_subtract(first, second);
    return;
  }
  if (radix == 2) {
    y[0] = z_add(x[0], x[span]);
    y[1] = z_subtract(x[0], x[span]);
    return;
  }
  // An odd radix pairs each input and each output with its mirror image, whose root is the conjugate.
  y[0] = x[0];
  _Pragma("GCC unroll 2") for (int k = 1; 2 * k < radix; k++) {
    phasor even = x[0], odd = {0};
    _Pragma("GCC unroll 2") for (int r = 1, turn = k; 2 * r < radix; r++, turn += turn + k < radix ? k : k - radix) {
      even = z_fma(z_add(x[r * span], x[(radix - r) * span]), roots[turn * span].re, even);
      odd = z_fma(z_subtract(x[r * span], x[(radix - r) * span]), roots[turn * span].im, odd);
    }
    y[0] = z_add(y[0], z_add(x[k * span], x[(radix - k) * span]));
    y[k] = z_subtract(even, z_over_i(odd));
    y[radix - k] = z_add(even, z_over_i(odd));
  }
}

typedef struct fft_pass {
  const phasor *x;
  const twiddle *roots;
  phasor *y;
  int64_t stride, span;
} fft_pass;

// It is inlined, so that a constant radix leaves only its own butterfly in the loop.
FFT_INLINE void run_pass(int radix, fft_pass p) {
  for (int64_t first = 0; first < p.span; first += p.stride) {
    for (int64_t i = 0; i < p.stride; i++) {
      phasor y[LARGEST_RADIX], *out = p.y + first * radix + i;
      butterfly(radix, p.x + first + i, p.span, p.roots, y);
      out[0] = y[0];
      _Pragma("GCC unroll 4") for (int k = 1; k < radix; k++) {
        out[k * p.stride] = first ? z_times(y[k], p.roots[first * k]) : y[k];
      }
    }
  }
}

static phasor *run_passes(int64_t n, const twiddle *table, phasor *scratch);

// The same pass for a large radix.
static void run_convolving_pass(int64_t radix, fft_pass p, const twiddle *table, phasor *scratch) {
  const int64_t n = padded_length(radix);
  const twiddle *filter = table + n, *chirp = filter + n;
  for (int64_t line = 0; line < p.span; line++) {
    const int64_t first = line - line % p.stride;
    for (int64_t k = 0; k < n; k++) scratch[k] = k < radix ? z_times(p.x[line + k * p.span], chirp[k]) : (phasor){0};
    const phasor *z = run_passes(n, table, scratch);
    for (int64_t k = 0; k < n; k++) scratch[k] = z_conjugate(z_times(z[k], filter[k]));
    z = run_passes(n, table, scratch);
    for (int64_t k = 0; k < radix; k++) {
      const phasor y = z_times(z_conjugate(z[k]), chirp[k]);
      p.y[first * radix + line - first + k * p.stride] = first ? z_times(y, p.roots[first * k]) : y;
    }
  }
}

// Transforms the first n phasors of the scratch, and returns those or the next n, whichever hold the result.
static phasor *run_passes(int64_t n, const twiddle *table, phasor *scratch) {
  const twiddle *convolution = table + n;
  phasor *x = scratch, *y = scratch + n;
  for (int64_t stride = 1; stride < n;) {
    const int64_t radix = next_radix(n / stride);
    const fft_pass p = {x, table, y, stride, n / radix};
    switch (radix) {
    case 2: run_pass(2, p); break;
    case 3: run_pass(3, p); break;
    case 4: run_pass(4, p); break;
    case 5: run_pass(5, p); break;
    default:
      if (radix <= LARGEST_RADIX) {
        run_pass((int)radix, p);
      } else {
        run_convolving_pass(radix, p, convolution, scratch + 2 * n);
      }
    }
    phasor *done = y;
    y = x;
    x = done;
    stride *= radix;
    convolution += convolution_count(radix);
  }
  return x;
}

// Turns the transform z[0 .. n] of a packed line into twice the line's own spectrum. The same sums turn the conjugate
// of a spectrum back.
static void untangle(phasor *z, int64_t n, const twiddle *roots) {
  for (int64_t k = 0; 2 * k <= n; k++) {
    const phasor mirrored = z_conjugate(z[n - k]), even = z_add(z[k], mirrored);
    const phasor odd = z_over_i(z_times(z_subtract(z[k], mirrored), roots[k]));
    z[n - k] = z_conjugate(z_subtract(even, odd));
    z[k] = z_add(even, odd);
  }
}

// Brings a real line of odd length, or the half of a spectrum that is given, into the form that the passes take.
static void complete_line(const sy_fourier *f, phasor *x, const twiddle *roots) {
  const int64_t n = passes_length(f);
  if (!sy_is_complex(f->from)) {
    for (int64_t k = n - 1; k >= 0 && !is_packed(f); k--) x[k] = (phasor){.re = k % 2 ? x[k / 2].im : x[k / 2].re};
    return;
  }
  x[0].im = (fft_part){0};
  if (is_packed(f)) {
    x[n].im = (fft_part){0};
    untangle(x, n, roots);
  } else {
    for (int64_t k = n / 2 + 1; k < n; k++) x[k] = z_conjugate(x[n - k]);
  }
}

// The scratch starts with a line's numbers, in the order that they have in memory. Returns the result in that form.
// The inverse is the forward transform between two conjugations.
static const fft_part *transform_line(const sy_fourier *f, phasor *x) {
  const int64_t n = passes_length(f), given = numbers_in_line(f, f->from) / 2;
  const twiddle *roots = (const twiddle *)f->table + passes_table_count(n);
  for (int64_t k = 0; k < given && f->inverse; k++) x[k].im = -x[k].im;
  if (f->from != f->to) complete_line(f, x, roots);
  phasor *y = run_passes(n, f->table, x);
  if (f->inverse) {
    const fft_number scale = (fft_number)(1 / (double)f->length);
    for (int64_t k = 0; k < n; k++) y[k] = (phasor){y[k].re * scale, y[k].im * -scale};
    if (sy_is_complex(f->to) || is_packed(f)) return &y->re;
    for (int64_t k = 0; k < n; k += 2) y[k / 2] = (phasor){y[k].re, y[sy_min64(k + 1, n - 1)].re};
  } else if (is_packed(f)) {
    for (int64_t k = 0; k < n; k++) y[k] = (phasor){y[k].re / 2, y[k].im / 2};
    y[n] = y[0];
    untangle(y, n, roots);
    y[0].im = y[n].im = (fft_part){0};
  }
  return &y->re;
}
