// Where a product's finished accumulators go: to its epilogue if it has one, and otherwise, rounded, into its output.
#pragma once

#include "host/kernels/vector/routines.h"

typedef struct sy_product_output {
  const sy_epilogue *epilogue;
  char *data;
  sy_dtype dtype;
} sy_product_output;

// The block is as an epilogue gets it, except that neighbours in a line lie `out_step` elements apart in the output.
void sy_deliver(const sy_routines *routines, const sy_product_output *to, const sy_accumulators *block,
                int64_t out_step, int worker);
