// The statistics of the norms.
//
// Sums are taken in f32 over short runs and merged in double. A run is first summed around zero. If its mean turns out
// to be larger than its standard deviation, so that the variance would cancel, it is summed again around that mean. The
// variance thus never loses more than a bit to cancellation.
#pragma once

#include <math.h>

#include "host/kernels/isa.h"
#include "host/kernels/vector/routines.h"

enum {
  SY_NORM_ROWS = 32,           // rows that are handled together, so that their square roots and divisions overlap
  SY_NORM_RUN = 4096,          // elements that are still in the L1 cache for a second pass
  SY_NORM_TASK_SIZE = 1 << 15, // elements
};

typedef struct sy_moments {
  double count, mean, squares; // of the distances from the mean
} sy_moments;

// The moments, from the sums of x - center and of its square. Clears *sound if more than a bit of the variance has
// cancelled.
static inline sy_moments sy_moments_around(double count, double center, double first, double second, bool *sound) {
  const double drift = first / count, squares = second - first * drift;
  *sound &= squares >= second / 2 && second < INFINITY;
  return (sy_moments){count, center + drift, squares < 0 ? 0 : squares};
}

static inline sy_moments sy_moments_merged(sy_moments a, sy_moments b) {
  if (a.count == 0) return b;
  const double count = a.count + b.count, gap = b.mean - a.mean, share = b.count / count;
  return (sy_moments){count, a.mean + gap * share, a.squares + b.squares + gap * gap * a.count * share};
}

// Returns the map that standardises a row, and writes its mean and rstd to the operands. The shift makes up for
// rounding the mean to f32.
static inline sy_row_map sy_standardising(sy_moments m, float epsilon, const sy_norm_operands *operands,
                                          int64_t index) {
  const float center = m.count ? (float)m.mean : NAN, scale = 1 / sqrtf((float)m.squares / (float)m.count + epsilon);
  if (operands->mean) operands->mean[index] = center;
  if (operands->rstd) operands->rstd[index] = scale;
  return (sy_row_map){center, scale, (float)(center - m.mean) * scale};
}

// The moments of each of at most SY_NORM_ROWS contiguous rows. Unless `centered`, the mean is taken to be zero.
void sy_row_moments(const sy_routines *routines, const sy_block *in, bool centered, sy_moments *moments);

static inline int64_t sy_rows_together(int64_t length) {
  return sy_max64(1, sy_min64(SY_NORM_ROWS, SY_NORM_RUN / sy_max64(1, length)));
}
