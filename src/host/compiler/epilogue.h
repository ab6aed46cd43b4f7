// The steps of matmuls and convolutions, as the pass that gives them epilogues sees them.
#pragma once

#include "host/compiler/compiler.h"

// Their operands. The first two are written.
enum { SY_PRODUCT_OUT, SY_PRODUCT_SCRATCH, SY_PRODUCT_LEFT, SY_PRODUCT_RIGHT, SY_PRODUCT_BIAS, SY_PRODUCT_OPERANDS };

typedef void (*sy_into_fn)(const sy_machine *machine, const void *params, const sy_epilogue *epilogue,
                           char *const *operands);

typedef struct sy_product_sums {
  sy_into_fn run_into;
  sy_dtype dtype; // of the output
  int64_t line;   // how many neighbours in the output the kernel can finish together
} sy_product_sums;

// Notes that the step could hand its sums to an epilogue instead of writing them.
void sy_offer_sums(sy_compiler *c, sy_step *step, sy_product_sums sums);
