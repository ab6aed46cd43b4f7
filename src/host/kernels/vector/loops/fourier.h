// The Fourier transform of up to LANES lines of f32, one in each lane.
#pragma once

#include "host/kernels/vector/loops/lanes.h"
#include "host/kernels/vector/loops/wide.h"

typedef vf fft_part;
typedef float fft_number;
INLINE vf fft_fma(vf a, float b, vf c) { return v_fma(a, v_splat(b), c); }

#include "host/kernels/vector/fft_passes.h"

static void fourier(const sy_fourier *f, float *out, const float *in, int64_t lines, void *scratch) {
  if (f->inner == 1) {
    rows_to_lanes(scratch, in, lines, numbers_in_line(f, f->from));
    rows_from_lanes(out, transform_line(f, scratch), lines, numbers_in_line(f, f->to));
    return;
  }
  // The lines lie side by side, and each complex number is moved as 64 bits.
  phasor *x = scratch;
  for (int64_t k = 0; k < f->length; k++) {
    const vl first = w_load(in, k * f->inner, lines, 0), second = w_load(in, k * f->inner, lines, 1);
    x[k] = (phasor){(vf)v_low_words(first, second), (vf)v_low_words(first >> 32, second >> 32)};
  }
  const vf *y = transform_line(f, x);
  for (int64_t k = 0; k < f->length; k++) {
    UNROLL for (int64_t half = 0; half < 2; half++) {
      w_store(out, k * f->inner, lines, half, w_join((vu)y[2 * k], (vu)y[2 * k + 1], half));
    }
  }
}
