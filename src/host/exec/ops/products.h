// The steps of matmuls, convolutions and quantised linear layers. Their operands are the SY_PRODUCT ones.
#pragma once

#include "host/exec/epilogue.h"

// The parameters are an sy_product_plan.
void sy_run_product(const sy_machine *machine, const void *params, char *const *operands);
void sy_run_product_into(const sy_machine *machine, const void *params, const sy_epilogue *epilogue,
                         char *const *operands);

enum { SY_MOST_WEIGHT_SOURCES = 32 };
// A matmul that computes its right factor a few rows at a time, by running `part`, just before it packs them. The
// stored arrays that those rows come from follow the usual operands.
typedef struct sy_dequantizing_matmul {
  const sy_product_plan *plan;
  const sy_plan *part;
  int64_t strides[SY_MOST_WEIGHT_SOURCES]; // from one group to the next, in bytes
} sy_dequantizing_matmul;

void sy_run_dequantizing_matmul(const sy_machine *machine, const void *params, char *const *operands);
void sy_run_dequantizing_matmul_into(const sy_machine *machine, const void *params, const sy_epilogue *epilogue,
                                     char *const *operands);
