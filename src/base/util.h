// Small macros and integer helpers that every room uses.
#pragma once

#include <stdint.h>

#define SY_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

static inline int64_t sy_min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t sy_max64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t sy_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; } // a >= 0, b > 0
static inline int64_t sy_round_up(int64_t a, int64_t b) { return sy_ceil_div(a, b) * b; }

static inline int64_t sy_product(int count, const int64_t *values) {
  int64_t product = 1;
  for (int i = 0; i < count; i++) product *= values[i];
  return product;
}
