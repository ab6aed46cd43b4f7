// Attention's inner loops, which are compiled once for each instruction set. They work on one panel of queries: an
// array has panel_width columns, one for each query, so nothing is reduced across a vector.
#pragma once

#include "host/kernels/vector/routines.h"

// The running softmax.
typedef struct sy_softmax_panel {
  float *scores, *outputs; // [keys], [value_depth]
  float *maxima, *denominators;
  float *credits; // what the guard of attention/int16.h has left for each query, or NULL
  int64_t keys, value_depth, queries;
  float scale; // positive; the scores and maxima do not include it
} sy_softmax_panel;

// weight = exp(score - base) * factor, and the score's gradient is weight * (the weight's gradient - expected).
typedef struct sy_gradient_panel {
  const float *scores;
  float *gradients; // [keys]: those of the weights, and afterwards those of the scores
  const float *bases, *factors, *expected;
  float *weight_rows, *gradient_rows; // copies of both results, with rows that lie `stride` apart
  int64_t keys, queries, stride;
} sy_gradient_panel;

// The norm of a key's values is within this factor of 1, or zero, if they are to be integers.
#define SY_NORM_RANGE 0x1p20F

// The Euclidean norm of a query's weights in one block, as integers. Each then fits in 16 bits, and no sum overflows.
#define SY_WEIGHTS_NORM 32700.0F

// What turns the weights of a block of keys into integers.
typedef struct sy_key_factors {
  float norms[SY_INT16_BLOCK]; // what each key's values were divided by, times SY_NORM_RANGE
  float draws[SY_INT16_BLOCK]; // evenly distributed over [0, 1); added before rounding down, so that errors cancel
  int64_t count;               // of the keys
  float mean_log;              // of the norms above, in base 2
  float gain, fee, cost;       // of a query's credit; see attention/int16.h
} sy_key_factors;

// A matrix of f32 whose rows are whole vectors.
typedef struct sy_float_matrix {
  float *data;
  int64_t rows, count, stride;
} sy_float_matrix;

typedef struct sy_attention_routines {
  // Turns scores into weights, brings the maxima and denominators up to date and rescales the outputs to match.
  void (*softmax_step)(const sy_softmax_panel *panel);
  // The same for one block of keys, in which weights below 2^-60 count as zero. If every query has the credit for it,
  // the weights, times the keys' norms, then become pairs of integers with a scale for each query, and it returns true.
  bool (*integer_softmax_step)(const sy_softmax_panel *panel, const sy_key_factors *factors, float *scales);
  void (*softmax_end)(const sy_softmax_panel *panel); // divides the outputs by the denominators, or gives 0 for 0
  void (*softmax_gradient)(const sy_gradient_panel *panel);

  // These take one value for each column, in whole vectors.
  void (*add_squares)(const sy_float_matrix *columns, float *totals);
  void (*scale_columns)(const sy_float_matrix *columns, const float *factors);
} sy_attention_routines;
