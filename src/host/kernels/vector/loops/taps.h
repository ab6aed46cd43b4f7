// The loops for the sums of taps; see sy_tap_sums in kernels.h. Each output adds up its taps in their order.
#pragma once

#include "host/kernels/vector/loops/lanes.h"
#include "host/kernels/vector/routines.h"

INLINE bool is_input(const sy_tap_sums *s, int32_t index) { return index >= 0 && index < s->inputs; }

// Computes output j for `vectors` vectors of the inner dimension, of which the last has n elements.
INLINE void sum_taps(const sy_tap_sums *s, sy_tap_operands at, int64_t inner, int64_t j, int vectors, int64_t n) {
  vf sums[4] = {0};
  for (int64_t tap = j; tap < s->width * s->outputs; tap += s->outputs) {
    const int32_t index = at.indices[tap];
    UNROLL for (int v = 0; v < vectors; v++) {
      const vf x = is_input(s, index) ? v_read(SY_F32, at.in, index * inner + v * LANES, n) : v_splat(0);
      sums[v] = v_fma(x, v_splat(at.weights[tap]), sums[v]);
    }
  }
  UNROLL for (int v = 0; v < vectors; v++) v_write(SY_F32, at.out, j * inner + v * LANES, n, sums[v]);
}

INLINE sy_tap_operands moved_on(sy_tap_operands at, int64_t out, int64_t in) {
  return (sy_tap_operands){at.out + out, at.in + in, at.indices, at.weights};
}

INLINE void sum_rows(const sy_tap_sums *s, sy_tap_operands at, int64_t inner, sy_interval outputs) {
  const int64_t whole = inner - inner % (4 * LANES);
  for (int64_t j = outputs.start; j < outputs.start + outputs.count; j++) {
    for (int64_t i = 0; i < whole; i += 4 * LANES) sum_taps(s, moved_on(at, i, i), inner, j, 4, LANES);
    EACH_VECTOR(inner - whole, sum_taps(s, moved_on(at, whole + i, whole + i), inner, j, 1, n));
  }
}

INLINE void add_scaled(float *to, const float *from, vf weight, int64_t count) {
  EACH_VECTOR(count, v_write(SY_F32, to, i, n, v_fma(v_read(SY_F32, from, i, n), weight, v_read(SY_F32, to, i, n))));
}

// The transposed map, on `columns` elements of the inner dimension.
INLINE void distribute_rows(const sy_tap_sums *s, sy_tap_operands at, int64_t inner, int64_t columns) {
  for (int64_t k = 0; k < s->inputs; k++) EACH_VECTOR(columns, v_write(SY_F32, at.out, k * inner + i, n, v_splat(0)));
  for (int64_t j = 0; j < s->outputs; j++) {
    for (int64_t tap = j; tap < s->width * s->outputs; tap += s->outputs) {
      const int32_t index = at.indices[tap];
      if (!is_input(s, index)) continue;
      if (inner == 1) {
        at.out[index] += at.in[j] * at.weights[tap];
      } else {
        add_scaled(at.out + index * inner, at.in + j * inner, v_splat(at.weights[tap]), columns);
      }
    }
  }
}

// The compiler builds a vector well from a list of elements, but passes it through memory if lanes are assigned.
INLINE vf v_gather(const float *from, const volatile uint32_t *places) {
  union {
    float __attribute__((vector_size(16))) quarters[LANES / 4];
    vf whole;
  } x;
  UNROLL for (int i = 0; i < LANES / 4; i++, places += 4) {
    x.quarters[i] = (__typeof__(*x.quarters)){from[places[0]], from[places[1]], from[places[2]], from[places[3]]};
  }
  return x.whole;
}

// Computes n neighbouring outputs of one row that has no inner dimension.
INLINE vf sum_elements(const sy_tap_sums *s, sy_tap_operands at, int64_t j, int64_t n) {
  vf sum = {0};
  for (int64_t tap = j; tap < s->width * s->outputs; tap += s->outputs) {
    const vu indices = v_load_bits(4, at.indices + tap, n);
    const vu inside = (vu)(indices < (uint32_t)sy_min64(s->inputs, INT32_MAX));
    uint32_t places[LANES];
    v_store(places, (vf)(indices & inside));
    sum = v_fma((vf)((vu)v_gather(at.in, places) & inside), v_read(SY_F32, at.weights, tap, n), sum);
  }
  return sum;
}

static void taps(const sy_tap_sums *s, sy_tap_operands at, int64_t rows, sy_interval part) {
  for (int64_t row = 0; row < rows; row++) {
    const int64_t inputs = row * s->inputs * s->inner, outputs = row * s->outputs * s->inner;
    if (s->transposed) {
      distribute_rows(s, moved_on(at, inputs + part.start, outputs + part.start), s->inner, part.count);
    } else if (s->inner > 1) {
      sum_rows(s, moved_on(at, outputs, inputs), s->inner, part);
    } else {
      float *out = at.out + outputs + part.start;
      EACH_VECTOR(part.count, v_write(SY_F32, out, i, n, sum_elements(s, moved_on(at, 0, inputs), part.start + i, n)));
    }
  }
}

static void taps_in_lanes(const sy_tap_sums *s, sy_tap_operands at, int64_t rows, void *scratch) {
  const int64_t given = s->transposed ? s->outputs : s->inputs, wanted = s->transposed ? s->inputs : s->outputs;
  vf *in = scratch, *out = in + given;
  const sy_tap_operands moved = {(float *)out, (const float *)in, at.indices, at.weights};
  rows_to_lanes(in, at.in, rows, given);
  if (s->transposed) {
    distribute_rows(s, moved, LANES, LANES);
  } else {
    sum_rows(s, moved, LANES, (sy_interval){0, s->outputs});
  }
  rows_from_lanes(at.out, out, rows, wanted);
}
