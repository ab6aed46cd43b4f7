// Running sums along dense rows, in one pass. Floats are accumulated in f64, and each sum is rounded once.
#pragma once

#include "host/exec/plan.h"

// The operands of the step are the result and the array, which may be the same.
typedef struct sy_running_sums {
  sy_dtype dtype; // f32, i32 or i64
  int64_t rows, rows_per_tile, length;
  bool backward;
} sy_running_sums;

void sy_run_running_sums(const sy_machine *machine, const void *params, char *const *operands);
