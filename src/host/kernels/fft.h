// The discrete Fourier transform along one dimension, in O(n log n) for any length. It is worked out in f64.
#pragma once

#include "base/dtype.h"
#include "base/pool.h"

typedef struct sy_phasor {
  double re, im;
} sy_phasor;

// Both arrays are dense, and [outer, their length, inner]. A real one has the transform's length, and the complex one
// that goes with it has length / 2 + 1. The inverse divides by the length.
typedef struct sy_fourier {
  int64_t outer, length, inner;
  sy_dtype from, to;
  bool inverse;
  int64_t lines_per_tile;
  const sy_phasor *table;
} sy_fourier;

int64_t sy_fourier_table_count(int64_t length);
int64_t sy_fourier_scratch_count(int64_t length); // phasors for each worker; filling the table needs 2 * length fewer
void sy_fourier_fill_table(int64_t length, sy_phasor *table, sy_phasor *scratch);
void sy_fourier_run(sy_pool *pool, const sy_fourier *f, void *out, const void *in, sy_phasor *scratch);
