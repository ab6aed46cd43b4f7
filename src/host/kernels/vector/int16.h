// Floats as blocks of 16-bit integers: what the quantising packers make, and what the guards know of the error.
//
// Each line (a row of a, or a column of b) is cut along k into blocks. A block is divided by its scale, the smallest
// power of two that brings its largest magnitude within 16 bits and its norm below 2^15.5. By Cauchy-Schwarz, the
// 32-bit sum of two blocks' products then cannot overflow. A bf16 value that is at least 128 times the scale is already
// whole.
//
// Other values are rounded up or down at random, with the odds that make the mean error zero. Rounding to nearest would
// not do: a peak followed by many equal small values would lose all of them in the same direction, and the error would
// grow as k instead of its square root. The random draws are a hash of the position along k, so results repeat.
//
// Whatever the data, the errors are then independent, and each is sub-Gaussian with a variance of scale^2 / 4. That
// variance is called the value's noise. A value that was whole has none.
#pragma once

#include "host/kernels/kernels.h"

enum {
  SY_INT16_BLOCK = 128,     // values along k that share a scale
  SY_LONGEST_LINE = 2048,   // values that can be quantised at once, since a sample keeps its position in 11 bits
  SY_ROW_SAMPLES = 64,      // the large values of a row that are kept for the guard of outputs
  SY_COLUMN_FIGURES = 6,    // floats that the guard of outputs keeps for each column
  SY_SQUARE_FLOOR = 1 << 10 // in squared scales; added to each square, so that a zero does not ruin a geometric mean
};

static inline int64_t sy_int16_blocks(int64_t depth) { return sy_ceil_div(depth, SY_INT16_BLOCK); }

// What quantising learns of a row. The last four are in units of the squared scale, take each square with its floor,
// and are zero if the row is all zeros.
typedef struct sy_row_figures {
  // The row's noise over its sum of squares, or -inf if it has neither. It is NaN if the row is not finite, or has a
  // block whose norm passes 2^40; the integers and the other figures then mean nothing.
  float noise_ratio;
  float scale;                // the largest of its blocks'
  float noise_norm;           // the Euclidean norm of its values' noise
  float energy, squares_norm; // the sum of its squares, and their Euclidean norm
  float geometric_energy;     // the depth times the geometric mean of its squares
} sy_row_figures;

// Rows of f32 to quantise. Those of `from` are followed by zeros up to a whole vector, as `widen` leaves them, and
// whole vectors of `to` are written.
typedef struct sy_int16_rows {
  const float *from;
  int16_t *to;
  float *scales;           // [rows][blocks]
  sy_row_figures *figures; // [rows], or NULL
  int64_t from_stride, to_stride, rows, depth;
  int64_t first;  // the position along k of the first value
  bool any_scale; // scales are as small as they can be, and not powers of two, so hardly any value is whole
} sy_int16_rows;

// One block of one panel of f32, [depth][panel_width], to quantise into [steps][panel_width] pairs. Only the vectors
// that hold `columns` are read; their other lanes are zeros.
typedef struct sy_int16_panel {
  const float *from;
  float *to;
  float *scales; // [panel_width]
  int64_t depth, columns, first;
  bool pairs; // `from` is [depth / 2][panel_width] pairs of bf16
  // For the guards, or both NULL. They start as zeros, and the block is added to them.
  float *profile; // [depth][2][lanes]: each k's squares and noise
  float *figures; // SY_COLUMN_FIGURES for each column
  int64_t done;   // the depth that the figures have had so far
} sy_int16_panel;

// How much noise some columns of b leave room for, at each k: `energy` is the sum of their squares, and `margin` is
// that times the squared tolerance, less their noise. Both are followed by zeros up to a whole vector.
typedef struct sy_noise_budget {
  float *energy, *margin;
} sy_noise_budget;

// Quantised columns of b, as the guard of outputs sees them.
typedef struct sy_guarded_columns {
  const float *panels, *scales; // as in sy_tiles
  float *figures;               // of whole vectors of columns, and then of one vector that is worse than any of them
  int64_t count, depth;
  float per_variance; // the sum of squared products that an output needs for each unit of its variance
} sy_guarded_columns;

// The contract's 2u for one output, less a hundredth for the guards' own rounding.
#define SY_OUTPUT_TOLERANCE 1.98F

// The u of the precision contract, or 0 if the product must not use integers. Too few values of f16 are whole to keep
// its bound of 2^-13.
static inline float sy_int16_tolerance(sy_precision precision, sy_dtype dtype) {
  if (precision != SY_PRECISION_DEFAULT) return 0;
  return dtype == SY_F32 ? 0x1p-8F : dtype == SY_BF16 ? 0x1p-10F : 0;
}
