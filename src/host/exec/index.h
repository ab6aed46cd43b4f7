// Index arithmetic for steps: indices that are read from memory, and positions in a box.
#pragma once

#include "base/type.h"
#include "base/util.h"

static inline int64_t sy_load_index(sy_dtype dtype, const char *element) {
  if (dtype == SY_I64) return *(const int64_t *)element;
  if (dtype == SY_I32) return *(const int32_t *)element;
  int64_t index = sy_load_int(dtype, element);
  return dtype == SY_U64 && index < 0 ? INT64_MAX : index;
}

static inline int64_t sy_clamp_index(int64_t index, int64_t limit) { return sy_max64(0, sy_min64(index, limit)); }

// Counts through a box in row-major order. sy_position_next returns the outermost axis that changed, or -1 at the end.
static inline void sy_position_set(int rank, const int64_t *sizes, int64_t number, int64_t *position) {
  for (int d = rank - 1; d >= 0; d--) {
    // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): a rank is never negative
    position[d] = number ? number % sizes[d] : 0;
    if (number) number /= sizes[d];
  }
}

static inline int sy_position_next(int rank, const int64_t *sizes, int64_t *position) {
  int d = rank;
  while (d > 0 && d <= SY_MAX_RANK && ++position[d - 1] == sizes[d - 1]) position[--d] = 0;
  return d - 1;
}

static inline int64_t sy_position_offset(int rank, const int64_t *position, const int64_t *strides) {
  int64_t offset = 0;
  for (int d = 0; d < rank; d++) offset += position[d] * strides[d];
  return offset;
}
